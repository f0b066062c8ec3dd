"""Works out what kind of input was given: files, one array, or batches."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._progress import reporter

if TYPE_CHECKING:
    from ._types import Path, Paths, Values, Vectors

SLICE_VALUES = 1 << 21


def _is_arrow_lists(vectors: Vectors) -> bool:
    return hasattr(getattr(vectors, "type", None), "value_type") and hasattr(vectors, "null_count")


def _arrow_batches(column: Any) -> Iterator[Vectors]:
    for chunk in filter(len, getattr(column, "chunks", [column])):
        if chunk.null_count or len(chunk.value_lengths().unique()) > 1:
            raise ValueError("the Arrow column holds lists that are null or differ in length; drop those rows first")
        yield chunk.flatten().to_numpy(zero_copy_only=False).reshape(len(chunk), -1)


def _slices(array: Any) -> Iterator[Vectors]:
    step = max(1, SLICE_VALUES // max(1, array.shape[1]))
    return (array[start : start + step] for start in range(0, array.shape[0], step))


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
    if _native.paths_of(vectors) or _lends_memory(vectors):
        return None
    if hasattr(vectors, "__array__"):
        # An h5py, zarr or Dask array would be loaded whole if it were converted.
        return _slices(vectors) if hasattr(vectors, "chunks") and len(vectors.shape) == 2 else None
    if isinstance(vectors, list | tuple):
        first = vectors[0] if vectors else None
        first = first[0] if isinstance(first, tuple) and first else first
        return vectors if getattr(first, "ndim", 0) == 2 else None
    return vectors if isinstance(vectors, Iterable) and not isinstance(vectors, Mapping) else None


def _columns(attrs: Values) -> list[tuple[str, Values]]:
    if attrs is None:
        return []
    if hasattr(attrs, "column_names"):
        return [(name, attrs[name]) for name in attrs.column_names]
    if hasattr(attrs, "items"):
        return list(attrs.items())
    names = [attrs] if isinstance(attrs, str) else list(attrs)
    if not all(isinstance(name, str) for name in names):
        raise TypeError('attrs must map names to columns, as in {"year": [2024, 2025]}, or list columns of the files')
    return [(name, name) for name in names]


def _spool_folder(index: Path) -> str:
    """The nearest folder that exists above the index, which is where the index itself will need room."""
    folder = os.path.dirname(os.path.abspath(index))
    return folder if os.path.exists(folder) else _spool_folder(folder)


def _fill(rows: _native.Input, batches: Iterable[Any], resources: Mapping[str, Any]) -> None:
    report, count = reporter(resources.get("progress", "auto")), 0
    for batch in batches:
        paired = isinstance(batch, tuple) and len(batch) > 0 and hasattr(batch[0], "__len__")
        if paired and len(batch) > 3:
            raise ValueError("a batch is vectors, (vectors, ids) or (vectors, ids, attrs), but this tuple is longer")
        vectors, ids, attrs = (*batch, None, None)[:3] if paired else (batch, None, None)
        count = rows.push(vectors, ids, _columns(attrs))
        if report:
            report("read", count, None)
    if report:
        report("read", count, count)
    rows.finish()


def gather(
    vectors: Vectors,
    index: Path,
    resources: Mapping[str, Any],
    *,
    dataset: str | None = None,
    ids: Values = None,
    attrs: Values = None,
    ids_file: Paths | None = None,
    skip_invalid: bool = False,
    on_duplicate: str | None = None,
) -> _native.Input:
    """The rows to store in `index`. Batches are read last, so that a mistake in an option costs none of them."""
    if getattr(vectors, "mask", None) is not None and hasattr(vectors, "filled") and vectors.mask.any():
        raise ValueError("the array has masked values; fill them, or drop their rows")
    batches = batches_of(vectors) if dataset is None else None
    if batches is None:
        rows = _native.Input.whole(vectors, dataset)
    else:
        rows = _native.Input.spooled(resources.get("temp_dir") or _spool_folder(index))
    rows.set_rules(skip_invalid, on_duplicate)

    files = _native.paths_of(vectors if ids_file is None else ids_file)
    if ids is None and ids_file is not None and attrs is None:
        ids = ""
    columns: list[tuple[str | None, Values]] = [*([] if ids is None else [(None, ids)]), *_columns(attrs)]
    if ids is None and ids_file is not None and files:
        # As with the command, a file of attributes need not hold ids, but a column called so is meant as them.
        try:
            rows.set_column(None, files, "id")
        except (FileNotFoundError, ValueError):
            import logging

            logging.getLogger("ecp").warning('%s has no column "id", so rows are numbered', files[0])
    for attribute, values in columns:
        if not isinstance(values, str):
            rows.set_values(attribute, values)
        elif files:
            rows.set_column(attribute, files, values)
        else:
            raise ValueError(f"{values!r} would name a column, but no file was given; pass a list of values instead")
    if batches is not None:
        _fill(rows, batches, resources)
    return rows
