"""A sync leaves an index with the rows that its files have."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from package_support import REPO, code_blocks

import ecp

DIM = 4


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("in")


def vectors(keys):
    """Each row starts with its key."""
    return np.array([[key, *np.random.default_rng(key).random(DIM - 1)] for key in keys], "f4").reshape(-1, DIM)


def table(path, keys, ids=None, lang="en"):
    emb = pa.FixedSizeListArray.from_arrays(vectors(keys).ravel(), DIM)
    pq.write_table(pa.table({"id": [f"d{n}" for n in ids or keys], "lang": [lang] * len(keys), "emb": emb}), path)


def stored(path="i.ecp"):
    ecp.verify(path)
    index = ecp.open(path)
    ids = index.search(np.zeros(DIM, "f4"), 10_000, exact=True).ids.tolist()
    return dict(zip(ids, index.get(ids).vectors[:, 0].astype(int).tolist(), strict=True))


def keys():
    return sorted(stored().values())


def sync(files="in", **options):
    return ecp.sync(files, "i.ecp", **options).sync_summary


def assert_idle(files="in", **options):
    before, stages = Path("i.ecp/zarr.json").read_bytes(), []
    assert not sync(files, **options)["committed"]
    assert not sync(files, **options, progress=lambda stage, *_: stages.append(stage))["committed"]
    assert Path("i.ecp/zarr.json").read_bytes() == before and not stages


@pytest.mark.parametrize("kind", ["npy", "parquet", "one list", "lists", "jsonl"])
def test_random_nights_end_with_the_rows_of_the_files(kind):
    rng, files, fresh, home = np.random.default_rng(3), {}, iter(range(1, 10**6)), Path("in")
    extension = kind if kind in ("parquet", "jsonl") else "npy"

    def save(number):
        path, rows = home / f"e_{number}.{extension}", files[number]
        if kind == "parquet":
            table(path, rows)
        elif kind == "jsonl":
            path.write_text("".join(json.dumps({"id": f"d{n}", "emb": vectors([n])[0].tolist()}) + "\n" for n in rows))
        else:
            np.save(path, vectors(rows))
        if kind == "lists":
            (home / f"ids_{number}.txt").write_text("".join(f"d{key}\n" for key in rows))

    for night in range(14):
        number = int(rng.choice(list(files))) if files else 0
        match night % 7:
            case 1:
                files[number] += [next(fresh)]
            case 2:
                files[number] = files[number][1:]
            case 3:
                files[number][len(files[number]) // 2] = next(fresh)
            case 4:
                del files[number]
                for path in home.glob(f"*_{number}.*"):
                    path.unlink()
            case 5:
                home = Path((shutil.copytree if night < 7 else shutil.move)(home, f"in{night}"))
                files[number] = [next(fresh) for _ in files[number]]
            case 6:
                ecp.open("i.ecp").compact()
        files[night + 100] = [next(fresh) for _ in range(6)]
        for written in {number, night + 100} & set(files):
            save(written)
        expected = [key for number in sorted(files) for key in files[number]]
        Path("ids.txt").write_text("".join(f"d{key}\n" for key in expected))
        lists = {"npy": {}, "one list": {"ids_file": "ids.txt"}, "lists": {"ids_file": home / "ids_*.txt"}}
        options = {**lists.get(kind, {"ids": "id"}), "delete": night % 7 == 4}
        planned, done = ecp.sync(home, "i.ecp", dry_run=True, **options), sync(home, **options)
        assert done == {**planned, "committed": True, "generation": planned["generation"] + 1}
        assert (len(done["new_files"]), len(done["changed_files"])) == (1, night % 7 in (1, 2, 3, 5))
        assert keys() == sorted(expected)
        assert kind == "npy" or stored() == {f"d{key}": key for key in expected}
        assert_idle(home, **options)
    assert len(ecp.open("i.ecp").info()["sources"]) == len(files)


def test_a_built_index_knows_its_files_under_any_name_and_keeps_changes_made_by_hand():
    table("in/e_0.parquet", range(10))
    table("e_1.parquet", range(10, 20))
    index = ecp.build("in", "i.ecp", ids="id", attrs="lang")
    index.add("e_1.parquet")
    index.add(vectors([99]), ids=["mine"])
    index.delete(["d0", "d13"])
    index.update(["d1", "d11"], attrs={"lang": "de", "seen": True})
    index.compact()
    shutil.move("e_1.parquet", "in/e_7.parquet")
    os.symlink("in", "link")
    shutil.copytree("in", "copy")
    for spelling in ["in", "./in/", "link", os.path.abspath("in"), "in/../in/*.parquet", "copy"]:
        assert_idle(spelling, delete=True)
    table("copy/e_7.parquet", range(10, 20), lang="fr")
    assert sync("copy", delete=True)["changed_files"] == ["copy/e_7.parquet"]
    assert keys() == [*range(1, 20), 99]
    assert ecp.open("i.ecp").get(["d1", "d11"]).attrs == {"lang": ["de", "fr"], "seen": [True, True]}


def test_a_rewrite_that_keeps_the_size_and_the_time_is_seen():
    rows = vectors(range(1, 3001))
    np.save("in/e.npy", rows)
    sync(leaf_size=3000)
    before = os.stat("in/e.npy")
    rows[1500, 0] = 5000
    np.save("in/e.npy", rows)
    os.utime("in/e.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert sync()["changed_files"] and keys()[-1] == 5000


def test_rows_go_only_under_delete_and_never_for_an_empty_input():
    for number in range(2):
        np.save(f"in/e_{number}.npy", vectors([2 * number, 2 * number + 1]))
    sync()
    os.rename("in/e_1.npy", "e_1.npy")
    assert sync()["missing_files"] == sync()["missing_files"] == [os.path.abspath("in/e_1.npy")]
    os.mkdir("empty")
    for files in ["empty", "absent", "empty/*.npy", ["in", "empty"]]:
        with pytest.raises(FileNotFoundError):
            sync(files, delete=True)
    assert keys() == [0, 1, 2, 3]
    assert sync(delete=True, auto_compact=False)["deleted"] == 2 and keys() == [0, 1]
    os.rename("e_1.npy", "in/e_1.npy")
    np.save("in/e_0.npy", vectors([]))
    assert sync()["added"] == 2 and keys() == [2, 3]
    assert_idle()


def test_another_folder_s_file_of_the_same_name_replaces_nothing():
    for night in range(2):
        os.mkdir(f"night{night}")
        np.save(f"night{night}/part-0.npy", vectors([night]))
        sync(f"night{night}")
        shutil.rmtree(f"night{night}")
    assert keys() == [0, 1]


def test_an_id_may_move_between_files_and_a_repeat_follows_the_rule():
    table("in/e_0.parquet", [1, 2, 3])
    table("in/e_1.parquet", [4, 5])
    sync(ids="id")
    table("in/e_0.parquet", [1, 2])
    table("in/e_1.parquet", [4, 5, 30], ids=[4, 5, 3])
    sync()
    assert stored()["d3"] == 30
    table("in/e_2.parquet", [10], ids=[1])
    with pytest.raises(ValueError, match=r"e_2.parquet: the id d1 is repeated in in/e_0.parquet"):
        sync()
    sync(on_duplicate="last")
    table("in/e_0.parquet", [1, 2, 6])
    assert sync(on_duplicate="last")["duplicates"] == 1 and keys() == [2, 4, 5, 6, 10, 30]
    os.remove("in/e_2.parquet")
    sync(on_duplicate="last", delete=True)
    assert keys() == [1, 2, 4, 5, 6, 30]


def test_renaming_a_partition_changes_its_attribute_and_invalid_rows_are_skipped_once():
    os.mkdir("in/year=1")
    table("in/year=1/e.parquet", [1, 2])
    sync(ids="id", attrs="year")
    os.rename("in/year=1", "in/year=2")
    sync()
    assert ecp.open("i.ecp").get(["d1", "d2"]).attrs == {"year": [2, 2]}
    os.mkdir("bad")
    np.save("bad/e_0.npy", vectors([1]))
    sync("bad", force=True)
    np.save("bad/e_1.npy", vectors([2, 3]) * [[1], [np.nan]])
    with pytest.raises(ValueError, match=r"e_1.npy: row 1"):
        sync("bad")
    assert sync("bad", skip_invalid=True)["skipped"] == 1 and keys() == [1, 2]
    assert_idle(shutil.copytree("bad", "copy"), skip_invalid=True)


def test_what_only_a_new_build_can_give_is_refused():
    np.save("in/e.npy", vectors([1, 2]))
    ecp.build(vectors([1, 2]), "i.ecp")
    for options in [{}, {"metric": "ip"}, {"store": "f16"}]:
        with pytest.raises(ValueError, match="force=True"):
            sync(**options)
    assert sync(force=True, tag="first")["built"] and ecp.open("i.ecp").info()["tag"] == "first"
    with pytest.raises(TypeError, match="names of columns"):
        sync(ids=[1, 2])


def test_files_that_format_version_1_recorded_are_compared_with_its_rows_unless_it_dropped_some():
    # The first release built both indexes from the shards. It then deleted a row of the second, and compacted it.
    shutil.copytree(REPO / "tests/fixtures/v1_files", "old")
    os.rename("old/whole.ecp", "i.ecp")
    assert_idle("old/shards", ids_file="old/ids.csv")
    Path("old/ids.csv").write_text(Path("old/ids.csv").read_text().replace("d7,", "d70,"))
    assert sync("old/shards", ids_file="old/ids.csv")["changed_files"] == ["old/shards/e_1.fvecs"]
    assert stored() == {f"d{70 if key == 7 else key}": key for key in range(10)}
    with pytest.raises(ValueError, match=r"format version 1.*force=True"):
        ecp.sync("old/shards", "old/compacted.ecp")
    assert len(ecp.sync("old/shards", "old/compacted.ecp", force=True)) == 10


def test_the_guide_takes_a_folder_through_three_nights():
    prelude = f'set -e\necp() {{ "{sys.executable}" -m ecp "$@"; }}\npython() {{ "{sys.executable}" "$@"; }}\n'
    script = "".join(code_blocks("sync.md", "sh"))
    shown = subprocess.run(["bash", "-c", prelude + script], check=True, stdout=subprocess.PIPE, text=True).stdout
    plan, line = code_blocks("sync.md", "text")[0], code_blocks("sync.md", "json")[0]
    assert shown.replace(os.getcwd(), "/data").startswith(plan)
    assert json.loads(line).items() <= json.loads(shown.splitlines()[-1]).items()
    exec("".join(code_blocks("sync.md", "python")), {})
