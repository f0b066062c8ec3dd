"""Makes an index match its files."""

from __future__ import annotations

from typing import Any, Literal, Unpack, overload

from . import _native, _options
from ._index import Index
from ._types import ChangeOptions, IndexOptions, InputOptions, Path, Paths, SyncOptions
from ._writer import refuse_own_lock


@overload
def sync(files: Paths, path: Path, *, dry_run: Literal[False] = False, **options: Unpack[SyncOptions]) -> Index: ...
@overload
def sync(files: Paths, path: Path, *, dry_run: Literal[True], **options: Unpack[SyncOptions]) -> dict[str, Any]: ...
def sync(files: Paths, path: Path, *, dry_run: bool = False, **options: Unpack[SyncOptions]) -> Index | dict[str, Any]:
    """Makes the index in the folder `path` match `files`, in one commit, and opens it.

    It builds the index if there is none, adds new files, and replaces the rows of changed ones. `files` is a file,
    folder or glob, or a list of them. The index's `sync_summary` says what was done.

    It takes the options of `build`, with `ids` and `attrs` as names of columns, and these:
        delete: remove the rows of files that are no longer among the input.
        dry_run: change nothing, and return the summary in place of the index.
        tag: text to store with the commit.
        auto_compact: as for `Index.add`.
    """
    _options.split(options, SyncOptions)
    own = {"delete": options.pop("delete", False), "tag": options.pop("tag", None), "dry_run": dry_run}
    columns, shape, resources = _options.split(options, InputOptions, IndexOptions, ChangeOptions)
    ids, attrs = columns.get("ids"), columns.get("attrs")
    attrs = [] if attrs is None else [attrs] if isinstance(attrs, str) else attrs
    are_names = isinstance(attrs, list | tuple) and all(isinstance(name, str) for name in attrs)
    if not are_names or not (ids is None or ids is False or isinstance(ids, str)):
        raise TypeError("sync reads ids and attrs from the files, so that it sees them change; give names of columns")
    given = {
        **own,
        "dataset": columns.get("dataset") or "",
        "ids": ids or None,
        "numbered": ids is False,
        "attrs": attrs,
        "ids_file": [] if columns.get("ids_file") is None else _paths(columns["ids_file"]),
        "skip_invalid": columns.get("skip_invalid", False),
        "on_duplicate": columns.get("on_duplicate"),
        "auto_compact": resources.pop("auto_compact", True),
    }
    if not dry_run:
        refuse_own_lock(path)
    job = _options.job(resources)
    summary = _native.sync(job, _native.Builder(job, **shape), _paths(files), path, given)
    if dry_run:
        return summary
    index = Index(path, **_options.remote(options))
    index.sync_summary = summary
    return index


def _paths(files: Paths) -> list[Any]:
    paths = _native.paths_of(files)
    if paths is None:
        raise TypeError("sync takes a file, folder or glob, or a list of them; give other rows to Index.add")
    return paths
