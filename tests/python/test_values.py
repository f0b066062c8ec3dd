"""Lists as attributes, and Python's own values as attributes, ids and filters."""

import copy
import csv
import datetime as dt
import io
import json
import pickle
import random
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from package_support import python

import ecp
from ecp import Filter

LISTS = {
    "tags": [[], ["red", "a, b"], None, ['say "hi"', "", None, "é\n\x1b[2J", "NA", "it's\\"], ["red"], [None]],
    "pages": [[], [1, 2], [-(2**63), 2**63 - 1], None, [None, 2], [7]],
}
TYPES = {"tags": "text[]", "pages": "int[]"}


def zeros(rows):
    return np.zeros((rows, 2), "f4")


def save(path, columns, **options):
    table = pa.table(columns)
    pq.write_table(table.append_column("v", pa.array(list(zeros(len(table))))), path, **options)
    return path


def types(index):
    return {attribute["name"]: attribute["type"] for attribute in index.info()["attributes"]}


def stored(index):
    return index.get(range(len(index))).attrs


def passing(index, where):
    return sorted(index.search([0, 0], len(index), where=where).ids.tolist())


def command(*args):
    return python("from ecp.__main__ import main; raise SystemExit(main())", *args).stdout


@pytest.mark.parametrize(
    "attrs",
    [LISTS, pa.table(LISTS), pd.DataFrame(LISTS), pa.table(LISTS).to_pandas(types_mapper=pd.ArrowDtype)],
    ids=["lists", "arrow", "pandas", "pandas on arrow"],
)
def test_lists_come_back_as_they_were_given(build, attrs):
    index = build(zeros(6), attrs=attrs)
    assert (types(index), stored(index)) == (TYPES, LISTS)
    assert index.search([0, 0], fields="tags").fields["tags"].tolist() == LISTS["tags"]


def test_arrays_tuples_and_sets_are_lists(build):
    attrs = pa.table({"a": [[1, None], []], "b": [["x"], None]}).to_pandas()
    attrs = {**attrs, "c": [{"z", "y"}, ("w",)], "d": np.arange(4).reshape(2, 2), "e": [[], None]}
    expected = {"a": [[1, None], []], "b": [["x"], None], "c": [["y", "z"], ["w"]], "d": [[0, 1], [2, 3]]}
    assert repr(stored(build(zeros(2), attrs=attrs))) == repr({**expected, "e": [[], None]})


@pytest.mark.parametrize(
    "options", [{}, {"data_page_version": "2.0", "use_dictionary": False}, {"use_compliant_nested_type": False}]
)
def test_parquet_lists_are_read_across_pages_and_row_groups(build, tmp_path, options):
    rng = random.Random(1)
    pages = [rng.choice([None, [], [None], [rng.randrange(9) for _ in range(rng.randrange(40))]]) for _ in range(500)]
    columns = {"page_ids": pages, "tags": [row and [str(item) if item else None for item in row] for row in pages]}
    columns["one"] = [[row] for row in range(500)]
    path = save(tmp_path / "t.parquet", columns, row_group_size=170, data_page_size=64, write_batch_size=16, **options)
    for attrs in (list(columns), "*"):
        assert stored(build(path, attrs=attrs)) == columns
    assert build(path, ids="one", attrs="one:int").get(7).attrs == {"one": 7}
    assert stored(build(zeros(500), ids_file=path, attrs="page_ids")) == {"page_ids": pages}


def test_a_shard_of_empty_lists_takes_the_type_of_the_others(build, tmp_path):
    paths = [save(tmp_path / f"t{n}.parquet", {"x": rows}) for n, rows in enumerate([[[], None], [[3]]])]
    assert stored(build(paths, attrs="x")) == {"x": [[], None, [3]]}
    assert stored(build(paths[0], attrs="x")) == {"x": [[], None]}


def test_conditions_on_lists_pass_what_python_would_before_and_after_compaction(build):
    rng, words = random.Random(2), ["red", "reed", "blue", "a, b", "", None]

    def draw(items):
        return [None if rng.random() < 0.2 else rng.choices(items, k=rng.randrange(4)) for _ in range(120)]

    tags, pages = draw(words), draw([-1, 0, 2, 2**60 + 1, None])
    index = build(zeros(60), attrs={"tags": tags[:60], "pages": pages[:60]})
    index.add(zeros(60), attrs={"tags": tags[60:], "pages": pages[60:]})
    index.delete(range(0, 120, 9))
    live = [row for row in range(120) if row % 9]
    for _ in range(2):
        for where, test in [
            ("tags contains red", lambda t, p: t and "red" in t),
            ('tags CONTAINS "a, b" or tags contains ""', lambda t, p: t and ("a, b" in t or "" in t)),
            ("tags not contains red", lambda t, p: t is not None and "red" not in t),
            (~Filter.contains("tags", "red"), lambda t, p: not t or "red" not in t),
            (Filter.starts_with("tags", "re"), lambda t, p: t and ("red" in t or "reed" in t)),
            ("tags is null", lambda t, p: t is None),
            ("pages contains 0 and not pages contains -1", lambda t, p: p and 0 in p and -1 not in p),
            (Filter.contains("pages", 2**60 + 1), lambda t, p: p and 2**60 + 1 in p),
            (f"pages contains 2.5 or pages contains {2**60}", lambda t, p: False),
        ]:
            assert passing(index, where) == [row for row in live if test(tags[row], pages[row])], where
        index.compact()
    assert index.get(live).attrs == {"tags": [tags[row] for row in live], "pages": [pages[row] for row in live]}


def test_what_a_list_cannot_do_is_refused(build, tmp_path):
    index = build(zeros(6), attrs=LISTS)
    for where, message in [
        ("tags=red", "with `contains`"),
        ("pages>1", "with `contains`"),
        ("pages starts with 1", "only text"),
        ("pages contains red", "not an item"),
    ]:
        with pytest.raises(ValueError, match=message):
            index.count(where)
    for attrs, message in [
        ({"tags": [["a", 1]]}, "cannot hold the item 1"),
        ({"pages": [[1.5]]}, "cannot hold the item 1.5"),
        ({"pages": [[True]]}, "cannot hold the item true"),
        ({"tags": ["red"]}, r"of type text\[\]"),
        ({"pages": [[[1]]]}, "a list's items"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            index.add(zeros(1), attrs=attrs)
    for rows, message in [([[0] * 140_000], "limit"), (pa.array([[2**63]], pa.list_(pa.uint64())), "too large")]:
        with pytest.raises(ValueError, match=message):
            build(save(tmp_path / "t.parquet", {"x": rows}), attrs="x")
    assert stored(index) == LISTS


@pytest.mark.parametrize("extension", ["parquet", "npz", "safetensors", "gguf", "zarr", "h5"])
def test_a_build_reads_back_the_lists_of_an_export(build, tmp_path, extension):
    index, path = build(zeros(6) + 1, attrs=LISTS), tmp_path / f"out.{extension}"
    for _ in range(2):
        index.export(path)
    if extension == "parquet":
        assert pq.read_table(path, columns=list(LISTS)).to_pydict() == LISTS
    again = build(path, dataset="vectors", attrs=["tags:text[]", "pages:int[]"])
    assert (types(again), stored(again)) == (TYPES, LISTS)


def test_lists_are_read_as_programs_and_people_write_them_in_csv(build, tmp_path):
    frame = pd.DataFrame({"python": LISTS["tags"], "numpy": [np.array([1, 22])] * 6})
    frame["people"] = ["a, b", "a", "", "{a,NULL}", "['a' 'b']", "[]"]
    frame.to_csv(tmp_path / "t.csv", index=False)
    index = build(
        zeros(6), ids_file=tmp_path / "t.csv", ids=False, attrs=["python:text[]", "numpy:int[]", "people:text[]"]
    )
    people = [["a", "b"], ["a"], None, ["a", None], ["a", "b"], []]
    assert stored(index) == {"python": LISTS["tags"], "numpy": [[1, 22]] * 6, "people": people}
    for wrong in ["[a", "[[a]]", "a,,b", "['a]", '["a"b]', '{"a": 1}']:
        pd.DataFrame({"n": [1], "x": [wrong]}).to_csv(tmp_path / "t.csv", index=False)
        with pytest.raises(ValueError, match="written like"):
            build(zeros(1), ids_file=tmp_path / "t.csv", ids=False, attrs="x:text[]")


def test_the_command_prints_lists_as_json(build, tmp_path):
    path = build(zeros(6), attrs=LISTS).path
    np.save(tmp_path / "q.npy", zeros(1))
    search = ["search", path, "--queries", tmp_path / "q.npy", "--fields", "tags,pages"]
    rows = [json.loads(line)["attributes"] for line in command("get", path, "--id", *range(6)).splitlines()]
    assert rows == pa.table(LISTS).to_pylist()
    assert json.loads(command(*search, "--format", "jsonl"))["fields"] == LISTS
    rows = list(csv.DictReader(io.StringIO(command(*search, "--format", "csv"))))
    assert {name: [json.loads(row[name] or "null") for row in rows] for name in LISTS} == LISTS
    table = command(*search, "--format", "table")
    assert '["red","a, b"]' in table and "\x1b" not in table and len(table.splitlines()) == 7
    command(*search, "--output", tmp_path / "hits.parquet")
    assert pq.read_table(tmp_path / "hits.parquet", columns=list(LISTS)).to_pydict() == LISTS


def test_a_uuid_is_its_text_wherever_an_id_or_a_value_goes(build):
    keys = [uuid.UUID(int=n << 100) for n in range(4)]
    rows, texts = np.eye(4, dtype="f4"), list(map(str, keys))
    for ids in (keys, np.array(keys), pd.Series(keys), pa.array([key.bytes for key in keys], pa.uuid())):
        assert build(rows, ids=ids).get(keys).ids.tolist() == texts
    index = build(iter([(rows[:3], keys[:3], {"owner": keys[:3]})]))
    index.add(rows[3], ids=keys[3], attrs={"owner": [keys[0]]})
    assert keys[3] in index and index.get(keys[3]).attrs == {"owner": texts[0]}
    assert index.search_by_id(keys[0], only=keys[1:3], exclude=keys[1]).ids.tolist() == [texts[2]]
    assert index.count(Filter.eq("owner", keys[0]) & Filter.only({keys[3]})) == 1
    assert index.delete(keys[0]) == 1


def test_a_pickled_filter_passes_the_same_rows(build):
    days = [dt.date(2024, 1, 1 + row) for row in range(6)]
    index = build(zeros(6), attrs={**LISTS, "day": days, "x": [0.1, np.inf, None, 2, 3, 4], "s": list("123456")})
    long = deep = Filter.eq("x", 2)
    for n in range(3000):
        long |= Filter.eq("x", n + 4)
    for n in range(100):
        deep = ~(deep & Filter.ne("x", n + 3))
    for filter in [
        Filter('tags contains red or not (x<3 or s>"4")'),
        Filter.ge("day", dt.datetime(2024, 1, 3, 1, tzinfo=dt.timezone(dt.timedelta(hours=1)))),
        Filter.one_of("x", [0.1, np.inf]) | Filter.is_null("tags"),
        index.prepare(Filter.contains("pages", 2)) & Filter.exclude([1]),
        long,
        deep,
    ]:
        assert 0 < len(passing(index, filter)) < 6
        for twin in (pickle.loads(pickle.dumps(filter)), copy.deepcopy(filter)):
            assert passing(index, twin) == passing(index, filter)
    cursor = index.cursor([0, 0], 1, where=long)
    cursor.next_page()
    assert index.resume(cursor.save(), 1, where=copy.copy(long)).next_page().ids.tolist() == [5]


@pytest.mark.parametrize(("items", "others"), [([7], ["x"]), (["x"], [7])])
@pytest.mark.parametrize("by_update", [False, True])
def test_the_first_items_decide_the_type_of_lists_that_were_empty(tmp_path, items, others, by_update):
    rows = np.eye(4, dtype="f4")
    index = ecp.build(rows[:2], tmp_path / "i.ecp", attrs={"tags": [[], [None]]})
    index.add(rows[2:3], attrs={"tags": [[]]})
    index.add(rows[3:], attrs={"tags": [[] if by_update else items]})
    if by_update:
        index.update(3, attrs={"tags": items})
    with pytest.raises(ValueError, match="cannot hold"):
        index.add(rows[:1], attrs={"tags": [others]})
    for _ in range(2):
        assert index.get(range(4)).attrs["tags"] == [[], [None], [], items]
        assert index.count(Filter.contains("tags", items[0])) == 1
        index.compact(retrain=True)


def test_a_declared_list_keeps_its_type_while_it_is_empty(tmp_path):
    index = ecp.create(tmp_path / "i.ecp", 2, attrs={"tags": "text[]"})
    index.add(np.eye(2), attrs={"tags": [[], []]})
    with pytest.raises(ValueError, match="cannot hold"):
        index.update(0, attrs={"tags": [7]})
