#!/usr/bin/env python3
"""Measures grouped search at recall 0.95, beside a plain search for as many rows as the groups span.

Rows are chunks of documents, ten to each, or in the `large` case belong to one of 20 groups at random.
In the `crowd` case, one document holds the 5,000 rows nearest to each query.
`ranked` is the median rank, among all rows, of the last group's best row, or in the `large` case of the farthest hit.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import best_of, show

import ecp

DIM, K, CHUNKS, CROWD, QUERIES = 64, 10, 10, 5000, 200


def each(search: Callable[..., object], queries: np.ndarray, ks: list[int]) -> Callable[[], object]:
    return lambda: [search(query, k) for query, k in zip(queries, ks, strict=True)]


def measure(index: ecp.Index, name: str, case: str, queries: np.ndarray) -> None:
    for per_group in (1, 3):
        grouped = partial(index.search, group_by=name, per_group=per_group, threads=1)
        hits, truth = grouped(queries, K), grouped(queries, K, exact=True)
        radii = (truth.distances if case == "large" else truth.distances[:, ::per_group]).max(axis=1)
        ranked = [len(index.search(query, radius=far, exact=True)) for query, far in zip(queries, radii, strict=True)]
        typical, plain = int(np.median(ranked)), partial(index.search, fields=name, threads=1)
        pairs = zip(hits.fields[name], truth.fields[name], strict=True)
        recall = np.mean([len(set(found) & set(true)) / K for found, true in pairs])
        # A plain search has to rank at least as many rows as the grouped one returns.
        ks = [max(rows, K * per_group) for rows in ranked]
        single = best_of(3, each(grouped, queries, [K] * len(queries)), each(plain, queries, ks))
        batch = best_of(3, partial(grouped, queries, K), partial(plain, queries, max(typical, K * per_group)))
        show(
            case=case,
            per_group=per_group,
            ranked=typical,
            recall=recall,
            expected_recall=float(hits.expected_recall.mean()),
            ms=single[0] / len(queries) * 1e3,
            single_ratio=single[0] / single[1],
            batch_ratio=batch[0] / batch[1],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows, rng = parser.parse_args().rows, np.random.default_rng(0)

    def around(centres: np.ndarray, spread: float) -> np.ndarray:
        return centres + spread * rng.standard_normal(centres.shape, dtype=np.float32)

    topics = around(np.zeros((rows // 1000 + 1, DIM), np.float32), 1)
    centres = around(topics[rng.integers(len(topics), size=rows // CHUNKS + 1)], 0.6)
    docs = np.r_[np.zeros(CROWD, int), 1 + np.arange(rows - CROWD) // CHUNKS]
    with tempfile.TemporaryDirectory() as folder:
        attrs = {"doc": [f"doc-{doc}" for doc in docs], "kind": rng.integers(20, size=rows)}
        index = ecp.build(around(centres[docs], 0.4), Path(folder) / "chunks.ecp", attrs=attrs)
        queries = around(centres[rng.integers(1, docs[-1], size=QUERIES)], 0.6)
        measure(index, "doc", "ordinary", queries)
        measure(index, "kind", "large", queries)
        measure(index, "doc", "crowd", around(centres[np.zeros(QUERIES, int)], 0.3))


if __name__ == "__main__":
    main()
