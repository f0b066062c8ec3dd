#!/usr/bin/env python3
"""Measures what the Python package adds to the library, and prints one JSON line.

    python benches/python_overhead.py SET.h5

SET.h5 holds `train` and `test`, as ann-benchmarks files do. Run it on an idle Linux machine with two cores or more.

- `query_us`: one query at a time, from Rust (as `Index.evaluate` times it) and from Python (reading `.ids` too).
- `two_threads`: queries a second on two Python threads over those on one, with one query a call and with batches.
- `build`: the peak resident memory that a build from an array of 1.5 GB adds to its process.

Each time is the best of `--rounds`, and the things compared take turns, so that a busy moment favours neither.
"""

import argparse
import json
import os
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import ecp

PASSES = 7  # About as many as `evaluate` takes the best of.


def search_each(index: ecp.Index, calls: Sequence[np.ndarray], effort: int) -> float:
    start = time.perf_counter()
    for queries in calls:
        _ = index.search(queries, k=10, effort=effort, threads=1).ids
    return time.perf_counter() - start


def best_of(rounds: int, *timers: Callable[[], float]) -> list[float]:
    return [min(times) for times in zip(*([timer() for timer in timers] for _ in range(rounds)), strict=True)]


def query_us(index: ecp.Index, queries: np.ndarray, effort: int, rounds: int) -> dict[str, float]:
    rows = list(queries)
    rust, python = best_of(
        rounds,
        lambda: 1e6 / index.evaluate(queries, efforts=[effort], progress=False)["points"][0]["qps"],
        lambda: 1e6 * min(search_each(index, rows, effort) for _ in range(PASSES)) / len(rows),
    )
    return {"rust": round(rust, 2), "python": round(python, 2), "added": round(python - rust, 2)}


def two_threads(index: ecp.Index, calls: Sequence[np.ndarray], effort: int, rounds: int) -> float:
    with ThreadPoolExecutor(2) as pool:

        def on(threads: int) -> float:
            start = time.perf_counter()
            list(pool.map(lambda _: search_each(index, calls, effort), range(threads)))
            return (time.perf_counter() - start) / threads

        one, two = best_of(rounds, lambda: on(1), lambda: on(2))
    return round(one / two, 2)


def status_mib(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10


def build_memory(train: np.ndarray, cap_mib: int, folder: Path) -> dict[str, float]:
    """Builds from noisy copies of `train`."""
    rng, dim = np.random.default_rng(0), train.shape[1]
    rows, noise = np.empty((1_500_000_000 // (4 * dim), dim), "f4"), 0.1 * float(train[:1000].astype("f4").std())
    for block in np.array_split(rows, 100):
        block[:] = train[rng.integers(len(train), size=len(block))] + noise * rng.standard_normal(block.shape, "f4")
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = status_mib("VmRSS"), time.perf_counter()
    ecp.build(rows, folder / "large.ecp", memory=cap_mib << 20, progress=False)
    seconds, added = round(time.perf_counter() - start, 1), status_mib("VmHWM") - before
    return {"array_mib": rows.nbytes >> 20, "cap_mib": cap_mib, "added_mib": added, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--memory", type=int, default=128, metavar="MIB", help="the build's cap; 0 leaves it out")
    args = parser.parse_args()
    with h5py.File(args.set) as file:
        train, queries = file["train"][:], file["test"][:1000].astype("f4")
        metric = file.attrs.get("metric")
    result = {"set": args.set.stem, "load": round(os.getloadavg()[0], 1), "cores": os.cpu_count()}
    with tempfile.TemporaryDirectory() as folder:
        if args.memory:
            result["build"] = build_memory(train, args.memory, Path(folder))
        index = ecp.build(train, Path(folder, "set.ecp"), metric=metric, progress=False)
        result["effort"] = effort = index.evaluate(queries, recalls=[0.95], progress=False)["points"][0]["effort"]
        result["query_us"] = query_us(index, queries, effort, args.rounds)
        result["two_threads"] = {
            "single": two_threads(index, list(queries) * 3, effort, args.rounds),
            "batches": two_threads(index, np.array_split(queries, 10) * 3, effort, args.rounds),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
