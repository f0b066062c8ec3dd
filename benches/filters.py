#!/usr/bin/env python3
"""Measures filtered search at recall 0.95, one query at a time, beside FAISS with an id selector.

A `random` filter passes rows at random. A `far` one passes the rows at one end of a random direction, and is searched
with the queries nearest the other end. FAISS is IVF-Flat with a bitmap, at the fewest probes that reach 0.95.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from common import Set, as_f32, best_of, percentiles_ms, show, timed

import ecp

RATES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99)
QUERIES = 200


def each(search: Callable[[np.ndarray], object], queries: np.ndarray) -> Callable[[], object]:
    return lambda: [search(query) for query in queries]


def faiss_index(data: Set) -> Any:
    rows, metric = as_f32(data.read("train"), data.metric), data.metric
    kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
    index = faiss.index_factory(rows.shape[1], f"IVF{round(len(rows) ** 0.5)},Flat", kind)
    index.cp.max_points_per_centroid = 64
    index.train(rows)
    index.add(rows)
    faiss.omp_set_num_threads(1)
    return index


def faiss_ms(index: Any, passing: np.ndarray, queries: np.ndarray, truth: np.ndarray) -> float:
    bits = np.packbits(passing, bitorder="little")
    selector, probes = faiss.IDSelectorBitmap(bits), 1
    while True:
        search = partial(index.search, queries, 10, params=faiss.SearchParametersIVF(sel=selector, nprobe=probes))
        recall = np.mean([np.isin(best, ids).mean() for ids, best in zip(search()[1], truth, strict=True)])
        if recall >= 0.95 or probes >= index.nlist:
            return 1e3 * timed(search) / len(queries)
        probes = int(1.5 * probes + 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--no-faiss", action="store_true")
    args = parser.parse_args()
    data, rng = Set(args.set), np.random.default_rng(0)
    count, direction = len(data.rows), data.queries[0] - data.queries[1:].mean(axis=0)
    along = np.concatenate([as_f32(rows.copy(), data.metric) @ direction for rows in np.array_split(data.rows, 100)])
    attrs = {"random": rng.permutation(count), "far": np.argsort(np.argsort(-along))}
    attrs |= {"tenant": (tenants := rng.integers(1000, size=count)), "name": [f"tenant-{t}" for t in tenants]}
    asked = {"random": data.queries[:QUERIES], "far": data.queries[np.argsort(data.queries @ direction)[:QUERIES]]}
    peer = None if args.no_faiss else faiss_index(data)
    with tempfile.TemporaryDirectory(dir=data.path.parent) as folder:
        index = ecp.build(data.rows, Path(folder, "index.ecp"), metric=data.metric, attrs=attrs, progress=False)
        for kind, queries in asked.items():
            for rate in RATES:
                where = index.prepare(ecp.Filter.lt(kind, round(rate * count)))
                truth, found = (index.search(queries, where=where, exact=exact) for exact in (True, False))
                filtered, plain = best_of(
                    3, each(partial(index.search, where=where), queries), each(index.search, queries)
                )
                some = queries[: max(2, min(QUERIES, round(1 / rate)))]
                (exact,) = best_of(2, each(partial(index.search, where=where, exact=True), some))
                show(
                    filter=kind,
                    rate=rate,
                    recall=float(np.mean(found.distances <= truth.distances[:, -1:])),
                    ms=1e3 * filtered / QUERIES,
                    over_exact=filtered / QUERIES / (exact / len(some)),
                    over_unfiltered=filtered / plain,
                    faiss_ms=peer and faiss_ms(peer, attrs[kind] < round(rate * count), queries[:50], truth.ids[:50]),
                )
        for name, value in {"tenant": int, "name": "tenant-{}".format}.items():
            searches = [
                partial(index.search, q, where=ecp.Filter.eq(name, value(t))) for t, q in enumerate(data.queries)
            ]
            show(unprepared=name, **percentiles_ms(map(timed, searches)))


if __name__ == "__main__":
    main()
