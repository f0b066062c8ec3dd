"""Recognises tables of embeddings, and presents each as objects that export Arrow data."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, cast

from . import _native, _options
from ._types import Vectors

# Rows in a batch that is asked of a library: 6 MiB at 1,536 dimensions, which is small beside any cap.
BATCH_ROWS = 1024


class Table(NamedTuple):
    pieces: Iterable[Any]
    # Whether the pieces are views of memory that is held anyway. Others are made as they are read.
    in_memory: bool


def _is(value: object, module: str, *names: str) -> bool:
    """Whether `value` is of one of these classes. A module that is not yet imported has made no value."""
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in names)


def _exports_arrow(value: object) -> bool:
    return hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")


def _arrow_type(column: Any) -> Any:
    """The one type that every part of a pandas column converts to, or None."""
    import pyarrow as pa

    try:
        if column.dtype != object:
            return pa.array(column.iloc[:BATCH_ROWS], from_pandas=True).type
        found = pa.infer_type(column.to_numpy(), from_pandas=True)
        # Inference passes some mixtures that conversion refuses. Vectors are not worth converting twice.
        if not (pa.types.is_list(found) and pa.types.is_floating(found.value_type)):
            for start in range(0, len(column), BATCH_ROWS):
                pa.array(column.iloc[start : start + BATCH_ROWS], found, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return None
    return found


def _frame_batches(frame: Any) -> Iterator[Any]:
    """pandas would export a copy of the whole frame, and fail if any column has no Arrow type."""
    import pyarrow as pa

    columns = {str(name): frame.index.get_level_values(name).to_series() for name in frame.index.names if name}
    columns |= {str(name): column for name, column in frame.items()}
    types = {name: _arrow_type(column) for name, column in columns.items()}
    # A type that nothing reads, so that such a column is listed, and refused only if it is asked for.
    unread = pa.map_(pa.string(), pa.null())
    metadata = {key: value for key, value in frame.attrs.items() if isinstance(key, str) and isinstance(value, str)}

    def part(name: str, rows: slice) -> Any:
        values = columns[name].iloc[rows]
        if types[name] is None:
            return pa.nulls(len(values), unread)
        if values.dtype == "category":
            return pa.array(values.astype(object), types[name].value_type, from_pandas=True)
        return pa.array(values, types[name] if values.dtype == object else None, from_pandas=True)

    for start in range(0, len(frame) or 1, BATCH_ROWS):
        yield pa.table({name: part(name, slice(start, start + BATCH_ROWS)) for name in columns}, metadata=metadata)


def _hugging_face(dataset: Any) -> Table:
    if _is(dataset, "datasets", "Dataset"):
        if dataset.format["type"] == "custom":
            raise ValueError("the dataset has a transform, which is not stored; apply it with map() instead")
        # Shuffling, filtering and selecting leave the table as it was, and keep a list of its rows.
        if dataset._indices is None:
            return Table([dataset.data.table], True)
    return Table(dataset.with_format("arrow").iter(BATCH_ROWS), False)


def table_of(vectors: Vectors, dataset: str | None) -> Table | None:
    """`vectors` as a table. It is None for anything else, and for a table of plain numbers, which is a matrix."""
    if _is(vectors, "pandas", "DataFrame", "Series"):
        frame = vectors.to_frame() if vectors.ndim == 1 else vectors
        is_matrix = dataset is None and all(dtype.kind in "biuf" for dtype in frame.dtypes)
        return None if is_matrix else Table(_frame_batches(frame), False)
    if _is(vectors, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise TypeError(f"the dataset has the splits {', '.join(map(str, vectors))}; give one, as in dataset['train']")
    if _is(vectors, "datasets", "Column") and _is(vectors.source, "datasets", "Dataset"):
        return _hugging_face(vectors.source.select_columns(vectors.column_name))
    if _is(vectors, "datasets", "Dataset", "IterableDataset"):
        return _hugging_face(vectors)
    if _is(vectors, "duckdb", "DuckDBPyRelation") and hasattr(vectors, "to_arrow_reader"):
        return Table([vectors.to_arrow_reader(BATCH_ROWS)], False)
    if _is(vectors, "polars", "LazyFrame"):
        return Table(vectors.collect_batches(chunk_size=BATCH_ROWS), False)
    if _is(vectors, "pyarrow.dataset", "Dataset"):
        # Lance's datasets are of this class too. Both would otherwise read far ahead.
        return Table(
            [vectors.scanner(batch_size=BATCH_ROWS, batch_readahead=2, fragment_readahead=1).to_reader()], False
        )
    if _is(vectors, "pyarrow.dataset", "Scanner"):
        return Table([vectors.to_reader()], False)
    if not _exports_arrow(vectors):
        return None
    if hasattr(vectors, "__array__"):
        return Table([vectors], True) if dataset is not None or _native.holds_lists(vectors) else None
    return Table([vectors], hasattr(vectors, "__arrow_c_array__"))


def joined(tables: Iterable[Vectors], dataset: str | None) -> Iterator[Any]:
    """The pieces of tables that come one after another."""
    for value in tables:
        table = table_of(value, dataset)
        if table is None:
            raise TypeError(f"every batch must be a table, as the first is, not {type(value).__name__}")
        yield from table.pieces


def _saved_shards(dataset: Any) -> list[str] | None:
    """The files of a Hugging Face dataset, if they hold just what it does. Its mapping of them would fill memory."""
    blocks = getattr(dataset.data, "blocks", [[dataset.data]])
    # A table that is mapped from a file keeps a list of what was done to it since.
    is_as_saved = all(
        len(row) == 1
        and hasattr(row[0], "path")
        and all(step[0] == "replace_schema_metadata" for step in row[0].replays)
        for row in blocks
    )
    paths = [row[0].path for row in blocks] if is_as_saved else []
    is_whole = dataset._indices is None and dataset.format["type"] != "custom"
    return paths if paths and is_whole and len(set(paths)) == len(paths) and all(map(os.path.isfile, paths)) else None


def job_to_open(vectors: Vectors, resources: Mapping[str, Any]) -> _native.JobOptions:
    """The job that opens their files. An open index is reached as it was opened, since its URL may name another
    index in the caller's store."""
    if isinstance(vectors, _native.Reader):
        resources = {**resources, "storage_options": cast(Any, vectors)._remote.get("storage_options")}
    return _options.job(resources)


def refuse_other_store(vectors: Vectors, resources: Mapping[str, Any]) -> None:
    """A write reaches every URL with one set of options, so those of an open index in a bucket must be the same."""
    if not isinstance(vectors, _native.Reader):
        return
    index = cast(Any, vectors)
    differ = (index._remote.get("storage_options") or None) != (resources.get("storage_options") or None)
    if differ and (index.url or "").lower().startswith("s3://"):
        raise ValueError(
            f"{index.url} was opened with other storage_options than this call has, so its URL may name another index; "
            "pass the same ones, or copy it to a folder first with its copy()"
        )


def files_of(vectors: Vectors, ids: str | None = None) -> tuple[Vectors, str | None]:
    """The paths of an index or of a saved dataset, or else `vectors`, and how to ask those for the column `ids`."""
    if isinstance(vectors, _native.Reader):
        return cast(Any, vectors)._source, ids
    shards = _saved_shards(vectors) if _is(vectors, "datasets", "Dataset") else None
    if shards is None:
        return vectors, ids
    # In a file, text ids that all look like numbers would be numbers.
    is_text = "string" in getattr(vectors.features.get(ids), "dtype", "")
    return shards, f"{ids}:text" if is_text else ids
