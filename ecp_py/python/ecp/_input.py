"""Works out what kind of input was given: files, one array, or batches."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

from . import _native
from ._progress import reporter
from ._types import InputOptions, Path, Resources, Values, Vectors

# Values in a batch that is cut from a lazy array: 8 MiB of float32, which is small beside any cap.
SLICE_VALUES = 1 << 21


def _is_arrow_lists(vectors: Vectors) -> bool:
    return hasattr(getattr(vectors, "type", None), "value_type") and hasattr(vectors, "null_count")


def _arrow_batches(column: Any) -> Iterator[Vectors]:
    for chunk in filter(len, getattr(column, "chunks", [column])):
        if len(getattr(chunk.type, "shape", [0])) != 1:
            raise ValueError(f"the Arrow column holds tensors of shape {chunk.type.shape}; flatten each to a vector")
        lists = getattr(chunk, "storage", chunk)
        if lists.null_count or len(lists.value_lengths().unique()) > 1:
            raise ValueError("the Arrow column holds lists that are null or differ in length; drop those rows first")
        yield lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lists), -1)


def _slices(array: Any) -> Iterator[Vectors]:
    if not all(isinstance(axis, Integral) for axis in array.shape):
        raise ValueError("the Dask array's shape is not known; call its compute_chunk_sizes() first")
    step = max(1, SLICE_VALUES // max(1, array.shape[1]))
    pieces = (array[start : start + step] for start in range(0, array.shape[0], step))
    # Converting a Dask array would drop its mask.
    return (piece.compute() if hasattr(piece, "compute") else piece for piece in pieces)


def _is_column_of_rows(vectors: Vectors) -> bool:
    """Whether it has one axis and holds objects, as a pandas column of embeddings does."""
    return getattr(getattr(vectors, "dtype", None), "kind", "") == "O" and getattr(vectors, "ndim", 0) == 1


def _stacked_rows(column: Any) -> Iterator[Vectors]:
    import numpy as np

    rows = np.asarray(column)
    shape = np.shape(rows[0]) if len(rows) else ()
    step = max(1, SLICE_VALUES // max(1, *shape, 1))
    for start in range(0, len(rows), step):
        batch = list(rows[start : start + step])
        for number, row in enumerate(batch, start):
            if len(shape) != 1 or np.shape(row) != shape or np.ma.is_masked(row):
                raise ValueError(f"row {number} is missing, masked, or not a vector as long as the first; drop it")
        yield np.stack(batch) if all(isinstance(row, np.ndarray) for row in batch) else batch


def _lends_memory(vectors: Vectors) -> bool:
    try:
        memoryview(vectors).release()
    except (TypeError, ValueError):
        return hasattr(vectors, "__dlpack__")
    return True


def batches_of(vectors: Vectors) -> Iterable[Any] | None:
    """The batches in which to read `vectors`, or None if it can be read where it lies."""
    if _is_arrow_lists(vectors):
        return _arrow_batches(vectors)
    if _is_column_of_rows(vectors):
        return _stacked_rows(vectors)
    if _native.paths_of(vectors) or _lends_memory(vectors):
        return None
    if hasattr(vectors, "__array__"):
        # An h5py, zarr or Dask array would be loaded whole if it were converted.
        return _slices(vectors) if hasattr(vectors, "chunks") and len(vectors.shape) == 2 else None
    if isinstance(vectors, list | tuple):
        first = vectors[0] if vectors else None
        first = first[0] if isinstance(first, list | tuple) and first else first
        return vectors if getattr(first, "ndim", 0) == 2 else None
    return vectors if isinstance(vectors, Iterable) and not isinstance(vectors, Mapping | set | frozenset) else None


def _in_row_order(values: Values, what: str) -> Values:
    if isinstance(values, set | frozenset):
        raise TypeError(f"{what} must follow the order of the rows, and a set has no order; give a list")
    if isinstance(values, Mapping) and what != "ids":
        raise TypeError(f"{what} must follow the order of the rows, and a dict would give its keys; give a list")
    return values


def _columns(attrs: Values) -> tuple[list[tuple[str, Values]], list[str]]:
    """The attributes that come with their values, or else the names of those to take from files."""
    if attrs is None:
        return [], []
    if hasattr(attrs, "column_names"):
        return [(name, attrs[name]) for name in attrs.column_names], []
    if hasattr(attrs, "items"):
        return [(name, _in_row_order(values, f"the values of {name!r}")) for name, values in attrs.items()], []
    if hasattr(attrs, "columns"):
        return [(name, attrs[name]) for name in attrs.columns], []
    names = [attrs] if isinstance(attrs, str) else list(attrs)
    if not all(isinstance(name, str) for name in names):
        raise TypeError('attrs must map names to columns, as in {"year": [2024, 2025]}, or list columns of the files')
    return [], names


def _no_file(name: str) -> ValueError:
    return ValueError(f"{name!r} would name a column, but no file was given; pass a list of values instead")


def _spool_folder(index: Path) -> str:
    """The nearest folder that exists above the index, which is where the index itself will need room."""
    folder = os.path.dirname(os.path.abspath(index))
    return folder if os.path.exists(folder) else _spool_folder(folder)


def _fill(rows: _native.OwnedInput, batches: Iterable[Any], resources: Resources) -> None:
    report, count = reporter(resources.get("progress", "auto")), 0
    for batch in batches:
        paired = isinstance(batch, tuple) and len(batch) > 0 and hasattr(batch[0], "__len__")
        # A torch DataLoader yields lists, where a list of rows would start with a vector.
        paired |= isinstance(batch, list) and len(batch) > 0 and getattr(batch[0], "ndim", 0) == 2
        if paired and len(batch) > 3:
            raise ValueError("a batch is vectors, (vectors, ids) or (vectors, ids, attrs), but this tuple is longer")
        vectors, ids, attrs = (*batch, None, None)[:3] if paired else (batch, None, None)
        columns, names = _columns(attrs)
        if names:
            raise _no_file(names[0])
        count = rows.push(vectors, _in_row_order(ids, "ids"), columns)
        if report:
            report("read", count, None)
    if report:
        report("read", count, count)
    rows.finish()


def gather(vectors: Vectors, index: Path, resources: Resources, options: InputOptions) -> _native.OwnedInput:
    """The rows to store in `index`. Batches are read last, so that a mistake in an option costs none of them."""
    dataset, ids, ids_file = options.get("dataset"), options.get("ids"), options.get("ids_file")
    batches = batches_of(vectors) if dataset is None else None
    if batches is None:
        rows = _native.OwnedInput.whole(vectors, dataset)
    else:
        rows = _native.OwnedInput.spooled(resources.get("temp_dir") or _spool_folder(index))
    rows.set_rules(ids is False, options.get("skip_invalid", False), options.get("on_duplicate"))

    files = _native.paths_of(vectors if ids_file is None else ids_file)
    columns, names = _columns(options.get("attrs"))
    for attribute, values in columns:
        if not isinstance(values, str):
            rows.set_values(attribute, values)
        elif files:
            rows.set_column(attribute, files, values)
        else:
            raise _no_file(values)
    ids_name = ids if isinstance(ids, str) else None
    if ids_name is None and ids is not None and ids is not False:
        rows.set_values(None, _in_row_order(ids, "ids"))
    if files:
        rows.set_names(files, ids_name, names, ids_file is not None)
    elif ids_name is not None or names:
        raise _no_file(ids_name or "".join(names[:1]))
    if batches is not None:
        _fill(rows, batches, resources)
    return rows
