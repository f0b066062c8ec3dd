"""Builds an index from the vectors that a FAISS index holds."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, Unpack

from . import _options
from ._build import build, create
from ._index import Index
from ._input import SLICE_VALUES
from ._types import CreateOptions, FaissOptions, Path


def _wrapped(faiss: Any, index: Any) -> Any:
    """The index within `index` that holds the vectors, or None if it holds them itself."""
    if isinstance(index, faiss.IndexIDMap | faiss.IndexPreTransform):
        return faiss.downcast_index(index.index)
    if isinstance(index, faiss.IndexRefine):
        return faiss.downcast_index(index.refine_index)
    if isinstance(index, faiss.IndexHNSW | faiss.IndexNSG | faiss.IndexNNDescent):
        return faiss.downcast_index(index.storage)
    return None


def _transforms(faiss: Any, index: Any) -> list[Any]:
    """What `index` does to vectors before it passes them on."""
    count = index.chain.size() if isinstance(index, faiss.IndexPreTransform) else 0
    return [faiss.downcast_VectorTransform(index.chain.at(place)) for place in range(count)]


def _layers(faiss: Any, index: Any) -> list[Any]:
    inner = _wrapped(faiss, index)
    return [index] if inner is None else [index, *_layers(faiss, inner)]


def _loss(faiss: Any, layers: list[Any]) -> str | None:
    """The class that keeps the vectors, or the order of their neighbours, from coming back as they were."""
    for step in (step for layer in layers for step in _transforms(faiss, layer)):
        is_linear = isinstance(step, faiss.LinearTransform)
        rotates = is_linear and step.is_orthonormal and step.d_in == step.d_out and not step.have_bias
        if not (rotates or (isinstance(step, faiss.NormalizationTransform) and step.norm == 2)):
            return type(step).__name__
    return None if isinstance(layers[-1], faiss.IndexFlat | faiss.IndexIVFFlat) else type(layers[-1]).__name__


def _metric(faiss: Any, layers: list[Any]) -> Any:
    metric = {faiss.METRIC_L2: "l2", faiss.METRIC_INNER_PRODUCT: "ip"}.get(layers[0].metric_type)
    if metric is None:
        raise ValueError("the FAISS index has a metric other than L2 and the inner product; choose one with metric=")
    # Between vectors of length 1, both rank as the cosine does.
    steps = (step for layer in layers for step in _transforms(faiss, layer))
    return "cosine" if any(isinstance(step, faiss.NormalizationTransform) for step in steps) else metric


def _lists(faiss: Any, index: Any, step: int) -> Iterator[tuple[Any, Any]]:
    """The rows of an IVF index, list by list. Looking them up by id would need a map to be added to it."""
    import numpy as np

    lists = index.invlists
    for number in range(index.nlist):
        size = lists.list_size(number)
        if not size:
            continue
        stored_ids, codes = lists.get_ids(number), lists.get_codes(number)
        for start in range(0, size, step):
            ids = faiss.rev_swig_ptr(stored_ids, size)[start : start + step].copy()
            if isinstance(index, faiss.IndexIVFFlat):
                stored = faiss.rev_swig_ptr(codes, size * index.code_size).view("float32").reshape(size, index.d)
                yield stored[start : start + step].copy(), ids
                continue
            rows = np.empty((len(ids), index.d), "float32")
            for offset, row in enumerate(rows, start):
                index.reconstruct_from_offset(number, offset, faiss.swig_ptr(row))
            yield rows, ids
        lists.release_ids(number, stored_ids)
        lists.release_codes(number, codes)


def _batches(faiss: Any, index: Any) -> Iterator[tuple[Any, Any]]:
    """Vectors with their ids, which are None if the vectors are numbered in order."""
    inner, step = _wrapped(faiss, index), max(1, SLICE_VALUES // index.d)
    if isinstance(index, faiss.IndexIVF):
        yield from _lists(faiss, index, step)
    elif inner is None:
        for start in range(0, index.ntotal, step):
            yield index.reconstruct_n(start, min(step, index.ntotal - start)), None
    else:
        done, is_map = 0, isinstance(index, faiss.IndexIDMap)
        id_map = faiss.rev_swig_ptr(index.id_map.data(), index.id_map.size()) if is_map else None
        for rows, ids in _batches(faiss, inner):
            if id_map is not None:
                ids = id_map[done : done + len(rows)] if ids is None else id_map[ids]
            done += len(rows)
            for transform in reversed(_transforms(faiss, index)):
                rows = transform.reverse_transform(rows)
            yield rows, ids


def _checked(faiss: Any, index: Any) -> Iterator[tuple[Any, Any]]:
    count = 0
    try:
        for rows, ids in _batches(faiss, index):
            count += len(rows)
            yield rows, ids
    except RuntimeError as error:
        raise ValueError(f"FAISS cannot give this index's vectors back ({error}); build from the originals") from error
    if count != index.ntotal:
        raise ValueError(f"the FAISS index counts {index.ntotal} vectors, but holds {count}; build from the originals")


def _read(faiss: Any, path: Path) -> Any:
    with open(path, "rb") as file:
        if file.read(2) == b"IB":
            raise ValueError(f"{path}: is a binary FAISS index, which holds bits and not vectors")
    try:
        # Mapped, the vectors are read as they are needed.
        return faiss.read_index(os.fspath(path), faiss.IO_FLAG_MMAP_IFC)
    except RuntimeError as error:
        raise ValueError(f"{path}: FAISS cannot read it ({error}); give a file of faiss.write_index") from error


def from_faiss(index: Any, path: Path, *, lossy: bool = False, **options: Unpack[FaissOptions]) -> Index:
    """Builds an index in the folder `path` from a FAISS index or its file, and opens it. It needs the `faiss` package.

    The vectors, the ids and the metric are kept. An index that holds only lossy codes, such as PQ or SQ, is refused
    unless `lossy` is set, which takes the approximate vectors that the codes stand for.

    It takes `skip_invalid`, `on_duplicate`, and the index options and resources of `build`.
    """
    _options.split(options, FaissOptions)
    try:
        import faiss
    except ImportError as error:
        raise ImportError("ecp.from_faiss needs the faiss package; run `pip install faiss-cpu`") from error

    # A downcast index does not own its memory, so this one is held to the end.
    owner = _read(faiss, index) if isinstance(index, str | os.PathLike) else index
    if not isinstance(owner, faiss.Index):
        raise TypeError(f"index must be a FAISS index of floats, or the path of one, not {type(owner).__name__}")
    layers = _layers(faiss, faiss.downcast_index(owner))
    if isinstance(layers[-1], faiss.IndexShards | faiss.IndexReplicas) or "Gpu" in type(layers[-1]).__name__:
        raise ValueError(f"{type(layers[-1]).__name__} is not read; give one index, on the CPU")
    loss = _loss(faiss, layers)
    if loss and not lossy:
        raise ValueError(
            f"the FAISS index holds only lossy codes ({loss}), so its vectors would be approximate; "
            "build from the originals, or pass lossy=True"
        )
    options["metric"] = options.get("metric") or _metric(faiss, layers)
    if not owner.ntotal:
        return create(path, owner.d, **_options.split(options, CreateOptions, FaissOptions)[0])
    return build(_checked(faiss, layers[0]), path, **options)
