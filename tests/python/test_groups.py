"""Grouped searches, against brute force."""

import datetime
import json

import numpy as np
import pytest
from formats_support import ecp as command
from package_support import assert_same_hits, clustered

import ecp

ROWS, QUERIES = np.split(clustered(3040, 8), [3000])
# A third of the rows are one crowd, which is also one group. The rest are in groups of about five, wherever they lie.
ROWS[:1000] = ROWS[0] + np.random.default_rng(1).standard_normal((1000, 8), dtype="f4") / 20
NEAR_CROWD = ROWS[:40] + np.float32(0.01)
DOCS = np.r_[np.zeros(1000, int), np.random.default_rng(2).integers(1, 400, 2000)]
ATTRS = {
    "doc": DOCS.tolist(),
    "title": [None if doc % 7 == 3 else f"title {doc}" for doc in DOCS],
    "score": [[0.1, float(np.float32(0.1)), -0.0, 0.0, np.inf, None][doc % 6] for doc in DOCS],
    "day": [datetime.datetime(2024, 1, 1 + doc % 20, tzinfo=datetime.UTC) for doc in DOCS],
    "odd": [bool(doc % 2) for doc in DOCS],
    "tags": [["a"]] * 3000,
    "row": list(range(3000)),
}
LIVE = np.arange(3000) % 11 != 5


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = ecp.build(ROWS, tmp_path_factory.mktemp("groups") / "rows.ecp", attrs=ATTRS, leaf_size=16)
    index.delete(np.flatnonzero(~LIVE))
    return index


def true_groups(query, name, k, per_group, passing=LIVE, radius=np.inf):
    distances, groups = ((ROWS.astype("f8") - query) ** 2).sum(axis=1), {}
    for row in np.argsort(distances, kind="stable"):
        if passing[row] and distances[row] <= radius:
            groups.setdefault(ATTRS[name][row], []).append(row)
    return {value: rows[:per_group] for value, rows in list(groups.items())[:k]}


def flat(groups):
    return [row for rows in groups.values() for row in rows]


@pytest.mark.parametrize("name", ["doc", "title", "score", "day", "odd"])
@pytest.mark.parametrize(("k", "per_group"), [(1, 1), (4, 1), (2, 3), (9, 7)])
def test_an_exact_search_gives_the_nearest_groups_with_their_nearest_rows(name, k, per_group, index):
    queries = np.r_[QUERIES[:6], NEAR_CROWD[:3]]
    batch = index.search(queries, k, group_by=name, per_group=per_group, exact=True, threads=1)
    assert batch.ids.shape == (9, k * per_group)
    for query, ids, count in zip(queries, batch.ids, batch.counts, strict=True):
        hits = index.search(query, k, group_by=name, per_group=per_group, exact=True)
        assert hits.ids.tolist() == ids[:count].tolist() == flat(true_groups(query, name, k, per_group))
        assert hits.fields[name].tolist() == [ATTRS[name][row] for row in hits.ids]


@pytest.mark.parametrize("k", [None, 3])
def test_filters_and_a_radius_apply_to_every_hit_of_a_group(k, index):
    options = {"group_by": "doc", "per_group": 3, "where": "row<2500", "radius": 30, "exact": True}
    for query in QUERIES[:8]:
        expected = true_groups(query, "doc", k, 3, LIVE & (np.arange(3000) < 2500), 30)
        assert index.search(query, k, **options).ids.tolist() == flat(expected)


def test_a_stored_row_is_left_out_of_its_own_group(index):
    hits = index.search_by_id(1500, 400, group_by="doc", per_group=4, exact=True)
    assert hits.ids.tolist() == flat(true_groups(ROWS[1500], "doc", 400, 4, LIVE & (np.arange(3000) != 1500)))
    assert 1500 not in index.search_by_id(1500, 2, group_by="odd", per_group=3000).ids


@pytest.mark.parametrize("queries", [QUERIES, NEAR_CROWD], ids=["ordinary", "in a crowd"])
@pytest.mark.parametrize("per_group", [1, 3])
def test_the_recall_is_that_of_the_groups(queries, per_group, index):
    hits = index.search(queries, 10, group_by="doc", per_group=per_group, recall=0.95)
    groups = rows = total = 0
    for query, ids in zip(queries, hits.ids, strict=True):
        found = {DOCS[row] for row in ids if row < 3000}
        expected = {doc: own for doc, own in true_groups(query, "doc", 10, per_group).items() if doc in found}
        assert len(found) == 10
        groups, total = groups + len(expected), total + len(flat(expected))
        rows += len(set(ids) & set(flat(expected)))
    assert groups / 400 >= 0.93
    assert rows / total >= 0.95
    assert hits.stats["rows_reranked"] < 40 * 2000


def test_the_search_goes_past_a_group_that_fills_many_leaves(build):
    """The crowd's leaves hold a few rows of other groups, which fill the answer before the true ones are met."""
    rng = np.random.default_rng(0)

    def around(centres, spread):
        return centres + spread * rng.standard_normal(centres.shape, dtype="f4")

    centres = around(around(np.zeros((15, 32), "f4"), 1)[rng.integers(15, size=1201)], 0.6)
    docs = np.r_[np.zeros(3000, int), 1 + np.arange(12_000) // 10]
    index, queries = build(around(centres[docs], 0.4), attrs={"doc": docs}), around(centres[[0] * 30], 0.3)
    found, true = (index.search(queries, group_by="doc", exact=exact).fields["doc"] for exact in (False, True))
    assert (found[:, :, None] == true[:, None]).sum() / true.size >= 0.92


@pytest.mark.parametrize("name", ["score", "day", "odd"])
def test_large_groups_get_their_nearest_rows_too(name, index):
    hits, found = index.search(QUERIES, 2, group_by=name, per_group=4), 0
    for query, ids, values in zip(QUERIES, hits.ids.tolist(), hits.fields[name].tolist(), strict=True):
        expected = true_groups(query, name, None, 4)
        assert values == [values[0]] * 4 + [values[4]] * 4
        found += len(set(ids) & {*expected[values[0]], *expected[values[4]]})
    assert found / hits.ids.size >= 0.93


def test_a_batch_answers_as_single_queries_do(index):
    queries, options = np.tile(np.r_[QUERIES[:15], NEAR_CROWD[:5]], (4, 1)), {"group_by": "doc", "per_group": 2}
    for depth in ({}, {"effort": 14}):
        batch = index.search(queries, 5, threads=1, **options, **depth)
        assert_same_hits(index.search(queries, 5, threads=3, **options, **depth), batch)
        for query, ids, count in zip(queries[:20], batch.ids, batch.counts, strict=False):
            assert index.search(query, 5, **options, **depth).ids.tolist() == ids[:count].tolist()
    assert list(index.search(queries[0], 5).fields) == []


def test_the_command_writes_each_hit_with_its_group(index, tmp_path):
    search = ["search", index.path, "--id", 1500, "-k", 3, "--group-by", "title", "--per-group", 2]
    hits = index.search_by_id(1500, 3, group_by="title", per_group=2)
    command(*search, "--fields", "row", "--output", tmp_path / "hits.jsonl")
    line = json.loads((tmp_path / "hits.jsonl").read_text())
    assert line["fields"] == {"row": hits.ids.tolist(), "title": hits.fields["title"].tolist()}
    assert line["expected_recall"] == pytest.approx(hits.expected_recall)
    command(*search, "--output", tmp_path / "hits.npz")
    assert np.load(tmp_path / "hits.npz")["ids"][0, : len(hits)].tolist() == hits.ids.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"group_by": "absent"}, "no attribute"),
        ({"group_by": "tags"}, "several groups"),
        ({"group_by": "doc", "per_group": 0}, "1 or more"),
        ({"per_group": 2}, "group_by="),
    ],
)
def test_a_wrong_grouping_is_named(options, message, index):
    with pytest.raises(ValueError, match=message):
        index.search(QUERIES[0], **options)


def test_a_cursor_refuses_groups(index):
    with pytest.raises(ValueError, match="larger k"):
        index.cursor(QUERIES[0], group_by="doc")
