#!/usr/bin/env python3
"""Measures `build` and `dedup`, beside FAISS's k-means followed by all pairs in each cluster, as SemDeDup does.

The rows are drawn around random topics, or taken from a set. Some are then overwritten by noisy copies of others. The
recall is the share of those planted pairs that FAISS reports as close, and for ecp the share whose later row is
dropped, among those whose earlier row is kept. `in_one_group` is also lowered by chains in the set's own rows.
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
ROWS_A_TOPIC = 1000


def topical(count: int, dim: int, random: np.random.Generator) -> np.ndarray:
    topics = random.standard_normal((count // ROWS_A_TOPIC + 1, dim), dtype=np.float32)
    rows = random.standard_normal((count, dim), dtype=np.float32)
    for piece in np.array_split(rows, count // ROWS_AT_ONCE + 1):
        piece += topics[random.integers(len(topics), size=len(piece))]
    return rows


def plant(rows: np.ndarray, share: float, radius: float, random: np.random.Generator) -> np.ndarray:
    """Makes near-copies, at cosine distances up to half of `radius`. Returns the pairs, the earlier row first."""
    pairs = random.permutation(len(rows))[: 2 * int(share * len(rows))].reshape(-1, 2)
    noise = as_f32(random.standard_normal((len(pairs), rows.shape[1]), dtype=np.float32), "cosine")
    rows[pairs[:, 1]] = as_f32(rows[pairs[:, 0]] + noise * np.sqrt(radius * random.random((len(pairs), 1))), "cosine")
    return np.sort(pairs, axis=1)


def by_ecp(rows: np.ndarray, pairs: np.ndarray, radius: float, threads: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        index = ecp.build(rows, Path(folder) / "rows.ecp", metric="cosine", threads=threads)
        built = time.perf_counter()
        found = index.dedup(radius, threads=threads)
        group, keep = found.group, found.keep
        seconds = time.perf_counter() - start
    # A row that an earlier one has drawn into its own group is dropped, and so is never compared with its copy.
    met = pairs[keep[pairs[:, 0]]]
    recall = float((~keep[met[:, 1]]).mean())
    together = float((group[pairs[:, 0]] == group[pairs[:, 1]]).mean())
    return {"seconds": seconds, "build": built - start, "recall": recall, "in_one_group": together}


def by_faiss(rows: np.ndarray, pairs: np.ndarray, radius: float, clusters: int, threads: int) -> dict[str, float]:
    faiss.omp_set_num_threads(threads)
    start = time.perf_counter()
    kmeans = faiss.Kmeans(rows.shape[1], clusters, spherical=True)
    kmeans.train(rows)
    labels = kmeans.assign(rows)[1]
    built = time.perf_counter()
    order, close = np.argsort(labels, kind="stable"), []
    for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
        flat = faiss.IndexFlatIP(rows.shape[1])
        flat.add(vectors := rows[members])
        limits, _, found = flat.range_search(vectors, 1 - radius)
        close.append(np.repeat(members, np.diff(limits).astype(np.int64)) * len(rows) + members[found])
    seconds = time.perf_counter() - start
    recall = float(np.isin(pairs[:, 0] * len(rows) + pairs[:, 1], np.concatenate(close)).mean())
    return {"seconds": seconds, "build": built - start, "recall": recall}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--set", type=Path, help="a file that datasets.py made, in place of random rows")
    parser.add_argument("--dim", type=int, default=384, help="of random rows")
    parser.add_argument("--copies", type=float, default=0.05, help="the share of rows that are near-copies")
    parser.add_argument("--radius", type=float, default=0.02, help="a cosine distance")
    parser.add_argument(
        "--clusters", type=int, nargs="*", help="for FAISS; by default the root of the rows, and a third"
    )
    parser.add_argument("--threads", type=int, default=faiss.omp_get_max_threads())
    args, random = parser.parse_args(), np.random.default_rng(0)
    rows = as_f32(Set(args.set).rows[: args.rows] if args.set else topical(args.rows, args.dim, random), "cosine")
    pairs, root = plant(rows, args.copies, args.radius, random), int(len(rows) ** 0.5)
    show(system="ecp", rows=len(rows), **by_ecp(rows, pairs, args.radius, args.threads))
    for clusters in [root, root // 3] if args.clusters is None else args.clusters:
        show(system="faiss", clusters=clusters, **by_faiss(rows, pairs, args.radius, clusters, args.threads))


if __name__ == "__main__":
    main()
