"""The systems that ecp is compared with, each as a function that builds an index and returns its searches.

Peers get the rows as one f32 array, as their users pass them. Every cluster index gets one cluster for 256 rows. A peer
with a rerank depth returns a search for each of several, and is credited with its best.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from common import Search, as_f32

ROWS_PER_CLUSTER = 256
RERANK_FACTORS = (2, 4, 10, 20)

Builder = Callable[[np.ndarray, str, Path], list[Search]]  # (rows as stored, metric, folder)


def faiss_peer(fastscan: bool) -> Builder:
    def build(rows: np.ndarray, metric: str, out: Path) -> list[Search]:
        import faiss

        refine = {"uint8": "Refine(SQ8_direct)", "float16": "Refine(SQfp16)"}.get(rows.dtype.name, "RFlat")
        rows, dim = as_f32(rows, metric), rows.shape[1]
        codes = f"PQ{dim // 2}x4fs,{refine}" if fastscan else "Flat"
        kind = faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT
        index = faiss.index_factory(dim, f"IVF{len(rows) // ROWS_PER_CLUSTER},{codes}", kind)
        ivf = faiss.extract_index_ivf(index)
        ivf.cp.max_points_per_centroid = 64  # a quarter of the default, which only slows the build
        index.train(rows)
        index.add(rows)
        faiss.write_index(index, str(out / "index"))

        def search(factor: int, queries: np.ndarray, k: int, effort: int) -> np.ndarray:
            faiss.omp_set_num_threads(1)
            if fastscan:
                index.k_factor = factor
            faiss.extract_index_ivf(index).nprobe = effort
            return index.search(queries, k)[1]

        return [partial(search, factor) for factor in (RERANK_FACTORS if fastscan else [1])]

    return build


def rabitq_peer(superkmeans: bool) -> Builder:
    def build(rows: np.ndarray, metric: str, out: Path) -> list[Search]:
        from rabitqlib import IvfIndex

        rows = as_f32(rows, metric)
        clusters, dim = len(rows) // ROWS_PER_CLUSTER, rows.shape[1]
        index = IvfIndex(dim, clusters, nbits=32, metric="ip" if metric == "ip" else "l2", seed=0)
        assigned = None
        if superkmeans:
            from superkmeans import SuperKMeans

            kmeans = SuperKMeans(clusters, dim, hierarchical=True, angular=metric != "l2")
            centroids = kmeans.train(rows)
            assigned = kmeans.assign_training_points(rows, centroids)
            index.set_centroids(centroids)
        index.add(rows, cluster_ids=assigned, num_threads=0, fast_quantization=True)
        index.save(out / "index")
        return [lambda queries, k, effort: index.search(queries, k, effort, num_threads=1)[0]]

    return build


def symqg(rows: np.ndarray, metric: str, out: Path) -> list[Search]:
    from rabitqlib import SymqgIndex

    index = SymqgIndex(rows.shape[1], metric="ip" if metric == "ip" else "l2", seed=0)
    index.add(as_f32(rows, metric), num_threads=0)
    index.save(out / "index")
    return [lambda queries, k, effort: index.search(queries, k, k + effort, num_threads=1)[0]]


def scann_peer(rows: np.ndarray, metric: str, out: Path) -> list[Search]:
    import scann

    rows, clusters = as_f32(rows, metric), len(rows) // ROWS_PER_CLUSTER
    builder = scann.scann_ops_pybind.builder(rows, 10, "squared_l2" if metric == "l2" else "dot_product")
    builder = builder.tree(clusters, 10, training_sample_size=64 * clusters, spherical=metric != "l2")
    builder = builder.score_ah(2, anisotropic_quantization_threshold=float("nan") if metric == "l2" else 0.2)
    index = builder.reorder(60).build()
    index.serialize(str(out))

    def search(factor: int, queries: np.ndarray, k: int, effort: int) -> np.ndarray:
        return index.search_batched(queries, k, pre_reorder_num_neighbors=factor * k, leaves_to_search=effort)[0]

    return [partial(search, factor) for factor in RERANK_FACTORS]


def lance_peer(rows: np.ndarray, metric: str, out: Path) -> list[Search]:
    import lance
    import pyarrow as pa

    column = pa.FixedSizeListArray.from_arrays(pa.array(as_f32(rows, metric).ravel()), rows.shape[1])
    data = lance.write_dataset(pa.table({"id": np.arange(len(rows)), "v": column}), out / "data")
    name = {"l2": "l2", "ip": "dot", "cosine": "cosine"}[metric]
    data.create_index("v", "IVF_RQ", metric=name, num_partitions=len(rows) // ROWS_PER_CLUSTER, sample_rate=64)

    def search(queries: np.ndarray, k: int, effort: int) -> np.ndarray:
        found = np.full((len(queries), k), -1)
        for row, query in zip(found, queries, strict=True):  # Lance has no one-thread mode: it uses every core
            nearest = {"column": "v", "q": query, "k": k, "nprobes": effort, "refine_factor": 6}
            ids = data.to_table(columns=["id", "_distance"], nearest=nearest)["id"].to_numpy()
            row[: len(ids)] = ids
        return found

    return [search]


PEERS = {  # name: (builder, the modules it imports)
    "faiss-flat": (faiss_peer(fastscan=False), ["faiss"]),
    "faiss-fastscan": (faiss_peer(fastscan=True), ["faiss"]),
    "rabitq": (rabitq_peer(superkmeans=False), ["rabitqlib"]),
    "superkmeans-rabitq": (rabitq_peer(superkmeans=True), ["rabitqlib", "superkmeans"]),
    "scann": (scann_peer, ["scann"]),
    "lance": (lance_peer, ["lance"]),
    "symqg": (symqg, ["rabitqlib"]),
}
