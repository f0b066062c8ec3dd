"""Measures the figures of docs/input-formats.md: build time by input format, decoding speed, and the cost of shards.

Usage: python benches/formats.py VECTORS.h5 MILLION.h5 FOLDER. Each HDF5 file needs a `train` dataset; the first must
hold f32. FOLDER gets about 40 times the size of the first, which later runs reuse. `--rows` takes only so many rows of
each, and `--only` runs some of the tables.
"""

import argparse
import base64
import csv
import gzip
import json
import os
import resource
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import safetensors.numpy
import zarr

ECP = os.environ.get("ECP_BIN", "target/release/ecp")
CHUNK_ROWS = 1024
Writer = Callable[[Path, np.ndarray], object]


def save_hdf5(path: Path, rows: np.ndarray, chunked: bool = False, compression: str | None = None) -> None:
    with h5py.File(path, "w") as file:
        file.create_dataset(
            "v", data=rows, chunks=(CHUNK_ROWS, rows.shape[1]) if chunked else None, compression=compression
        )


def save_zarr(path: Path, rows: np.ndarray, compressors: Any = "auto") -> None:
    zarr.create_array(path, data=rows, chunks=(CHUNK_ROWS, rows.shape[1]), compressors=compressors)


def save_parquet(path: Path, rows: np.ndarray, compression: str = "snappy") -> None:
    column = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    pq.write_table(pa.table({"v": column}), path, compression=compression)


def save_arrow(path: Path, rows: np.ndarray, writer: Any = pa.ipc.new_file, compression: str | None = None) -> None:
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])})
    with writer(str(path), table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as file:
        file.write_table(table, max_chunksize=CHUNK_ROWS)


def save_jsonl(path: Path, rows: np.ndarray, spell: Callable[[np.ndarray], object] = np.ndarray.tolist) -> None:
    with gzip.open(path, "wt", compresslevel=1) if path.suffix == ".gz" else path.open("w") as file:
        file.writelines(json.dumps({"id": id, "v": spell(row)}) + "\n" for id, row in enumerate(rows))


def save_csv_cells(path: Path, rows: np.ndarray) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerow(["id", "v"])
        csv.writer(file).writerows((id, row.tolist()) for id, row in enumerate(rows))


def save_word2vec(path: Path, rows: np.ndarray, binary: bool = False) -> None:
    with path.open("wb") as file:
        file.write(b"%d %d\n" % rows.shape)
        for number, row in enumerate(rows):
            values = row.tobytes() if binary else " ".join(f"{value:.6f}" for value in row.tolist()).encode()
            file.write(b"w%d %s\n" % (number, values))


def save_gguf(path: Path, rows: np.ndarray) -> None:
    writer = gguf.GGUFWriter(path, "bert")
    writer.add_tensor("v", rows)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_torch(path: Path, rows: np.ndarray) -> None:
    import torch

    torch.save(torch.from_numpy(rows), path)


def save_shards(save: Writer, extension: str, folder: Path, rows: np.ndarray) -> None:
    folder.mkdir()
    for number, shard in enumerate(np.array_split(rows, 10_000)):
        save(folder / f"e_{number}.{extension}", shard)


FORMATS: dict[str, Writer] = {
    "e.npy": np.save,
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "e.npz": np.savez,
    "e.safetensors": lambda path, rows: safetensors.numpy.save_file({"v": rows}, path),
    "e.gguf": save_gguf,
    "e.pt": save_torch,
    "e.fbin": lambda path, rows: path.write_bytes(np.array(rows.shape, "u4").tobytes() + rows.tobytes()),
    "e.fvecs": lambda path, rows: np.insert(rows.view("i4"), 0, rows.shape[1], axis=1).tofile(path),
    "e.h5": save_hdf5,
    "chunked.h5": partial(save_hdf5, chunked=True),
    "e.zarr": partial(save_zarr, compressors=None),
    "e.parquet": partial(save_parquet, compression="none"),
    "e.arrow": save_arrow,
    "stream.arrows": partial(save_arrow, writer=pa.ipc.new_stream),
    "lz4.arrow": partial(save_arrow, compression="lz4"),
    "gzip.h5": partial(save_hdf5, chunked=True, compression="gzip"),
    "zstd.zarr": save_zarr,
}
TEXT: dict[str, Writer] = {
    "e.npy": np.save,
    "e.jsonl": save_jsonl,
    "e.jsonl.gz": save_jsonl,
    "base64.jsonl": partial(save_jsonl, spell=lambda row: base64.b64encode(row.tobytes()).decode()),
    "cells.csv": save_csv_cells,
    "columns.csv": partial(np.savetxt, fmt="%.9g", delimiter=","),
    "words.vec": save_word2vec,
    "words.bin": partial(save_word2vec, binary=True),
}
SHARDS: dict[str, Writer] = {
    "whole.npy": np.save,
    "npy_shards": partial(save_shards, np.save, "npy"),
    "hdf5_shards": partial(save_shards, save_hdf5, "h5"),
    "parquet_shards": partial(save_shards, save_parquet, "parquet"),
}


def ecp(*args: object) -> None:
    subprocess.run([ECP, *map(str, args), "--quiet"], stdout=subprocess.DEVNULL, check=True)


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def race(title: str, jobs: dict[str, Callable[[], object]], rounds: int, clean: Callable[[], object]) -> None:
    """Runs the jobs in turn, so that drift touches all alike, and prints each one's times beside the first's."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            clean()
            start, cpu = time.perf_counter(), cpu_seconds()
            job()
            times[name].append((time.perf_counter() - start, cpu_seconds() - cpu))
    first = np.min(next(iter(times.values())), axis=0)
    print(f"\n{title}: best seconds and their ratio to the first row's, by the clock and then of CPU")
    for name, seconds in times.items():
        clock, cpu = np.min(seconds, axis=0)
        print(f"{name:16} {clock:7.3f} {clock / first[0]:6.2f} {cpu:7.3f} {cpu / first[1]:6.2f}", flush=True)


def read_in_steps(array: Any, step: int) -> None:
    for start in range(0, array.shape[0], step):
        array[start : start + step]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("vectors", "million", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rows", type=int)
    tables = ["formats", "text", "shards"]
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    args = parser.parse_args()
    folder, index = args.folder, args.folder / "index.ecp"
    folder.mkdir(exist_ok=True)
    clean = partial(shutil.rmtree, index, ignore_errors=True)

    def build(name: str) -> None:
        ecp("build", "--input", folder / name, "--output", index)

    inputs = {"formats": (args.vectors, FORMATS), "text": (args.vectors, TEXT), "shards": (args.million, SHARDS)}
    for source, writers in (inputs[table] for table in args.only):
        for name in writers.keys() - {path.name for path in folder.iterdir()}:
            with h5py.File(source) as file:
                writers[name](folder / name, file["train"][: args.rows])
        race(f"build from {source.name}", {name: partial(build, name) for name in writers}, args.rounds, clean)

    # Converting to a device decodes every row and stores none.
    nowhere = folder / "nowhere.npy"
    nowhere.unlink(missing_ok=True)
    nowhere.symlink_to(os.devnull)
    if "text" in args.only:
        for name, reader in (("e.jsonl", pyarrow.json.read_json), ("columns.csv", pyarrow.csv.read_csv)):
            convert = partial(ecp, "convert", "--input", folder / name, "--output", nowhere, "--temp-dir", folder)
            parsers: dict[str, Callable[[], object]] = {
                "ecp": convert,
                "ecp, one thread": partial(convert, "--threads", 1),
                "pyarrow": partial(reader, folder / name),
            }
            race(f"parse {name}, {(folder / name).stat().st_size / 1e6:.0f} MB", parsers, args.rounds, clean)
    if "formats" not in args.only:
        return
    for name, array in (
        ("gzip.h5", h5py.File(folder / "gzip.h5")["v"]),
        ("zstd.zarr", zarr.open(folder / "zstd.zarr")),
    ):
        jobs: dict[str, Callable[[], object]] = {
            "ecp": partial(ecp, "convert", "--input", folder / name, "--output", nowhere),
            "python, whole": partial(read_in_steps, array, 1 << 40),
            "python, batches": partial(read_in_steps, array, 16 * CHUNK_ROWS),
        }
        race(f"decode {name}", jobs, args.rounds, clean)


if __name__ == "__main__":
    main()
