"""A compaction leaves no centroid or origin that stands for deleted rows alone."""

import numpy as np
import pytest
from format_reader import Reader
from package_support import clustered

import ecp

ROWS = clustered(1500, 64)
FAR = np.random.default_rng(5).normal(size=64).astype("f4") * 3 * ROWS.std()


def gap_to_centroids(index, row):
    """How far the nearest centroid is from `row`, as a share of its distance from the rows' mean."""
    space, tree = Reader(index.path).model()
    position = space.place(row[None])
    return np.linalg.norm(tree.positions - position, axis=1).min() / np.linalg.norm(position)


def tree_of(index):
    return Reader(index.path).manifest["model"]["unit"]


def origins(index):
    return Reader(index.path).manifest["rounding"]["origins"]


@pytest.mark.parametrize("by_itself", [False, True])
@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
def test_the_mean_of_a_deleted_document_goes(metric, by_itself, build):
    chunks = FAR + 0.1 * (ROWS[:60] - ROWS.mean(axis=0))
    index = build(np.vstack([chunks, ROWS]), metric=metric)
    before = gap_to_centroids(index, chunks.mean(axis=0))
    index.delete(range(400 if by_itself else 60))
    if not by_itself:
        index.compact()
    assert index.info()["health"]["deleted_rows"] == 0
    assert gap_to_centroids(index, chunks.mean(axis=0)) > max(0.8, before)


@pytest.mark.parametrize("options", [{"leaders": "random"}, {"leaf_size": 3}])
def test_a_deleted_row_that_was_a_centroid_goes_though_its_leaf_has_others(options, build):
    rows = ROWS[:300]
    index = build(rows, **options)
    space, tree = Reader(index.path).model()
    row = np.linalg.norm(tree.positions - space.place(rows)[:, None], axis=2).min(axis=1).argmin()
    assert gap_to_centroids(index, rows[row]) < 0.02
    index.add(rows[row] + 0.3 * (rows[:2] - rows[row]), auto_compact=False)
    index.delete([row])
    index.compact()
    assert gap_to_centroids(index, rows[row]) > 0.05


def test_a_tree_whose_leaves_keep_their_rows_stays(build):
    index = build(ROWS)
    tree = tree_of(index)
    index.delete(range(0, 1500, 10))
    index.compact()
    assert tree_of(index) == tree


@pytest.mark.parametrize("metric", ["l2", "cosine", "ip"])
@pytest.mark.parametrize(("store", "dim", "share"), [("q8", 64, 0.04), ("q4", 37, 0.5)])
def test_an_origin_that_is_a_deleted_row_moves_to_a_live_one(store, dim, share, metric, tmp_path):
    rows, index = ROWS[:9, :dim] + 10 * ROWS.std(), ecp.create(tmp_path / "i.ecp", dim, store=store, metric=metric)
    for row in rows:
        index.add(row[None])
    first = origins(index)[0]
    index.delete([0])
    index.compact()
    assert np.linalg.norm(np.subtract(origins(index), first), axis=1).min() > 0.01 * np.linalg.norm(first)
    error = np.linalg.norm(index.get(range(1, 9)).vectors - rows[1:])
    assert error < share * np.linalg.norm(rows - rows.mean(axis=0))
    assert ecp.verify(index.path)["rows"] == 8


def test_an_origin_that_no_live_row_uses_goes_and_the_other_rows_stay_as_they_are(build):
    index = build(ROWS, store="q6")
    index.add(ROWS[:20] + 50)
    index.add(ROWS[:20] - 50)
    before, kept = origins(index), index.get(range(1520, 1540)).vectors
    index.delete(range(1500, 1520))
    index.compact()
    assert origins(index) == before[:-2] + before[-1:]
    np.testing.assert_array_equal(index.get(range(1520, 1540)).vectors, kept)
