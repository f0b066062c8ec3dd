"""Measures build time from the tables of other libraries, against the same rows in an npy file.

Usage: python benches/sources.py VECTORS.h5 FOLDER. The HDF5 file needs a `train` dataset of f32. FOLDER gets about
four times its size. `--rows` takes only so many rows.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import duckdb
import h5py
import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import feather

import ecp

BATCH_ROWS = 1024


def inputs(rows: np.ndarray, folder: Path) -> dict[str, Callable[[], object]]:
    """What makes each input. A stream can be read only once, so each round makes its own."""
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])})
    np.save(folder / "e.npy", rows)
    for codec in ("uncompressed", "lz4", "zstd"):
        feather.write_feather(table, folder / f"{codec}.feather", compression=codec)
    frame, polars = table.to_pandas(), pl.from_arrow(table)
    return {
        "npy": lambda: folder / "e.npy",
        "Feather": lambda: folder / "uncompressed.feather",
        "Feather, lz4": lambda: folder / "lz4.feather",
        "Feather, zstd": lambda: folder / "zstd.feather",
        "pyarrow table": lambda: table,
        "polars frame": lambda: polars,
        "pyarrow stream": lambda: table.to_reader(BATCH_ROWS),
        "DuckDB relation": lambda: duckdb.from_arrow(table),
        "pandas frame": lambda: frame,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    args.folder.mkdir(exist_ok=True)
    with h5py.File(args.vectors) as file:
        makers = inputs(file["train"][: args.rows], args.folder)
    index, times = args.folder / "index.ecp", {name: [] for name in makers}
    # The inputs take turns, so that drift touches all alike.
    for _ in range(args.rounds):
        for name, make in makers.items():
            shutil.rmtree(index, ignore_errors=True)
            vectors, start, cpu = make(), time.perf_counter(), time.process_time()
            ecp.build(vectors, index, progress=False)
            times[name].append((time.perf_counter() - start, time.process_time() - cpu))
    first = np.min(times["npy"], axis=0)
    print("best seconds and their ratio to npy's, by the clock and then of CPU")
    for name, seconds in times.items():
        clock, cpu = np.min(seconds, axis=0)
        print(f"{name:16} {clock:7.3f} {clock / first[0]:6.2f} {cpu:7.3f} {cpu / first[1]:6.2f}")


if __name__ == "__main__":
    main()
