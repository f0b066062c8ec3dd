#!/usr/bin/env python3
"""Measures `leaves=N` as a k-means, beside `faiss.Kmeans` with its defaults.

Each side trains, then gives every row its cluster; ecp also writes its index and exports the result. The error is the
mean squared distance of the rows from the centroids that they were given. Under cosine, both get rows of unit length.
"""

import argparse
import tempfile
import time
from pathlib import Path

import faiss
import numpy as np
from common import Set, as_f32, show

import ecp

ROWS_AT_ONCE = 1 << 14


def mean_squared_error(rows: np.ndarray, centroids: np.ndarray, clusters: np.ndarray) -> float:
    pieces = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(rows), ROWS_AT_ONCE))
    return float(sum(np.square(rows[at] - centroids[clusters[at]]).sum(dtype="f8") for at in pieces) / len(rows))


def by_ecp(rows: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        index = ecp.build(rows, folder / "rows.ecp", leaves=count, threads=threads)
        index.export(folder / "centroids.npy", what="centroids")
        index.export(folder / "assignments.npz", what="assignments")
        return np.load(folder / "centroids.npy"), np.load(folder / "assignments.npz")["leaf"]


def by_faiss(rows: np.ndarray, count: int, threads: int) -> tuple[np.ndarray, np.ndarray]:
    faiss.omp_set_num_threads(threads)
    kmeans = faiss.Kmeans(rows.shape[1], count)
    kmeans.train(rows)
    return kmeans.centroids, kmeans.assign(rows)[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path, help="a file that datasets.py made")
    parser.add_argument("--rows", type=int, help="take only this many")
    parser.add_argument("--clusters", type=int, nargs="+", default=[100, 1000, 10_000])
    parser.add_argument("--threads", type=int, default=faiss.omp_get_max_threads())
    args = parser.parse_args()
    data = Set(args.set)
    rows = as_f32(data.rows[: args.rows], data.metric)
    for count in args.clusters:
        for system, cluster in (("ecp", by_ecp), ("faiss", by_faiss)):
            start = time.perf_counter()
            centroids, clusters = cluster(rows, count, args.threads)
            seconds = time.perf_counter() - start
            error = mean_squared_error(rows, centroids, clusters)
            show(system=system, rows=len(rows), clusters=len(np.unique(clusters)), seconds=seconds, error=error)


if __name__ == "__main__":
    main()
