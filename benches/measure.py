#!/usr/bin/env python3
"""Measures one system on one set, and prints a JSON line.

A build is timed from opening the HDF5 file, which is in the page cache, to an index synced to disk, on all cores.
That of ecp, and any under `--repeat-under` seconds, is run five times for the median. Searches are the set's queries
on one thread, at rising efforts. ecp has its default options: the command builds, and the Python package searches.
The build of `ecp-optimized` includes `ecp optimize`.
"""

import argparse
import importlib
import os
import resource
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import Search, Set, files_of, load, run_ecp, show, timed
from peers import PEERS

EFFORTS = sorted({round(1.4**i) for i in range(24)})


class Mode(NamedTuple):
    k: int
    single: bool  # Whether each query is a call of its own.
    first_recall: float  # An effort that gives less is run only once.
    last_recall: float
    patience: float  # The seconds for which each effort is run again, to keep its best time.


MODES = {
    "batch": Mode(10, False, 0.75, 0.99, 0.3),
    "single": Mode(10, True, 0.75, 0.95, 0.3),
    "k100": Mode(100, False, 0.9, 0.95, 0.3),
}


def sync(folder: Path) -> int:
    """Puts every file under `folder` on disk, and returns their total size."""
    for path in files_of(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())
    return sum(path.stat().st_size for path in files_of(folder))


def build_ecp(data: Set, out: Path, optimized: bool = False) -> tuple[list[Search], float]:
    import ecp

    peak = data.build(out / "index.ecp").peak_mib
    peak = max(peak, run_ecp("optimize", out / "index.ecp").peak_mib) if optimized else peak
    index = ecp.open(out / "index.ecp")
    return [lambda queries, k, effort: index.search(queries, k=k, effort=effort, threads=1).ids], peak


def build_peer(name: str, data: Set, out: Path) -> tuple[list[Search], float]:
    searches = PEERS[name][0](data.read("train"), data.metric, out)
    return searches, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def copy(data: Set, out: Path) -> tuple[list[Search], float]:
    """The floor under any build that keeps the rows."""
    shutil.copyfile(data.path, out / "copy")
    return [], 0.0


OURS: dict[str, Callable[[Set, Path], tuple[list[Search], float]]]
OURS = {"ecp": build_ecp, "ecp-optimized": partial(build_ecp, optimized=True), "copy": copy}


def sweep(search: Search, data: Set, mode: Mode) -> list[tuple[float, float]]:
    """(recall, queries a second) at rising efforts, until the last target is met or recall stops rising."""
    calls = np.split(data.queries, len(data.queries) if mode.single else 1)
    curve: list[tuple[float, float]] = []
    for effort in EFFORTS:
        seconds: list[float] = []
        recall = -1.0
        while recall < 0 or (recall >= mode.first_recall and sum(seconds) < mode.patience):
            start = time.perf_counter()
            found = [search(queries, mode.k, effort) for queries in calls]
            seconds.append(time.perf_counter() - start)
            recall = data.recall(np.concatenate(found)) if recall < 0 else recall
        curve.append((recall, len(data.queries) / min(seconds)))
        stalled = effort > 40 and curve[-1][0] - curve[-2][0] < 0.0003
        if curve[-1][0] >= mode.last_recall or stalled or min(seconds) > 5:
            break
    return curve


def measure(data: Set, system: str, modes: list[str], repeat_under: float) -> None:
    build = OURS.get(system, partial(build_peer, system))
    for module in PEERS[system][1] if system in PEERS else ["ecp"]:
        importlib.import_module(module)
    seconds: list[float] = []
    peaks: list[float] = []
    with tempfile.TemporaryDirectory(dir=data.path.parent) as folder:
        out = Path(folder, "out")
        while not seconds or (len(seconds) < 5 and (seconds[0] < repeat_under or system == "ecp")):
            searches = []
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            os.sync()
            load(data.path)
            start = time.perf_counter()
            searches, peak = build(data, out)
            seconds.append(time.perf_counter() - start + timed(lambda: sync(out)))
            peaks.append(peak)
        show(
            set=data.path.stem,
            system=system,
            build_s=statistics.median(seconds),
            builds_s=seconds,
            build_peak_mib=peaks[0],
            disk_mib=sync(out) / 2**20,
            curves={mode: [sweep(search, data, MODES[mode]) for search in searches] for mode in modes},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path)
    parser.add_argument("system", choices=[*OURS, *PEERS])
    parser.add_argument("--modes", nargs="*", choices=MODES, default=list(MODES))
    parser.add_argument("--repeat-under", type=float, default=3, metavar="SECONDS")
    args = parser.parse_args()
    measure(Set(args.set), args.system, args.modes, args.repeat_under)
