"""Measures a build from a bucket against one from the same files on a local disk, in each layout.

Usage: python benches/urls.py ROWS FOLDER. It starts the tests' S3 server on loopback, behind a proxy that delays each
request. FOLDER and that server need room for the rows, the server eight times over.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from pyarrow import feather

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "python"))
import bucket_server

SHARDS = 200


def layouts(rows: np.ndarray) -> dict[str, Callable[[Path], object]]:
    """What saves each layout into a folder."""
    vectors = pa.FixedSizeListArray.from_arrays(pa.array(rows.ravel()), rows.shape[1])
    table, step = pa.table({"id": np.arange(len(rows)), "v": vectors}), -(-len(rows) // SHARDS)
    starts = list(enumerate(range(0, len(rows), step)))

    def store(folder: Path, **options: object) -> None:
        zarr.create_array(folder / "e.zarr", data=rows, chunks=(128, rows.shape[1]), **options)

    return {
        "npy": lambda folder: np.save(folder / "e.npy", rows),
        "npy shards": lambda folder: [np.save(folder / f"e_{n}.npy", rows[at : at + step]) for n, at in starts],
        "parquet": lambda folder: pq.write_table(table, folder / "e.parquet"),
        "parquet groups": lambda folder: pq.write_table(table, folder / "e.parquet", row_group_size=step),
        "parquet shards": lambda folder: [
            pq.write_table(table[at : at + step], folder / f"{n}.parquet") for n, at in starts
        ],
        "feather": lambda folder: feather.write_feather(table, folder / "e.feather", "uncompressed", chunksize=step),
        "zarr": store,
        "zarr sharded": lambda folder: store(folder, shards=(128 * 64, rows.shape[1])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--dim", type=int, default=384)
    parser.add_argument("--delay-ms", type=float, default=30)
    parser.add_argument("--convert", action="store_true", help="convert to npy instead, which only reads")
    parser.add_argument("--only", nargs="*", help="the layouts to measure")
    args = parser.parse_args()
    rows = np.random.default_rng(0).standard_normal((args.rows, args.dim), dtype="f4")
    output = args.folder / ("out.npy" if args.convert else "out.ecp")

    with bucket_server.serve() as bucket:
        env = {name: value for name, value in os.environ.items() if not bucket_server.is_ambient(name)} | bucket.env
        bucket.delay = args.delay_ms / 1000

        def seconds(source: object, has_ids: bool) -> float:
            command = [os.environ.get("ECP_BIN", "ecp"), "convert" if args.convert else "build", "-q", "--force"]
            command += ["--input", str(source), "--output", str(output)]
            start = time.perf_counter()
            subprocess.run(command + ["--ids", "id"] * (has_ids and not args.convert), env=env, check=True)
            return time.perf_counter() - start

        print("| layout | local, s | bucket, s | requests | bytes fetched / bytes stored |\n|---|---|---|---|---|")
        for name, save in layouts(rows).items():
            if args.only and name not in args.only:
                continue
            folder, has_ids = args.folder / "files", name.startswith(("parquet", "feather"))
            folder.mkdir(parents=True)
            save(folder)
            bucket.upload(folder, name)
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            bucket.requests.clear()
            local, remote = seconds(folder, has_ids), seconds(bucket.url(name), has_ids)
            share = sum(request.size for request in bucket.requests) / size
            print(f"| {name} | {local:.1f} | {remote:.1f} | {len(bucket.requests)} | {share:.2f} |", flush=True)
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
