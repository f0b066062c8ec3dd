"""An index starts empty with a schema, its attributes change in place, and filters find their rows from postings."""

import json
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr
from package_support import clustered, code_blocks, python

import ecp
from ecp import Filter

FIXTURES = Path(__file__).parents[1] / "fixtures"


def command(*args, code=0):
    done = subprocess.run([sys.executable, "-m", "ecp", *map(str, args)], capture_output=True, text=True, check=False)
    assert done.returncode == code, done.stderr
    return done.stderr if code else done.stdout


def manifest(index):
    return json.loads((index.path / "zarr.json").read_text())["attributes"]["ecp"]


def column(index, name, ids):
    return list(index.get(ids).attrs[name])


def passing(index, where):
    return sorted(index.search(np.zeros(index.dim), len(index), where=where, exact=True).ids.tolist())


def test_the_page_runs(tmp_path):
    python("\n".join(code_blocks("updating.md", "python")), cwd=tmp_path)
    assert len(ecp.open(tmp_path / "docs.ecp")) == 4


@pytest.mark.parametrize("attrs", [None, {"tenant": "text", "tags": "text[]", "at": "time"}])
def test_an_empty_index_gives_empty_results(attrs, tmp_path):
    index = ecp.create(tmp_path / "i.ecp", 3, attrs=attrs)
    for where in ["tenant=a", "tenant!=a or at>2024-01-01", "tags contains x", ~Filter.is_null("at"), Filter.only("a")]:
        assert index.count(where) == len(index.search([1, 2, 3], where=where).ids) == index.delete(where=where) == 0
        assert index.update(where=where, attrs={"tenant": "b"}) == 0
    assert (len(index), ecp.verify(index.path)["rows"]) == (0, 0)


def test_an_add_reads_the_declared_columns_and_may_differ_from_them(tmp_path):
    path = tmp_path / "i.ecp"
    command("create", path, "--dim", 2, "--metric", "ip", "--attrs", "zip:text,score:float,at:time")
    index = ecp.open(path)
    with pytest.raises(ValueError, match='no attribute "zap"'):
        index.count("zap=1")
    pd.DataFrame({"v": list(np.eye(2)), "id": ["a", "b"], "zip": [10115, 501], "score": [1, 2]}).to_parquet(
        tmp_path / "rows.parquet"
    )
    index.add(tmp_path / "rows.parquet", ids="id")
    index.add(np.ones((1, 2)), ids=["c"], attrs={"at": ["2024-01-05"], "new": [True]})
    assert index.get("b").attrs == {"zip": "501", "score": 2.0, "at": None, "new": None}
    assert index.get("c").attrs == {"zip": None, "score": None, "at": datetime(2024, 1, 5, tzinfo=UTC), "new": True}
    assert index.metric == "ip"


@pytest.mark.parametrize("attrs", ["a:texts", "a:int,a:int", ":int"])
def test_a_wrong_schema_makes_nothing(attrs, tmp_path):
    command("create", tmp_path / "i.ecp", "--dim", 2, "--attrs", attrs, code=2)
    assert not (tmp_path / "i.ecp").exists()


def test_an_update_writes_no_vector_and_every_reader_sees_it(build, tmp_path):
    rows = clustered(300, 4)
    index = build(rows, attrs={"n": np.arange(300), "name": [f"row {row}" for row in range(300)]})
    before, old = manifest(index), ecp.open(index.path)
    assert index.update([7, 3, 999, 7], attrs={"name": ["first", None, "absent", "last"], "n": -1}) == 2
    after = manifest(index)
    assert all(after[key] == before[key] for key in ("parts", "segments", "model"))
    assert (after["generation"], after["tables"][0]["unit"]) == (before["generation"] + 1, before["tables"][0]["unit"])
    stored = zarr.open_group(index.path, mode="r")[after["tables"][0]["updates"][0]["name"]]
    assert (stored["attr0_rows"][:].tolist(), stored["attr0"][:].tolist()) == ([3, 7], [-1, -1])

    assert (old.get(7).attrs["name"], column(index, "name", [3, 7, 8])) == ("row 7", [None, "last", "row 8"])
    assert (passing(index, "n<0"), passing(index, "n=7"), passing(index, "name is null")) == ([3, 7], [], [3])
    assert list(index.search(rows[7], 1, fields=["name"]).fields["name"]) == ["last"]
    index.export(tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet")["name"].to_pylist()[2:8] == column(index, "name", range(2, 8))
    index.add(rows[:1], ids=[7], replace=True)
    assert index.get(7).attrs == {"n": -1, "name": "last"}
    ecp.verify(index.path)


def test_a_list_is_one_value_or_one_for_each_id_as_the_attribute_says(build):
    index = build(clustered(3, 2), attrs={"tags": [["a"], [], None]})
    index.update([0, 1], attrs={"tags": ["x", "y"], "word": ["x", "y"], "own": [[1], [2, 3]]})
    index.update(2, attrs={"tags": [], "lone": ["z"]})
    index.update([0, 1, 2], "word=y", attrs=pd.DataFrame({"share": np.array([0.3, 0.1, 0.2], "f4")}))
    assert column(index, "tags", [0, 1, 2]) == [["x", "y"], ["x", "y"], []]
    assert (column(index, "word", [0, 1]), column(index, "own", [0, 1])) == (["x", "y"], [[1], [2, 3]])
    assert (index.get(2).attrs["lone"], passing(index, "share=0.1"), index.count("share is null")) == (["z"], [1], 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attrs": {"n": 1}}, "which rows"),
        ({"where": [], "attrs": {"n": 1}}, "which rows"),
        ({"ids": [1], "attrs": {}}, "no attribute"),
        ({"ids": [1], "attrs": {"new": 1, "n": "x"}}, "of type int"),
        ({"ids": [1, 2], "attrs": {"n": [1, 2.5]}}, "of type int"),
        ({"ids": [1, 2], "attrs": {"n": [1]}}, "1 value for 2 ids"),
        ({"where": "n=1", "attrs": {"n": [1]}}, "1 value for 0 ids"),
        ({"ids": {1, 2}, "attrs": {"n": [1, 2]}}, "a set has none"),
        ({"ids": [1], "attrs": {"m": None}}, 'no attribute "m"'),
    ],
)
def test_a_wrong_update_changes_nothing(arguments, message, build):
    index = build(clustered(3, 2), attrs={"n": [0, 1, 2]})
    before = manifest(index)
    with pytest.raises((ValueError, TypeError), match=message):
        index.update(**arguments)
    assert manifest(index) == before


def test_the_command_sets_and_drops(build, tmp_path):
    index = build(clustered(5, 2), attrs={"n": range(5), "note": list("abcde")})
    (tmp_path / "ids.txt").write_text("3\n4\n")
    assert command("update", index.path, "--where", "n<2", "--set", "n=9", "--dry-run") == "2\n"
    assert command("update", index.path, "--drop", "note", "--dry-run") == "5\n"
    assert "of type int" in command("update", index.path, "--id", 0, "--set", "n=x", "--dry-run", code=2)
    assert "NAME=VALUE" in command("update", index.path, "--id", 0, "--set", "n", code=2)
    command("update", index.path, "--set", "n=1", code=2)
    assert not index.refresh()

    values = ["n=null", 'note="null"', "zip:text=10115", "code=007", "on=true", "tags=[1,2]", "url=/p?a=1,2"]
    command("update", index.path, "--id", 0, "--set", *values)
    command("update", index.path, "--ids-file", tmp_path / "ids.txt", "--drop", "note", "--set", "tags=3,4")
    command("update", index.path, "--drop", "on", "code")
    index.refresh()
    assert index.get(0).attrs == {"n": None, "note": "null", "zip": "10115", "tags": [1, 2], "url": "/p?a=1,2"}
    assert index.get(4).attrs == {"n": 4, "note": None, "zip": None, "tags": [3, 4], "url": None}


def test_a_dropped_name_starts_afresh_and_a_compaction_frees_its_space(build):
    index = build(clustered(200, 2), attrs={"a": ["long " * 99] * 200, "b": range(200), "c": np.arange(200) / 2})
    index.update([1], attrs={"a": "x", "c": 7})
    index.drop_attribute("a")
    index.update([2], attrs={"a": 5, "c": 8})
    size, expected = index.info()["bytes"], [{"b": 1, "c": 7, "a": None}, {"b": 2, "c": 8, "a": 5}]
    assert [index.get(row).attrs for row in (1, 2)] == expected
    index.compact()
    assert [index.get(row).attrs for row in (1, 2)] == expected
    assert manifest(index)["tables"][0].keys() == {"rows", "first_id", "unit"}
    assert index.info()["bytes"] < size - 90_000


def test_many_updates_leave_few_files_and_little_waste(build):
    index = build(clustered(2000, 2), attrs={"n": np.zeros(2000, int)})
    rng, expected, own = np.random.default_rng(0), np.zeros(2000, int), set()
    with index.writer() as writer:
        for step in range(1, 60):
            ids = rng.choice(2000, 30, replace=False)
            expected[ids] = step
            writer.update(ids, attrs={"n": step})
            writer.commit()
            (table,) = manifest(index)["tables"]
            own.add(table["unit"]["name"])
            assert len(table.get("updates", [])) <= 5
    assert column(index, "n", range(2000)) == expected.tolist()
    assert 1 < len(own) < 5


def test_an_index_of_version_1_is_updated(tmp_path):
    index = ecp.open(shutil.copytree(FIXTURES / "v1/cosine.ecp", tmp_path / "old.ecp"))
    (first,) = index.search(np.ones(index.dim), 1).ids
    dropped, *kept = (before := index.get(first).attrs)
    index.drop_attribute(dropped)
    index.update([first], attrs={"new": 1})
    assert index.get(first).attrs == {name: before[name] for name in kept} | {"new": 1}
    ecp.verify(index.path)


def test_filters_over_postings_and_updates_agree_with_brute_force(build):
    count, rng = 8500, np.random.default_rng(1)

    def values(count):
        numbers = rng.integers(-20, 20, count).tolist()
        return {
            "n": numbers,
            "name": [None if n == 0 else f"t{n % 7}" for n in numbers],
            # More text than is remembered while postings are written.
            "doc": [f"{n:0>300}" for n in rng.integers(4000, size=count)],
            "tags": [[n % 3, n % 5, None][: n % 4] for n in numbers],
        }

    def check(index):
        docs = list(truth["doc"][-30:])
        tests = {
            "n=3": truth.n == 3,
            "n in (2.5, -4, 7, 1e30)": truth.n.isin([-4, 7]),
            "n!=3": truth.n != 3,
            "name!=t1": truth.name.notna() & (truth.name != "t1"),
            "name=absent": truth.name == "absent",
            "tags contains 2": truth.tags.map(lambda tags: 2 in tags),
            "tags not contains 2": truth.tags.map(lambda tags: 2 not in tags),
            "n>=0 and name starts with t and (n=3 or n=-3)": truth.n == 3,
        }
        cases = [(Filter(text), passes) for text, passes in tests.items()]
        cases.append((Filter.one_of("doc", docs), truth.doc.isin(docs)))
        cases.append((Filter.exclude([5, 6]) & ~Filter.eq("n", 1), (truth.n != 1) & ~truth.index.isin([5, 6])))
        for where, passes in cases:
            assert (passing(index, where), index.count(where)) == (list(truth.index[passes]), passes.sum())

    index = build(clustered(count, 2), attrs=(given := values(count)), leaf_size=1000)
    truth = pd.DataFrame(given)
    assert {"attr0_postings", "attr3_keys"} <= manifest(index)["tables"][0]["unit"]["arrays"].keys()
    check(index)
    for size, names in [(8300, ["n", "name", "tags"]), (50, list(given))]:
        ids, given = rng.choice(count, size, replace=False), values(size)
        index.update(ids, attrs={name: given[name] for name in names})
        for name in names:
            truth.loc[ids, name] = pd.Series(given[name], ids)
    assert "attr0_postings" in manifest(index)["tables"][0]["updates"][0]["arrays"]
    index.delete(range(0, count, 2), auto_compact=False)
    truth = truth[1::2]
    assert "rows_bitmap" in manifest(index)["deleted"][0]["arrays"]
    check(ecp.open(index.path))
    check(ecp.open(index.path, memory="64MiB"))
    ecp.verify(index.path)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("attrs", ["*", ["zip:text", "n", "note", "share:float", "on"]])
def test_many_columns_of_many_shards_are_read_together_as_each_is_alone(suffix, attrs, build, tmp_path):
    frame = pd.DataFrame({"id": range(100, 130), "zip": range(30), "n": pd.array([None, 1, 2] * 10, "Int64")})
    frame = frame.assign(note=['a, "b"', None, "é\nc"] * 10, share=np.arange(30) / 4, on=[True, False] * 15)
    files = [tmp_path / f"meta-{shard}.{suffix}" for shard in range(3)]
    for shard, file in enumerate(files):
        getattr(frame[10 * shard :][:10], f"to_{suffix}")(file, index=False)
    rows = clustered(30, 2)
    index = build(rows[:20], ids_file=files[:2], ids="id", attrs=attrs)
    index.add(rows[20:], ids_file=files[2])
    for spec in frame.columns[1:] if attrs == "*" else attrs:
        name, alone = spec.split(":")[0], build(rows, ids_file=files, ids="id", attrs=[spec])
        assert column(index, name, frame.id) == column(alone, name, frame.id)
    assert column(index, "note", frame.id) == ['a, "b"', None, "é\nc"] * 10
    with pytest.raises((ValueError, KeyError, FileNotFoundError), match=r'meta-0.*"absent"'):
        build(rows, ids_file=files, ids="id", attrs=["zip", "n", "absent", "note", "on"])
