#!/usr/bin/env python3
"""Measures changes to an index, and prints JSON lines. Speeds are of single queries.

- `changes`: adding and deleting 1,000 rows, each as a durable commit.
- `commits`: 1,000 commits of 100 rows, then search against a compacted copy.
- `growth`: an index begun with one row and grown to the whole set, then search against a fresh build.
- `churn`: commits that each replace 100 rows, beside a reader in another process. It gives their times, the largest
  size on disk, and the speed of search against a compacted copy at points along the way.
"""

import argparse
import contextlib
import multiprocessing
import os
import shutil
import statistics
import tempfile
import time
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.synchronize import Event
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


def disk_bytes(folder: Path) -> int:
    """Files that a writer removes meanwhile count as empty."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.stat(f"{parent}/{name}").st_size
    return total


def read_beside(path: Path, queries: np.ndarray, running: Event, orders: Connection) -> None:
    """Follows the writer and searches, until it is told to report."""
    index, seconds, largest = ecp.open(path), [], 0
    while not orders.poll(0.02):
        if running.is_set():
            largest = max(largest, disk_bytes(path))
            index.refresh()
            seconds.append(timed(partial(index.search, queries[len(seconds) % len(queries)])))
    orders.send((seconds, largest))


def churn(data: Set, folder: Path, count: int, points: int, most_seconds: float) -> None:
    """A row is replaced by its own vector, so that the true neighbours stay those of the set."""
    index, rng = (
        ecp.build(data.rows, folder / "churn.ecp", metric=data.metric, progress=False),
        np.random.default_rng(0),
    )
    context = multiprocessing.get_context("spawn")
    running, (orders, theirs) = context.Event(), context.Pipe()
    context.Process(target=read_beside, args=(index.path, data.queries, running, theirs), daemon=True).start()
    seconds: list[float] = []
    # The points fall at random, so that they do not keep step with the upkeep.
    for stop in [*sorted(rng.choice(np.arange(1, count), points - 1, replace=False)), count]:
        running.set()
        deadline = time.monotonic() + most_seconds - sum(seconds)
        while len(seconds) < stop and time.monotonic() < deadline:
            ids = rng.choice(len(data.rows), 100, replace=False)
            seconds.append(timed(partial(index.add, data.rows[ids], ids=ids, replace=True, progress=False)))
        running.clear()
        copy, info = compacted(index), index.info()
        compacted_bytes = disk_bytes(copy.path)
        show(
            commits=len(seconds),
            size=disk_bytes(index.path) / compacted_bytes,
            segments=info["segments"],
            deleted_share=info["health"]["deleted_share"],
            **compare(data, index, copy),
        )
        shutil.rmtree(copy.path)
        if len(seconds) < stop:
            break
    orders.send(None)
    searches, largest = orders.recv()
    show(
        commits=len(seconds),
        commit=percentiles_ms(seconds) | {"mean_ms": 1e3 * statistics.mean(seconds), "max_ms": 1e3 * max(seconds)},
        largest_mib=largest / 2**20,
        largest_size=largest / compacted_bytes,
        search_beside=percentiles_ms(searches or [np.nan]),
    )


def main() -> None:
    names = ["changes", "commits", "growth", "churn"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--only", choices=names, nargs="+", default=names)
    parser.add_argument("--commits", type=int, default=25_000, help="commits of churn")
    parser.add_argument("--points", type=int, default=5, help="times that churn compares with a compacted copy")
    parser.add_argument("--seconds", type=float, default=np.inf, help="end churn once its commits have taken this long")
    args = parser.parse_args()
    parts = {part.__name__: part for part in (changes, commits, growth)}
    parts["churn"] = partial(churn, count=args.commits, points=args.points, most_seconds=args.seconds)
    for part in args.only:
        with tempfile.TemporaryDirectory(dir=args.set.parent) as folder:
            parts[part](Set(args.set), Path(folder))


if __name__ == "__main__":
    main()
