"""Compares an in-place index with an ordinary one: size, build time and warm search, for several layouts of the source.

Usage: python benches/in_place.py SET.h5 [--rows N] [--folder FOLDER]. The folder gets about three times the rows' size.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import h5py
import numpy as np
from common import Set, best_of, load, run_ecp, show

import ecp

ROUNDS = 5
CHUNK_ROWS = 256


def one_by_one(index: ecp.Index, queries: np.ndarray) -> None:
    for query in queries:
        index.search(query)


def measure(data: Set, rows: np.ndarray, chunks: tuple[int, int] | bool | None, folder: Path) -> None:
    source, paths = folder / "rows.h5", [folder / "in_place.ecp", folder / "ordinary.ecp"]
    with h5py.File(source, "w") as file:
        chunks = file.create_dataset("rows", data=rows, chunks=chunks).chunks
    build = partial(run_ecp, "build", "--input", source, "--metric", data.metric, "--force", "--output")
    builds = best_of(2, partial(build, paths[0], "--in-place"), partial(build, paths[1]))
    indexes, queries = [ecp.open(path) for path in paths], data.queries
    for path in [source, *paths]:
        load(path)
    single = best_of(ROUNDS, *(partial(one_by_one, index, queries) for index in indexes))
    batch = best_of(ROUNDS, *(partial(index.search, queries, threads=1) for index in indexes))
    hits = [index.search(queries) for index in indexes]
    if not (np.array_equal(hits[0].ids, hits[1].ids) and np.array_equal(hits[0].distances, hits[1].distances)):
        raise RuntimeError("the two indexes answer differently")
    for place, name in enumerate(["in place", "ordinary"]):
        show(
            set=data.path.stem,
            chunks=chunks,
            index=name,
            share_of_f32=indexes[place].info()["bytes"] / (4 * rows.size),
            build_seconds=builds[place],
            single_qps=len(queries) / single[place],
            batch_qps=len(queries) / batch[place],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", type=Path)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--folder", type=Path)
    args = parser.parse_args()
    with h5py.File(args.set) as file:
        rows = file["train"][: args.rows]
    for chunks in (None, (CHUNK_ROWS, rows.shape[1]), True):
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            measure(Set(args.set), rows, chunks, Path(folder))


if __name__ == "__main__":
    main()
