#!/usr/bin/env python3
"""Measures filtered search at recall 0.95, one query at a time, beside FAISS with an id selector.

A `random` filter passes rows at random. A `far` one passes the rows at one end of a random direction, and is searched
with the queries nearest the other end. FAISS is IVF-Flat with a bitmap, at the fewest probes that reach 0.95.

It then compares unprepared filters on one tenant of 1,000 with prepared ones, and times calls that should not follow
the size of the index. `--serving` measures only those, and `--rows` takes the first rows of the set.
"""

import argparse
import itertools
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
TENANTS = 1000
SEARCHES_PER_RUN = 100
# Ids that nothing else here names or deletes.
SPARE_IDS = itertools.count(7, 3)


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


def tenants(index: ecp.Index, queries: np.ndarray, state: str, change: Callable[[], object] | None = None) -> None:
    """Searches each tenant with its filter prepared, and not, in alternate runs. Each run follows any `change`."""
    for name, value in {"tenant": int, "name": "tenant-{}".format}.items():
        filters = [ecp.Filter.eq(name, value(tenant)) for tenant in range(TENANTS)]
        asked = list(zip(itertools.cycle(queries), filters, strict=False))
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for lap, (run, start) in itertools.product(range(2), enumerate(range(0, TENANTS, SEARCHES_PER_RUN))):
            if change:
                change()
            is_prepared = (lap + run) % 2 == 0
            searches = [
                partial(index.search, query, where=index.prepare(where) if is_prepared else where)
                for query, where in asked[start : start + SEARCHES_PER_RUN]
            ]
            seconds[is_prepared] += map(timed, searches)
        reference = float(np.mean(seconds[True]))
        ratio, spread = float(np.mean(seconds[False]) / reference), percentiles_ms(seconds[False])
        show(unprepared=name, state=state, **spread, prepared_ms=1e3 * reference, over_prepared=ratio)


def small_calls(index: ecp.Index, queries: np.ndarray, state: str) -> None:
    batch, stale = queries[:64], [ecp.open(index.path) for _ in range(20)]
    calls: dict[str, Callable[[], object]] = {
        "open": partial(ecp.open, index.path),
        "get": partial(index.get, 1),
        "search": partial(index.search, queries[0]),
        "search_exclude": partial(index.search, queries[0], exclude=[5]),
        "search_only": partial(index.search, queries[0], only=[1, 2, 4]),
        "search_tenant_and_range": partial(index.search, queries[0], where="random>9 and tenant=7"),
        "batch": partial(index.search, batch, threads=1),
        "batch_exclude": partial(index.search, batch, exclude=[5], threads=1),
        "batch_tenant": partial(index.search, batch, where="tenant=7", threads=1),
        "update": partial(index.update, [1], attrs={"far": 0}),
        "refresh": lambda: stale.pop().refresh(),
        "delete": lambda: index.delete([next(SPARE_IDS)], auto_compact=False),
    }
    show(
        state=state, **{f"{name}_ms": 1e3 * np.median([timed(call) for _ in range(20)]) for name, call in calls.items()}
    )


def serving(index: ecp.Index, data: Set, rng: np.random.Generator) -> None:
    count = len(index)

    def change() -> None:
        ids = rng.choice(count, 100, replace=False)
        index.add(data.rows[np.sort(ids)], ids=ids, replace=True)
        moved = rng.integers(TENANTS, size=100)
        index.update(rng.choice(count, 100), attrs={"tenant": moved, "name": [f"tenant-{t}" for t in moved]})

    tenants(index, data.queries, "built")
    tenants(ecp.open(index.path, memory="256MiB"), data.queries, "capped")
    tenants(index, data.queries, "between commits", change)
    small_calls(index, data.queries, "built")
    index.delete(np.arange(0, count, 3), auto_compact=False)
    small_calls(index, data.queries, "a third deleted")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--no-faiss", action="store_true")
    parser.add_argument("--serving", action="store_true")
    parser.add_argument("--rows", type=int)
    args = parser.parse_args()
    data, rng = Set(args.set), np.random.default_rng(0)
    rows = data.rows[: args.rows]
    count, direction = len(rows), data.queries[0] - data.queries[1:].mean(axis=0)
    along = np.concatenate([as_f32(some.copy(), data.metric) @ direction for some in np.array_split(rows, 100)])
    attrs = {"random": rng.permutation(count), "far": np.argsort(np.argsort(-along))}
    attrs |= {"tenant": (owners := rng.integers(TENANTS, size=count)), "name": [f"tenant-{t}" for t in owners]}
    asked = {"random": data.queries[:QUERIES], "far": data.queries[np.argsort(data.queries @ direction)[:QUERIES]]}
    peer = None if args.no_faiss or args.serving or args.rows else faiss_index(data)
    with tempfile.TemporaryDirectory(dir=data.path.parent) as folder:
        index = ecp.build(rows, Path(folder, "index.ecp"), metric=data.metric, attrs=attrs, progress=False)
        for kind, queries in () if args.serving else asked.items():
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
        serving(index, data, rng)


if __name__ == "__main__":
    main()
