#!/usr/bin/env python3
"""Compares ways to make an index small, and indexes of bits. It prints a JSON line for each set and system.

    benches/stores.py gloss.h5 fashion.h5 --systems f32 q8 q6 q4 faiss-sq8
    benches/stores.py gloss.h5 --systems hamming faiss-binary

`size` is the index over the rows as f32, and recall@10 is against the original rows, or their signs. `recall` and `qps`
are at the system's default target, or for a peer at the first effort that gives 0.95 or gains no more. `qps_at` is the
speed at equal recall, and 0 where that is out of reach. Builds use every core. Searches use one, a query a call.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from common import Set, as_f32, best_of, files_of, load, qps_at, show, timed

import ecp

K = 10
TARGETS = (0.9, 0.95)
ROWS_PER_CLUSTER = 256
# A peer's effort stops growing once a step gains less recall than this.
LEAST_GAIN = 0.003

Search = Callable[[np.ndarray, int], np.ndarray]  # (one query, effort) -> ids


class Signs(Set):
    """The signs of a set, packed."""

    metric = "hamming"

    @cached_property
    def rows(self) -> np.ndarray:
        return np.packbits(self.read("train") > 0, axis=1)

    @cached_property
    def queries(self) -> np.ndarray:
        return np.packbits(self.read("test") > 0, axis=1)

    @cached_property
    def limits(self) -> np.ndarray:
        import faiss

        return faiss.knn_hamming(self.queries, self.rows, K)[0]

    def distances(self, ids: np.ndarray) -> np.ndarray:
        return np.unpackbits(self.rows[ids] ^ self.queries[:, None], axis=2).sum(axis=2)


def build_ecp(data: Set, out: Path, **options: object) -> Search:
    rows = {"vectors": data.rows} if data.metric == "hamming" else {"vectors": data.path, "dataset": "train"}
    index = ecp.build(**rows, path=out / "index", metric=data.metric, progress=False, **options)
    return lambda query, effort: index.search(query, K, effort=effort or None).ids


def build_faiss(data: Set, out: Path, codes: str) -> Search:
    import faiss

    lists, dim = len(data.rows) // ROWS_PER_CLUSTER, data.rows.shape[1]
    if data.metric == "hamming":
        rows, index, write = data.rows, faiss.index_binary_factory(8 * dim, f"BIVF{lists}"), faiss.write_index_binary
    else:
        kind = faiss.METRIC_L2 if data.metric == "l2" else faiss.METRIC_INNER_PRODUCT
        rows, write = as_f32(data.rows, data.metric), faiss.write_index
        index = faiss.index_factory(dim, f"IVF{lists},{codes.format(dim=dim)}", kind)
    index.cp.max_points_per_centroid = 64  # a quarter of the default, which only slows the build
    index.train(rows)
    index.add(rows)
    write(index, str(out / "index"))

    def search(query: np.ndarray, effort: int) -> np.ndarray:
        index.nprobe = effort
        return index.search(query[None], K)[1][0]

    return search


def build_lance(data: Set, out: Path) -> Search:
    """IVF_PQ with LanceDB's defaults. Its size is that of the index alone, which is all that these searches read."""
    import lance
    import pyarrow as pa

    rows, dim = as_f32(data.rows, data.metric), data.rows.shape[1]
    table = lance.write_dataset(pa.table({"v": pa.FixedSizeListArray.from_arrays(rows.ravel(), dim)}), out / "data")
    table.create_index("v", "IVF_PQ", metric=data.metric.replace("ip", "dot"), num_sub_vectors=dim // 16)
    (out / "index").symlink_to(out / "data/_indices")

    def search(query: np.ndarray, effort: int) -> np.ndarray:  # Lance has no one-thread mode: it uses every core
        nearest = {"column": "v", "q": query, "k": K, "nprobes": effort}
        return table.to_table(columns=["_distance"], with_row_id=True, nearest=nearest)["_rowid"].to_numpy()

    return search


OURS = {store: partial(build_ecp, store=store) for store in ("f32", "q8", "q6", "q4")}
OURS |= {"in-place": partial(build_ecp, in_place=True), "hamming": build_ecp}
PEERS = {
    "faiss-sq8": partial(build_faiss, codes="SQ8"),
    "faiss-sq4": partial(build_faiss, codes="SQ4"),
    # Four bits a value, as q4 has, in the fast-scan layout.
    "faiss-pq": partial(build_faiss, codes="PQ{dim}x4fs"),
    "faiss-binary": partial(build_faiss, codes=""),
    "lance": build_lance,
}


def point(data: Set, search: Search, effort: int, rounds: int) -> tuple[float, float]:
    """Recall, and queries a second."""
    found = np.full((len(data.queries), K), -1)

    def run() -> None:
        for row, query in zip(found, data.queries, strict=True):
            ids = search(query, effort)
            row[: len(ids)] = ids

    seconds = timed(run)
    if seconds < 0.5:
        seconds = min(seconds, *best_of(rounds, run))
    return data.recall(found), len(found) / seconds


def measure(data: Set, system: str, folder: Path | None, rounds: int) -> None:
    import faiss

    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        made, out, cores = [], Path(scratch), faiss.omp_get_max_threads()
        build_s = timed(lambda: made.append((OURS | PEERS)[system](data, out)))
        faiss.omp_set_num_threads(1)
        curve, effort = [], 4
        while len(curve) < 2 or (curve[-1][0] < max(TARGETS) and curve[-1][0] - curve[-2][0] >= LEAST_GAIN):
            curve.append(point(data, made[0], effort, rounds))
            effort = effort * 3 // 2
        recall, qps = point(data, made[0], 0, rounds) if system in OURS else curve[-1]
        faiss.omp_set_num_threads(cores)
        values = data.rows.size * (8 if data.metric == "hamming" else 1)
        size = sum(file.stat().st_size for file in files_of((out / "index").resolve())) / (4 * values)
        ceiling = ecp.open(out / "index").info()["recall_ceiling"] if system in OURS else None
        speeds = {target: qps_at(curve, target) for target in TARGETS}
        figures = {"size": size, "build_s": build_s, "ceiling": ceiling, "recall": recall, "qps": qps, "qps_at": speeds}
        show(set=data.path.stem, system=system, **figures)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path, help="files that datasets.py made")
    parser.add_argument("--systems", nargs="+", choices=[*OURS, *PEERS], default=["f32", "q8", "q6", "q4"])
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2, help="further passes, where one is quick")
    parser.add_argument("--folder", type=Path, help="where to build")
    args = parser.parse_args()
    for path in args.sets:
        load(path)
        floats, signs = Set(path), Signs(path)
        floats.neighbours = floats.neighbours[: args.queries, :K]
        for system in args.systems:
            data = signs if system in ("hamming", "faiss-binary") else floats
            data.queries = data.queries[: args.queries]
            data.recall(np.zeros((len(data.queries), K)))  # The rows and the truth are loaded before anything is timed.
            measure(data, system, args.folder, args.rounds)


if __name__ == "__main__":
    main()
