"""Rows that are read with no query, and hits as tables."""

import csv
import datetime
import json
import pickle
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from formats_support import ECP, lists
from package_support import clustered

import ecp

ROWS = clustered(300, 4)
START = datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC)
ALL = [
    {
        "id": f"row-{row}",
        "n": row,
        "note": [None, "", 'a,"b"\n', "é"][row % 4],
        "score": [None, 0.1, np.inf][row % 3],
        "odd": row % 2 == 1,
        "when": START + datetime.timedelta(hours=row) if row % 5 else None,
        "tags": [None, [], ["a", "b"]][row % 3],
        "refs": [row, None],
    }
    for row in range(300)
]
FIELDS = list(ALL[0])[1:]
LIVE = [row for row in ALL if row["n"] % 7]
ODD = [row for row in LIVE if row["odd"]]


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    def columns(rows):
        return {"ids": [row["id"] for row in rows], "attrs": {name: [row[name] for row in rows] for name in FIELDS}}

    index = ecp.build(ROWS[:200], tmp_path_factory.mktemp("tables") / "rows.ecp", **columns(ALL[:200]))
    index.add(ROWS[200:], **columns(ALL[200:]))
    index.delete([row["id"] for row in ALL[::7]])
    return index


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*args, code=0):
    result = subprocess.run([ECP, *map(str, args)], capture_output=True, text=True, check=False)
    assert result.returncode == code, result.stderr
    return result.stderr if code else result.stdout


def test_a_scan_yields_the_live_rows_that_pass_in_order(index):
    (batch,) = index.scan("odd=true", ["note", "*"], limit=100)
    assert (batch.ids.tolist(), list(batch.attrs)[:2]) == ([row["id"] for row in ODD[:100]], ["note", "n"])
    assert batch.attrs == {name: [row[name] for row in ODD[:100]] for name in FIELDS}
    np.testing.assert_array_equal(batch.vectors, ROWS[batch.attrs["n"]], strict=True)
    assert pa.table(batch).to_pylist() == ODD[:100]
    assert list(index.scan("n<0")) == list(index.scan(limit=0)) == []
    assert pa.table(index.scan("n<0", "*")).schema == pa.table(index.scan(fields="*")).schema


def test_long_values_make_short_batches_and_a_scan_keeps_its_commit(build):
    texts = [str(row) * 30_000 for row in range(100)]
    index = build(ROWS[:100], attrs={"text": texts})
    scan = index.scan(fields="text")
    first = next(scan)
    index.delete(range(90))
    rest = pa.table(scan)
    assert len(first) < 50
    assert len(rest.to_batches()) > 1
    assert rest["text"].to_pylist() == [text for batch in scan for text in batch.attrs["text"]] == texts[len(first) :]


def test_other_libraries_take_scans_and_hits(index):
    rows, hits = index.scan(fields="*"), index.search(ROWS[:5], 3, fields="tags")
    assert pa.table(rows).to_pylist() == pl.DataFrame(rows).to_dicts() == LIVE
    assert pl.DataFrame(hits).to_dicts() == pa.table(hits).to_pylist()
    joined = duckdb.sql("select n from hits join rows using (id) order by query, rank").fetchall()
    assert [f"row-{n}" for (n,) in joined] == hits.ids.ravel().tolist()


def test_hits_are_a_row_a_hit_with_no_padding(index):
    queries, names = np.r_[ROWS[:2], ROWS[:1] + 100, ROWS[2:4]], ["a", "b", "far", "c", "c"]
    hits = index.search(queries, radius=6, fields="*", query_ids=names)
    expected = [
        {"query": name, "rank": place + 1, "distance": distances[place], **ALL[int(ids[place][4:])]}
        for name, ids, distances, count in zip(names, hits.ids, hits.distances, hits.counts, strict=True)
        for place in range(count)
    ]
    table = pa.table(hits)
    assert (table.to_pylist(), hits.counts[2]) == (expected, 0)
    assert table.column_names == ["query", "rank", "id", "distance", *FIELDS]
    assert pa.table(pickle.loads(pickle.dumps(hits))) == table
    assert pa.table(index.search(queries[:0], fields="*")).schema.types[1:] == table.schema.types[1:]
    with pytest.raises(ValueError, match="5 ids for 2 queries"):
        index.search(queries[:2], query_ids=names)


def test_queries_are_numbered_unless_they_are_stored_rows(index):
    assert pa.table(index.search(ROWS[:2], 2))["query"].to_pylist() == [0, 0, 1, 1]
    assert pa.table(index.search_by_id("row-1", 1))["query"].to_pylist() == ["row-1"]
    assert pa.table(index.search_self(1)[1])["query"].to_pylist() == [row["id"] for row in LIVE]
    assert pa.table(index.cursor(ROWS[0], 2).next_page())["query"].to_pylist() == [0, 0]


def test_a_table_keeps_nanoseconds_and_a_field_that_is_named_like_a_column(build):
    index = build(ROWS[:2], attrs={"id": np.array([1, 2], "M8[ns]")})
    hits = pickle.loads(pickle.dumps(index.search(ROWS[0], fields="id")))
    for table in (pa.table(hits), pa.table(index.scan(fields="id"))):
        assert (table["id"].to_pylist(), table["id_"].cast("int64").to_pylist()) == ([0, 1], [1, 2])


def test_each_answer_has_its_expected_recall(index):
    batch, one = index.search(ROWS[:3], exact=True), index.search(ROWS[0], exact=True)
    assert (batch.expected_recall.tolist(), one.expected_recall, type(one.expected_recall)) == ([1, 1, 1], 1, float)
    assert index.cursor(ROWS[0], exact=True).next_page().expected_recall == 1


def test_count_and_list_choose_the_same_rows(index):
    Path("not.txt").write_text("row-1\nrow-3\n")
    chosen = [index.path, "--where", "odd=true", "--exclude", "not.txt"]
    assert (run("count", index.path), run("count", *chosen)) == (f"{len(LIVE)}\n", f"{len(ODD) - 2}\n")
    assert run("list", *chosen).split() == ["id", *(row["id"] for row in ODD[2:])]
    lines = run("list", *chosen, "--fields", "n,score,tags", "--limit", 4, "--format", "jsonl").splitlines()
    assert [json.loads(line) for line in lines] == [
        {name: row[name] for name in ("id", "n", "score", "tags")} for row in ODD[2:6]
    ]
    run("list", *chosen, "--fields", "*", "--output", "rows.parquet")
    assert pq.read_table("rows.parquet").to_pylist() == ODD[2:]
    run("list", index.path, "--fields", "note", "--output", "rows.csv")
    with open("rows.csv", newline="", encoding="utf-8") as file:
        assert list(csv.DictReader(file)) == [{"id": row["id"], "note": row["note"] or ""} for row in LIVE]
    assert run("count", index.path, "--only", "rows.parquet") == f"{len(ODD) - 2}\n"


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_a_listing_replaces_only_an_earlier_one(name, index):
    listing = ["list", index.path, "--output", name]
    run(*listing)
    run(*listing, "--fields", "score")
    assert "would lose" in run(*listing, code=2)
    run("search", index.path, "--id", "row-1", "--output", name, "--force")
    assert "--force" in run(*listing, code=2)


def test_an_export_takes_only_the_rows_that_pass(index):
    Path("only.txt").write_text("".join(f"row-{row}\n" for row in range(100, 300)))
    expected = [row for row in ODD if row["n"] >= 100]
    run("export", index.path, "--where", "odd=true", "--only", "only.txt", "--output", "rows.parquet")
    table = pq.read_table("rows.parquet")
    assert table.drop_columns("vectors").rename_columns(["id", *FIELDS]).to_pylist() == expected
    np.testing.assert_array_equal(table["vectors"].to_pylist(), ROWS[table["n"]])
    index.export("all.parquet", what="assignments")
    index.export("some.parquet", what="assignments", where="n>=100", exclude=[row["id"] for row in ALL[::2]])
    leaves = {row["ids"]: row for row in pq.read_table("all.parquet").to_pylist()}
    assert pq.read_table("some.parquet").to_pylist() == [leaves[row["id"]] for row in expected]
    assert index.export("none.parquet", only=[])["rows"] == 0
    with pytest.raises(ValueError, match="does not apply to the centroids"):
        index.export("centroids.npy", what="centroids", where="n>1")


@pytest.mark.parametrize("keys", [[f"{n:05}" for n in range(5000)], [2**63 + n // 2 for n in range(5000)]])
def test_a_join_keeps_the_queries_own_ids(keys, build):
    index, queries = build(ROWS[:5]), ROWS[np.arange(5000) % 5]
    column = pa.array(keys, pa.string() if isinstance(keys[0], str) else pa.uint64())
    pq.write_table(pa.table({"v": lists(queries), "key": column}), "q.parquet", row_group_size=700)
    run("search", index.path, "--queries", "q.parquet", "--query-ids", "key", "-k", 1, "--output", "hits.parquet")
    hits = pq.read_table("hits.parquet")
    assert (hits["query"].to_pylist(), hits["id"].to_pylist()) == (keys, [n % 5 for n in range(5000)])
    with ThreadPoolExecutor(2) as pool:
        ecp.distributed.search(index.path, "parts", 1, queries="q.parquet", query_ids="key", client=pool, parts=3)
    assert pq.read_table("parts") == hits


def test_query_ids_that_cannot_name_the_queries_are_refused(index):
    np.savez("q.npz", v=ROWS[:3], short=[1, 2], negative=[1, -2, 3])
    search = ["search", index.path, "--queries", "q.npz", "--query-ids"]
    assert "2 ids for 3 queries" in run(*search, "short", code=2)
    assert "row 1 is -2" in run(*search, "negative", code=2)
    assert "no place for --query-ids" in run(*search, "negative:text", "--output", "hits.npz", code=2)
    lines = run(*search, "negative:text", "--fields", "*", "--format", "jsonl").splitlines()
    assert [(line["query"], list(line["fields"])) for line in map(json.loads, lines)] == [
        (key, FIELDS) for key in ("1", "-2", "3")
    ]
