"""Groups changes into one commit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, Unpack

from . import _native, _options
from ._input import gather
from ._types import InputOptions, Resources, Values, Vectors

if TYPE_CHECKING:
    from ._native import _Where as Where


class IndexWriter:
    """Changes an index, and holds its lock until it is closed. `Index.writer` makes one.

    Readers see nothing until a commit. A `with` block commits at its end, unless it raised, and closes the writer.
    """

    def __init__(self, index: _native.Reader, auto_merge: bool, auto_retrain: bool, resources: Resources) -> None:
        self._index = index
        self._resources = resources
        self._job = _options.job(resources)
        self._writer = _native.HeldWriter(index.path, auto_merge, auto_retrain)
        self._open = True

    def add(self, vectors: Vectors, *, replace: bool = False, **options: Unpack[InputOptions]) -> dict[str, Any]:
        """Appends rows, as `Index.add` does."""
        (columns,) = _options.split(options, InputOptions)
        return self._writer.add(self._job, gather(vectors, self._index.path, self._resources, columns), replace)

    def delete(self, ids: Values = None, *, where: Where | None = None) -> int:
        """Deletes rows, as `Index.delete` does."""
        return self._writer.delete(self._job, ids, where)

    def compact(self, *, retrain: bool = False) -> None:
        """Reclaims space, as `Index.compact` does."""
        self._writer.compact(self._job, retrain)

    def calibrate(self, queries: Vectors, *, dataset: str | None = None) -> None:
        """Fits recall targets to these queries instead of to the stored rows. Do this when queries are unlike rows."""
        self._writer.calibrate(self._job, queries, dataset)

    def commit(self, *, tag: str | None = None) -> int:
        """Publishes every change so far with `tag`, refreshes the index, and returns the new generation."""
        generation = self._writer.commit(self._job, tag)
        try:
            self._index.refresh()
        except Exception as error:
            error.add_note(f"Generation {generation} is committed. Do not repeat the change; open the index again.")
            raise
        return generation

    def close(self) -> None:
        """Discards what is uncommitted, and releases the lock."""
        self._writer.close()
        self._open = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            if raised is None and self._open:
                self.commit()
        finally:
            self.close()
