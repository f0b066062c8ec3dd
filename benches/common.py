"""What the benchmarks share: the sets, recall, timing, and running the `ecp` command."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import h5py
import numpy as np

Search = Callable[[np.ndarray, int, int], np.ndarray]  # (queries, k, effort) -> ids


def as_f32(rows: np.ndarray, metric: str) -> np.ndarray:
    """The rows as f32, of unit length under cosine. Rows that are f32 already are changed in place."""
    rows = np.ascontiguousarray(rows, np.float32)
    if metric == "cosine":
        rows /= np.maximum(np.sqrt(np.einsum("ij,ij->i", rows, rows)), 1e-30)[:, None]
    return rows


@dataclass
class Set:
    """A file that datasets.py or derived.py made."""

    path: Path

    def read(self, name: str) -> np.ndarray:
        with h5py.File(self.path) as file:
            return file[name][:]

    @cached_property
    def metric(self) -> str:
        with h5py.File(self.path) as file:
            return file.attrs["metric"]

    @cached_property
    def rows(self) -> np.ndarray:
        return self.read("train")

    @cached_property
    def queries(self) -> np.ndarray:
        return as_f32(self.read("test"), self.metric)

    @cached_property
    def neighbours(self) -> np.ndarray:
        return self.read("neighbors")

    @cached_property
    def limits(self) -> np.ndarray:
        """The distances of the true neighbours, with room for rounding."""
        distances = self.distances(self.neighbours)
        return distances + 1e-6 * abs(distances)

    def distances(self, ids: np.ndarray) -> np.ndarray:
        """From each query to its row of `ids`. Each pair is computed once."""
        for query, known, row in zip(self.queries, self.known, ids.tolist(), strict=True):
            if new := [id for id in row if id not in known]:
                rows = as_f32(self.rows[new], self.metric).astype(np.float64)
                distances = ((rows - query) ** 2).sum(axis=1) if self.metric == "l2" else -(rows @ query)
                known.update(zip(new, distances.tolist(), strict=True))
        return np.array([[known[id] for id in row] for known, row in zip(self.known, ids.tolist(), strict=True)])

    @cached_property
    def known(self) -> list[dict[int, float]]:
        return [{} for _ in self.queries]

    def recall(self, found: np.ndarray) -> float:
        """Recall@k by distance, so that a tie with the k-th true neighbour counts as found."""
        ids = np.sort(found.astype(np.int64), axis=1)
        counted = (ids >= 0) & (ids < len(self.rows)) & (np.diff(ids, axis=1, prepend=-1) != 0)
        counted &= self.distances(np.where(counted, ids, 0)) <= self.limits[:, [found.shape[1] - 1]]
        return float(counted.mean())

    def input_flags(self) -> list[object]:
        return ["--input", self.path, "--dataset", "train", "--metric", self.metric]

    def build(self, output: Path, *flags: object) -> "Run":
        return run_ecp("build", *self.input_flags(), "--output", output, *flags)


@dataclass
class Run:
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def run_ecp(*args: object, open_files: int = 1024) -> Run:
    """Runs the command that ECP_BIN names, or else the `ecp` on PATH."""
    # A child's peak memory starts from its parent's, so a small program stands between.
    command = ["prlimit", f"--nofile={open_files}", "time", "-f", "%U %S %M", os.environ.get("ECP_BIN", "ecp")]
    start = time.perf_counter()
    done = subprocess.run([*command, *map(str, args), "--quiet"], capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        raise RuntimeError(done.stderr)
    user, system, peak = map(float, done.stderr.split()[-3:])
    return Run(seconds, user + system, peak / 1024, done.stdout)


def files_of(path: Path) -> list[Path]:
    return [file for file in [path, *path.rglob("*")] if file.is_file()]


def load(path: Path) -> None:
    """Puts a file or folder in the page cache."""
    for name in files_of(path):
        with name.open("rb", buffering=0) as file:
            while file.read(1 << 21):
                pass


def evict(path: Path) -> None:
    """Drops a file or folder from the page cache, but for pages that a process has mapped."""
    for name in files_of(path):
        with name.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def best_of(rounds: int, *jobs: Callable[[], object]) -> list[float]:
    """The least seconds of each job. They take turns, so that a busy moment favours none."""
    return np.min([[timed(job) for job in jobs] for _ in range(rounds)], axis=0).tolist()


def percentiles_ms(seconds: Iterable[float]) -> dict[str, float]:
    p50, p99 = np.percentile(list(seconds), [50, 99]) * 1e3
    return {"p50_ms": p50, "p99_ms": p99}


def qps_at(curve: Sequence[Sequence[float]], target: float) -> float:
    """The speed at `target` recall, between (recall, speed) points in order of effort; 0 if it is never reached."""
    for place, (recall, qps) in enumerate(curve):
        if recall >= target:
            last_recall, last_qps = curve[place - 1] if place else (0.0, qps)
            return last_qps * (qps / last_qps) ** ((target - last_recall) / (recall - last_recall))
    return 0.0


def show(**figures: object) -> None:
    """Prints a JSON line, with floats to four digits."""
    print(json.dumps(json.loads(json.dumps(figures), parse_float=lambda text: float(f"{float(text):.4g}"))), flush=True)
