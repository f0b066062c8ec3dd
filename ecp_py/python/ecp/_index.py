"""An open index. Its searches are inherited from the native module, so that they run no Python."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Unpack

from . import _native, _options
from ._types import (
    AddOptions,
    ChangeOptions,
    Dtype,
    InputOptions,
    Path,
    Paths,
    RemoteOptions,
    Resources,
    Size,
    Values,
    Vectors,
)
from ._writer import IndexWriter, one_commit, open_writer, refuse_own_lock

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

    from ._native import _Where as Where


class Rows(NamedTuple):
    """Stored rows, with their vectors widened to float32. For a lone id, each field holds that row's value alone."""

    ids: Any
    vectors: NDArray[np.float32]
    attrs: dict[str, Any]


class Index(_native.Reader):
    """An index on disk, as `ecp.open` and `ecp.build` return it. Any number of threads can share one.

    It answers from one commit, until `refresh` or a change made through it. It pickles as its path and its options,
    without any secret.
    """

    #: What `ecp.sync` did, if that returned this index.
    sync_summary: dict[str, Any] | None = None

    def __init__(self, path: Path, *, memory: Size | None = None, **remote: Unpack[RemoteOptions]) -> None:
        self._memory = memory
        self._remote = _options.remote(_options.split(remote, RemoteOptions)[0])
        # Unlike `path`, this keeps the query of a signed URL.
        self._source = path if self.url else self.path

    def _job(self, resources: Mapping[str, Any]) -> _native.JobOptions:
        return _options.job({**self._remote, **resources})

    def _one_commit(self, options: Mapping[str, Any]) -> AbstractContextManager[IndexWriter]:
        return one_commit(self, {**self._remote, **options})

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.path, self._memory, _options.public(self._remote))

    def __repr__(self) -> str:
        rows = "1 row" if len(self) == 1 else f"{len(self)} rows"
        return f"<ecp.Index {str(self.path)!r}: {rows} of {self.dim} {self.store}, {self.metric}>"

    def get(self, ids: Values) -> Rows:
        """The stored rows with these ids, in the order given. An id that the index lacks raises `KeyError`."""
        found, vectors, attrs, lone = self._get(ids)
        if lone:
            return Rows(found.item(0), vectors[0], {name: values[0] for name, values in attrs.items()})
        return Rows(found, vectors, attrs)

    def writer(
        self, *, auto_merge: bool = True, auto_retrain: bool = True, **options: Unpack[ChangeOptions]
    ) -> IndexWriter:
        """Takes the lock, to group changes into one commit.

        If another writer has it, this waits up to `timeout` seconds, by default none, and then raises `LockedError`.
        `auto_merge` merges small files as they pile up, and `auto_retrain` trains a new tree once half of the rows are
        new to it. With `auto_compact=False`, no commit rewrites much of the index, to compact or to retrain it.
        """
        return open_writer(self, {**self._remote, **options}, auto_merge, auto_retrain)

    def add(self, vectors: Vectors, *, replace: bool = False, **options: Unpack[AddOptions]) -> dict[str, Any]:
        """Appends rows and commits. It takes the input, the input options and the resources of `ecp.build`.

        An id that the index has is an error, unless `replace` is set. The result counts the rows `added`, `replaced`
        and `skipped` and the `duplicates` dropped, and has the `first_id` of rows that were given none.
        """
        columns, change = _options.split(options, InputOptions, ChangeOptions)
        with self._one_commit(change) as writer:
            return writer.add(vectors, replace=replace, **columns)

    def delete(self, ids: Values = None, *, where: Where | None = None, **options: Unpack[ChangeOptions]) -> int:
        """Deletes the rows that have these ids and pass `where`, commits, and returns how many there were."""
        with self._one_commit(options) as writer:
            return writer.delete(ids, where=where)

    def update(
        self, ids: Values = None, where: Where | None = None, *, attrs: Values, **options: Unpack[ChangeOptions]
    ) -> int:
        """Sets attributes of the rows that have these ids and pass `where`, commits, and returns how many there were.

        `attrs` maps each name to one value for all the rows, which may be None, or to a value for each id. For a list
        attribute, a flat list is one value. An attribute that the index lacks is added.
        """
        with self._one_commit(options) as writer:
            return writer.update(ids, where, attrs=attrs)

    def drop_attribute(self, name: str, **options: Unpack[ChangeOptions]) -> None:
        """Removes an attribute from every row, and commits. Its space comes back when the index is next compacted."""
        with self._one_commit(options) as writer:
            writer.drop_attribute(name)

    def compact(self, *, retrain: bool = False, **resources: Unpack[Resources]) -> None:
        """Drops deleted rows and merges files. It retrains the tree if that is due, or with `retrain`."""
        with self._one_commit(resources) as writer:
            writer.compact(retrain=retrain)

    def optimize(self, **resources: Unpack[Resources]) -> None:
        """Links each row to its neighbours and commits, so that searches are faster. It resumes if interrupted."""
        with self._one_commit(resources) as writer:
            writer.optimize()

    def relink(self, files: Paths, *, dataset: str | None = None, **resources: Unpack[Resources]) -> None:
        """Points an in-place index to the files of its rows, or to those that have moved, and checks each row.

        The files may have new names, or another format. `dataset` is by default the one that it was built from.
        """
        with self._one_commit(resources) as writer:
            writer.relink(files, dataset=dataset)

    def copy(self, dest: Path, *, force: bool = False, **resources: Unpack[Resources]) -> dict[str, Any]:
        """Makes a verified copy of the newest commit in the folder `dest`, and writes only what that lacks.

        An index that is there already must be an earlier copy of this one, unless `force` is set. The result has the
        copy's `generation`, `rows` and `bytes`, and the `copied_bytes`.
        """
        refuse_own_lock(dest)
        return _native.copy(self._job(resources), self._source, dest, force)

    def evaluate(
        self,
        queries: Vectors = None,
        k: int = 10,
        *,
        dataset: str | None = None,
        truth: str | None = None,
        efforts: Iterable[int] = (),
        recalls: Iterable[float] = (),
        **resources: Unpack[Resources],
    ) -> dict[str, Any]:
        """Measures recall and speed against exact neighbours, and returns what `ecp eval --format json` prints.

        `queries` is an array or a file, and by default up to 1,000 stored rows. `truth` names an array of true
        neighbours in that file. With neither `efforts` nor `recalls`, the effort rises until recall reaches 0.99.
        """
        neighbours, efforts = None, list(efforts)
        if min([k, *efforts]) < 1:
            raise ValueError("k and every effort must be 1 or more")
        if truth is not None:
            files = _native.paths_of(queries)
            if not files or len(files) > 1:
                raise ValueError("truth= names an array in the file of the queries; give the path of that one file")
            neighbours = (files[0], truth)
        return self._evaluate(self._job(resources), queries, dataset, neighbours, (k, efforts, list(recalls)))

    def dedup(
        self,
        radius: float,
        *,
        recall: float | None = None,
        where: Where | None = None,
        only: Values = None,
        exclude: Values = None,
        **resources: Unpack[Resources],
    ) -> _native.Duplicates:
        """Groups near-duplicates: in order, each row joins the earliest kept row within `radius`, or else is kept.

        `recall` is the share of the close pairs to find, by default 0.99. `where`, `only` and `exclude` choose rows, as
        in `search`. The index is not changed; `index.delete(result.dropped)` does that.
        """
        return self._dedup(self._job(resources), radius, recall, _filters(where, only, exclude))

    def tree(self) -> list[dict[str, Any]]:
        """Each node's `node`, `parent`, `level`, live `rows`, `central_id` and, for a leaf, its `leaf` in assignments.

        The list is in order of `node`, which `Filter.under` takes. The root is first. It reads each live row once.
        """
        return self._tree(self._job({}))

    def export(
        self,
        output: Path,
        *,
        what: Literal["vectors", "centroids", "assignments", "tree"] = "vectors",
        where: Where | None = None,
        only: Values = None,
        exclude: Values = None,
        store: Dtype | None = None,
        meta: Mapping[str, str] | None = None,
        force: bool = False,
        **resources: Unpack[Resources],
    ) -> dict[str, Any]:
        """Writes npy, npz, safetensors, GGUF, zarr, HDF5 or Parquet, as the extension says, and describes the files.

        `where`, `only` and `exclude` choose rows, as in `search`.

        An earlier export is replaced. A file that holds something else is replaced only with `force`.
        """
        filters = _filters(where, only, exclude)
        return self._export(self._job(resources), output, (what, filters), store, list((meta or {}).items()), force)


def _filters(where: Where | None, only: Values, exclude: Values) -> list[object]:
    filters: list[object] = [] if where is None else list(where) if isinstance(where, list | tuple) else [where]
    filters += [] if only is None else [_native.Filter.only(only)]
    return filters + ([] if exclude is None else [_native.Filter.exclude(exclude)])


def _reopen(path: Path, memory: Size | None, remote: RemoteOptions) -> Index:
    return Index(path, memory=memory, **remote)


def verify(path: Path, **resources: Unpack[Resources]) -> dict[str, Any]:
    """Checks every checksum and invariant of an index, even one too damaged to open. Damage raises `CorruptError`."""
    return _native.verify(_options.job(resources), path)
