#!/usr/bin/env python3
"""Measures the command `ecp sync` on a folder of many small shards: with nothing to do, and with little."""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

ROWS, DIM = 16, 32


def save(folder: Path, number: int, extension: str) -> None:
    rows = np.random.default_rng(number).standard_normal((ROWS, DIM), np.float32)
    path = folder / f"part-{number}.{extension}"
    if extension == "npy":
        np.save(path, rows)
    else:
        ids, vectors = np.arange(ROWS) + number * ROWS, pa.FixedSizeListArray.from_arrays(rows.ravel(), DIM)
        pq.write_table(pa.table({"id": ids, "emb": vectors}), path)


def measure(binary: str, root: Path, shards: int, extension: str) -> None:
    def run(case: str, verb: str, folder: Path) -> None:
        index = ["--output"] * (verb == "build") + [str(root / "index.ecp")]
        ids = ["--ids", "id"] * (extension == "parquet")
        start = time.perf_counter()
        subprocess.run([binary, verb, *index, "--input", str(folder), *ids, "--quiet"], check=True)
        print(f"{shards} {extension} shards, {case}: {time.perf_counter() - start:.3f} s")

    folder = root / "shards"
    folder.mkdir()
    for number in range(shards):
        save(folder, number, extension)
    run("build", "build", folder)
    run("first sync after the build", "sync", folder)
    run("nothing to do", "sync", folder)
    save(folder, shards, extension)
    run("one new shard", "sync", folder)
    shutil.copytree(folder, root / "copy")
    run("first sync of a copy", "sync", root / "copy")
    run("nothing to do for the copy", "sync", root / "copy")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=10_000)
    parser.add_argument("--ecp", default="target/release/ecp", help="the command to measure")
    args = parser.parse_args()
    for extension in ("npy", "parquet"):
        with tempfile.TemporaryDirectory() as root:
            measure(args.ecp, Path(root), args.shards, extension)


if __name__ == "__main__":
    main()
