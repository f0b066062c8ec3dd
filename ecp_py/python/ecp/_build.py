"""Makes indexes, and opens them."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping
from typing import Unpack

from . import _native, _options
from ._attributes import declared
from ._index import Index
from ._input import gather
from ._types import (
    BuildOptions,
    CreateOptions,
    IndexOptions,
    InputOptions,
    Path,
    RemoteOptions,
    Resources,
    Size,
    Vectors,
)
from ._writer import refuse_own_lock


def build(vectors: Vectors, path: Path, **options: Unpack[BuildOptions]) -> Index:
    """Builds an index in the folder `path`, and opens it.

    `vectors` is an array or a tensor; a table, as of pandas, Arrow, polars, DuckDB, Lance or `datasets`; a file, folder
    or glob, or a list of them; another index; or an iterable of batches, each an array, `(array, ids)`,
    `(array, ids, attrs)`, a dict of columns or a table.

    Input options:
        dataset: the array or column to read from the files or the table. The default is the only matrix.
        ids: integers or text, one for each row; or the name of a column. The default is the ids of
            `ids_file` or of an index, or else row numbers, which False also asks for.
        attrs: a dict or a table of columns to filter by; or the names of columns, each as "NAME" or
            "NAME:TYPE", with "*" for all the others.
        ids_file: the files whose columns `ids` and `attrs` name, if they are not those of the vectors.
        skip_invalid: leave out rows that hold NaN or an infinity, instead of failing.
        on_duplicate: for a repeated id, "error" (the default), or keep the "first" or the "last" row.

    Index options:
        metric: "l2", "ip", "cosine", or "hamming" for packed bits or booleans. The default is the one that the file
            names, or else "l2".
        store: "f32", "f16" or "bf16"; or "q8", "q6" or "q4", which round rows to that many bits a value. The default
            is the rows' own type.
        in_place: store no rows, and read them from the files, which must be uncompressed and stay as they are.
        leaf_size, leaves, levels, leaders, centroids, seed: the shape of the tree, as for `ecp build`.
        meta: a dict of text to store. With a "model", files that name another are refused as rows and as queries.
        force: replace an index that is already at `path`.

    Resources, none of which changes the result:
        threads: the default is one for each core.
        memory: the most that the build adds to the process, such as "1GiB". The default is half of what is available.
        temp_dir: where to spill. The default is beside the index.
        progress: True, False, or a function of `(stage, done, total)`. The default, "auto", shows a bar in a terminal
            or a notebook.
        timeout: the seconds to wait for another writer of the index. The default is to raise `LockedError` at once.
        storage_options: how to reach `s3://` and `https://` URLs. The default is the AWS variables and profile.
        cache, cache_size: as for `open`.
    """
    columns, shape, resources = _options.split(options, InputOptions, IndexOptions, Resources)
    job = _options.job(resources)
    builder = _native.Builder(job, **shape)
    builder.check(job, path)  # Batches may take hours to make.
    if shape.get("in_place") and _native.paths_of(vectors) is None:
        raise ValueError("in_place=True needs rows that are in a file; save them as npy or HDF5, and give its path")
    refuse_own_lock(path)
    builder.write(job, gather(vectors, path, resources, columns), path)
    index = Index(path, **_options.remote(options))
    if index.store != index.dtype:
        summary = (
            "the %(store)s rows have a recall ceiling of %(recall_ceiling)s; the default target is %(default_recall)s"
        )
        logging.getLogger("ecp").info(summary, index.info())
    return index


def create(
    path: Path, dim: int, *, attrs: Mapping[str, str] | Iterable[str] | None = None, **options: Unpack[CreateOptions]
) -> Index:
    """Makes an index with no rows, to `add` to. It takes the index options and resources of `build`, and stores f32.

    `attrs` gives the type of each attribute to start with, as in `{"tenant": "text", "tags": "text[]"}`. An add may
    still bring others, or leave some out.
    """
    shape, resources = _options.split(options, IndexOptions, Resources)
    refuse_own_lock(path)
    job = _options.job(resources)
    _native.Builder(job, **shape).create(job, path, dim, declared(attrs))
    return Index(path, **_options.remote(options))


def open(path: Path, *, memory: Size | None = None, **remote: Unpack[RemoteOptions]) -> Index:
    """Opens the newest commit of an index. It is mapped, or with a `memory` cap read through a cache of that size.

    `path` may be an `s3://` or an `https://` URL. `storage_options` then says how every call reaches it, and
    `cache` names a folder that keeps what is fetched, within `cache_size`, by default 10 GiB.
    """
    return Index(path, memory=memory, **remote)
