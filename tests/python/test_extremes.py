"""Very short and very long rows and queries rank as they do in f64, or are refused by row."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from package_support import clustered

Build = Callable[..., Any]
METRICS = ["l2", "ip", "cosine"]
ROWS, QUERIES = clustered(2000, 24), clustered(2040, 24)[2000:]


def distances(metric: str, rows: np.ndarray, queries: np.ndarray) -> np.ndarray:
    rows, queries = rows.astype("f8"), queries.astype("f8")
    if metric == "l2":
        return np.asarray(((queries[:, None] - rows) ** 2).sum(axis=2))
    if metric == "cosine":
        rows, queries = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in (rows, queries))
    return np.asarray(-queries @ rows.T)


def recall(found: np.ndarray, true: np.ndarray) -> float:
    """The share of the hits that are as near as the tenth neighbour, as far as an f32 can tell."""
    tenth = np.sort(true, axis=1)[:, 9:10]
    assert found.shape == (len(true), 10)
    return float(np.mean(np.take_along_axis(true, found.astype(int), axis=1) <= tenth + 1e-6 * abs(tenth)))


def assert_ranks_rightly(index: Any, metric: str, rows: np.ndarray, queries: np.ndarray) -> None:
    true = distances(metric, rows, queries)
    assert recall(index.search(queries, k=10, exact=True).ids, true) == 1
    assert recall(np.stack([index.search(query, k=10, exact=True).ids for query in queries]), true) == 1
    assert recall(index.search(queries, k=10, effort=16).ids, true) > 0.9


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("row_scale", [1e-14, 1, 1e16])
def test_rows_and_queries_of_any_scale(build: Build, metric: str, row_scale: float) -> None:
    rows = ROWS * np.float32(row_scale)
    index = build(rows, metric=metric)
    for query_scale in (1e-42, 1e-25, 1e-20, 1e-14, 1, 1e16):
        queries = QUERIES * np.float32(query_scale)
        if metric == "ip" and row_scale * query_scale < 1e-38:
            for options in ({}, {"exact": True}):
                for asked in (queries, queries[0]):
                    with pytest.raises(ValueError, match="underflow"):
                        index.search(asked, **options)
        else:
            assert_ranks_rightly(index, metric, rows, queries)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("scale", "added_scale"), [(1, 1e4), (1, 1e7), (1, 1e16), (1e-14, 1e16), (1e16, 1e-14)])
def test_an_exact_batch_finds_added_rows_of_another_scale(
    build: Build, metric: str, scale: float, added_scale: float
) -> None:
    rows = np.vstack([ROWS[:1970] * np.float32(scale), ROWS[1970:] * np.float32(added_scale)])
    index = build(rows[:1970], metric=metric)
    index.add(rows[1970:])
    queries = np.vstack([QUERIES * np.float32(scale), QUERIES * np.float32(added_scale)])
    batch = index.search(queries, k=10, exact=True).ids
    np.testing.assert_array_equal(batch, [index.search(query, k=10, exact=True).ids for query in queries])
    assert recall(batch, distances(metric, rows, queries)) == 1


@pytest.mark.parametrize(
    ("scale", "options", "cause"),
    [
        (1e-25, {"metric": "cosine"}, "underflow"),
        (1e-42, {"metric": "l2"}, "underflow"),
        (1e-17, {"metric": "ip", "store": "bf16"}, "underflow"),
        (1e-9, {"store": "f16"}, "f16 cannot"),
        (1e-7, {"store": "f16"}, "f16 cannot"),
        (1e6, {"store": "f16"}, "f16 cannot"),
        (1e19, {}, "overflow"),
    ],
)
def test_a_row_that_cannot_be_compared_is_invalid(
    build: Build, scale: float, options: dict[str, str], cause: str
) -> None:
    rows = ROWS[:50].copy()
    rows[7] *= np.float32(scale)
    for given in (rows, [rows[:5], rows[5:]]):
        with pytest.raises(ValueError, match=f"row 7 .*{cause}"):
            build(given, **options)
    index = build(rows, skip_invalid=True, **options)
    assert sorted(index.search(rows[0], k=50, exact=True).ids) == [*range(7), *range(8, 50)]
    with pytest.raises(ValueError, match=f"row 7 .*{cause}"):
        index.add(rows)


def test_zeros_and_small_values_within_a_row_are_ordinary(build: Build) -> None:
    rows = np.array([[0, 0, 0], [1e-30, 0, 1], [2e-5, 1e-9, -3e-5]], "f4")
    index = build(rows, metric="cosine", store="f16")
    assert index.search(rows[2], k=3, exact=True).ids.tolist() == [2, 0, 1]


def test_f64_rows_and_queries_that_vanish_in_f32_are_refused(build: Build) -> None:
    rows = ROWS[:50].astype("f8")
    rows[7] *= 1e-60
    with pytest.raises(ValueError, match="row 7 has only values too small"):
        build(rows)
    with pytest.raises(ValueError, match="row 7 has only values too small"):
        build(ROWS[:50], metric="cosine").search(rows)


def test_a_very_short_centroid_is_kept(build: Build) -> None:
    centroids = np.array([[1e-20, 0], [5, 5]], "f4")
    index = build(np.array([[0, 1], [5, 6]], "f4"), centroids=centroids)
    assert index.info()["leaves"] == 2
