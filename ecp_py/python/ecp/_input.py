"""Works out what kind of input was given: files, a table, one array, or batches."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

from . import _native, _options
from ._options import job
from ._progress import reporter
from ._tables import Table, files_of, joined, refuse_other_store, table_of
from ._types import InputOptions, Path, Resources, Values, Vectors

# Values in a batch that is cut from a lazy array: 8 MiB of float32, which is small beside any cap.
SLICE_VALUES = 1 << 21


def _slices(array: Any) -> Iterator[Vectors]:
    if not all(isinstance(axis, Integral) for axis in array.shape):
        raise ValueError("the Dask array's shape is not known; call its compute_chunk_sizes() first")
    step = max(1, SLICE_VALUES // max(1, array.shape[1]))
    pieces = (array[start : start + step] for start in range(0, array.shape[0], step))
    # Converting a Dask array would drop its mask.
    return (piece.compute() if hasattr(piece, "compute") else piece for piece in pieces)


def _is_column_of_rows(vectors: Vectors) -> bool:
    """Whether it has one axis and holds objects, as a pandas column of embeddings does."""
    return getattr(getattr(vectors, "dtype", None), "name", "") == "object" and getattr(vectors, "ndim", 0) == 1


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


def _rows_again(value: Any) -> Any:
    """Undoes what torch's default collation does to rows that are lists: it makes a tensor of each dimension."""
    if isinstance(value, Mapping):
        return {key: _rows_again(item) for key, item in value.items()}
    if not isinstance(value, list) or not value:
        return value
    if all(getattr(item, "ndim", 0) == 1 for item in value):
        return sys.modules["torch"].stack(value, dim=1)
    return tuple(map(_rows_again, value)) if isinstance(value[0], list) else value


def _lends_memory(vectors: Vectors) -> bool:
    try:
        memoryview(vectors).release()
    except (TypeError, ValueError, BufferError):
        return hasattr(vectors, "__dlpack__") or hasattr(vectors, "__array_interface__")
    return True


def batches_of(vectors: Vectors) -> Iterable[Any] | None:
    """The batches in which to read `vectors`, or None if it can be read where it lies."""
    if getattr(getattr(vectors, "collate_fn", None), "__name__", "") == "default_collate":
        return map(_rows_again, vectors)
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
        is_batch = getattr(first, "ndim", 0) == 2 or isinstance(first, Mapping) or table_of(first, None)
        return vectors if is_batch else None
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
    return ValueError(f"{name!r} would name a column, but no file or table was given; pass a list of values instead")


def _spool_folder(index: Path) -> str:
    """The nearest folder that exists above the index, which is where the index itself will need room."""
    folder = os.getcwd() if _options.is_url(index) else os.path.dirname(os.path.abspath(index))
    return folder if os.path.exists(folder) else _spool_folder(folder)


def _fill(rows: _native.OwnedInput, batches: Iterable[Any], resources: Resources) -> None:
    report, count = reporter(resources.get("progress", "auto")), 0
    for batch in batches:
        if isinstance(batch, Mapping):
            raise TypeError(f"a batch is a dict of {', '.join(map(repr, batch))}; name its vectors with dataset=")
        if isinstance(batch, str | os.PathLike):
            raise TypeError(
                f"a batch must be vectors, not {type(batch).__name__}; embed text with your model, "
                "and give files as a list, as in sorted(paths)"
            )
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


def _by_keys(batches: Iterable[Mapping[str, Any]], dataset: str, ids: str | None, attrs: list[str]) -> Iterator[Any]:
    """Batches that are dicts of columns, as a DataLoader makes of dicts of values."""
    for batch in batches:
        names = [name for name in attrs if name != "*"]
        names += [name for name in batch if "*" in attrs and name not in (dataset, ids, *names)]
        for name in (dataset, ids, *names):
            if name is not None and name not in batch:
                raise ValueError(f"a batch has no key {name!r}; it has {', '.join(map(repr, batch))}")
        yield batch[dataset], None if ids is None else batch[ids], {name: batch[name] for name in names}


def _peek(batches: Iterable[Any]) -> tuple[Any, Iterable[Any]]:
    """The first batch, and all of them."""
    rest = iter(batches)
    first = list(itertools.islice(rest, 1))
    return first[0] if first else None, itertools.chain(first, rest)


def gather(
    vectors: Vectors, index: Path, resources: Resources, options: InputOptions, dim: int | None = None
) -> _native.OwnedInput:
    """The rows to store in `index`, which has `dim` dimensions if it exists.

    Batches of arrays are read last, so that a mistake in an option costs none of them.
    """
    dataset, ids, ids_file = options.get("dataset"), options.get("ids"), options.get("ids_file")
    ids_name = ids if isinstance(ids, str) else None
    refuse_other_store(vectors, resources)
    vectors, ids_in_files = files_of(vectors, ids_name)
    ids_name = ids_in_files if ids_file is None else ids_name
    columns, names = _columns(options.get("attrs"))
    cache = resources.get("cache") if _options.is_url(index) else None
    folder = resources.get("temp_dir") or _spool_folder(os.path.join(cache, "spool") if cache else index)
    table = None if _is_column_of_rows(vectors) else table_of(vectors, dataset)
    batches = None if table else batches_of(vectors)
    if batches is not None and (dataset is not None or (ids_file is None and (ids_name or names))):
        first, batches = _peek(batches)
        if table_of(first, dataset):
            table, batches = Table(joined(batches, dataset), False), None
        elif isinstance(first, Mapping) and dataset is not None and ids_file is not None:
            batches = _by_keys(batches, dataset, None, [])
        elif isinstance(first, Mapping) and dataset is not None:
            batches, ids, ids_name, names = (
                _by_keys(batches, dataset, ids_name, names),
                None if ids_name else ids,
                None,
                [],
            )
        elif dataset is not None:
            batches = None
    if table:
        rows = _native.OwnedInput.table(table.pieces, dataset, None if table.in_memory else folder)
    elif _native.paths_of(vectors):
        rows = _native.OwnedInput.files(vectors, dataset, dim, job(resources), folder)
    elif batches is None:
        rows = _native.OwnedInput.whole(vectors, dataset)
    else:
        rows = _native.OwnedInput.spooled(folder)
    rows.set_rules(ids is False, options.get("skip_invalid", False), options.get("on_duplicate"))

    # No paths stand for the table itself.
    files = [] if table and ids_file is None else _native.paths_of(vectors if ids_file is None else ids_file)
    for attribute, values in columns:
        if not isinstance(values, str):
            rows.set_values(attribute, values)
        elif files is not None:
            rows.set_column(job(resources), attribute, files, values)
        else:
            raise _no_file(values)
    if ids_name is None and ids is not None and ids is not False:
        rows.set_values(None, _in_row_order(ids, "ids"))
    if files is not None:
        rows.set_names(job(resources), files, ids_name, names, ids_file is not None)
    elif ids_name is not None or names:
        raise _no_file(ids_name or "".join(names[:1]))
    if batches is not None:
        _fill(rows, batches, resources)
    return rows
