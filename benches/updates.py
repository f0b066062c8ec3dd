#!/usr/bin/env python3
"""Measures changes to an index, and prints JSON lines. Speeds are of single queries.

- `changes`: adding and deleting 1,000 rows, each as a durable commit.
- `commits`: 1,000 commits of 100 rows, then search against a compacted copy.
- `growth`: an index begun with one row and grown to the whole set, then search against a fresh build.
"""

import argparse
import shutil
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from common import Set, best_of, percentiles_ms, qps_at, show, timed

import ecp


def compare(data: Set, *indexes: ecp.Index) -> dict[str, object]:
    """The first index's speed over the second's, which holds the same rows: at the default target, and at the efforts
    where the measured recall of each is 0.95."""

    def each(index: ecp.Index, **depth: int) -> object:
        return [index.search(query, **depth) for query in data.queries]

    def bracket(index: ecp.Index) -> list[tuple[float, int]]:
        points = [(0.0, 2)]
        while points[-1][0] < 0.95:
            effort = points[-1][1] * 5 // 4 + 1
            points.append((data.recall(index.search(data.queries, effort=effort).ids), effort))
        return points[-2:]

    points = [(index, *point) for index in indexes for point in bracket(index)]
    jobs = [partial(each, index, effort=effort) for index, _, effort in points]
    *seconds, ours, theirs = best_of(5, *jobs, *(partial(each, index) for index in indexes))
    curve = [(recall, 1 / time) for (_, recall, _), time in zip(points, seconds, strict=True)]
    return {
        "recall": [data.recall(index.search(data.queries).ids) for index in indexes],
        "speed": theirs / ours,
        "speed_at_equal_recall": qps_at(curve[:2], 0.95) / qps_at(curve[2:], 0.95),
    }


def compacted(index: ecp.Index) -> ecp.Index:
    copy = ecp.open(shutil.copytree(index.path, index.path.with_suffix(".compact")))
    copy.compact(progress=False)
    return copy


def changes(data: Set, folder: Path) -> None:
    seconds = data.build(folder / "changes.ecp").seconds
    index, picks = ecp.open(folder / "changes.ecp"), np.random.default_rng(0).permutation(len(data.rows))
    batches = picks[:20_000].reshape(20, 1000)
    added = [timed(partial(index.add, data.rows[batch], progress=False)) for batch in batches]
    deleted = [timed(partial(index.delete, batch, progress=False)) for batch in batches]
    show(build_s=seconds, add_ms=1e3 * statistics.median(added), delete_ms=1e3 * statistics.median(deleted))
    show(first_add_ms=1e3 * added[0], slowest_add_ms=1e3 * max(added), slowest_delete_ms=1e3 * max(deleted))


def commits(data: Set, folder: Path) -> None:
    first, later = np.split(data.rows, [len(data.rows) - 100_000])
    index = ecp.build(first, folder / "commits.ecp", metric=data.metric, progress=False)
    seconds = [timed(partial(index.add, batch, progress=False)) for batch in np.split(later, 1000)]
    mappings = Path("/proc/self/maps").read_text().count("commits.ecp")
    show(
        commit=percentiles_ms(seconds),
        mappings=mappings,
        segments=index.info()["segments"],
        **compare(data, index, compacted(index)),
    )


def growth(data: Set, folder: Path) -> None:
    data.build(folder / "fresh.ecp")
    index = ecp.build(data.rows[:1], folder / "grown.ecp", metric=data.metric, progress=False)
    while len(index) < len(data.rows):
        index.add(data.rows[len(index) :][: min(len(index), 10_000)], progress=False)
    fresh = ecp.open(folder / "fresh.ecp")
    show(
        health=index.info()["health"],
        grown=compare(data, index, fresh),
        compacted=compare(data, compacted(index), fresh),
    )


def main() -> None:
    parts = {part.__name__: part for part in (changes, commits, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--only", choices=parts, nargs="+", default=list(parts))
    args = parser.parse_args()
    for part in args.only:
        with tempfile.TemporaryDirectory(dir=args.set.parent) as folder:
            parts[part](Set(args.set), Path(folder))


if __name__ == "__main__":
    main()
