"""Groups changes into one commit."""

from __future__ import annotations

import os
import random
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, Unpack
from weakref import WeakKeyDictionary, WeakSet

from . import _native, _options
from ._attributes import assignments
from ._input import gather
from ._types import ChangeOptions, InputOptions, Path, Paths, Resources, Values, Vectors

if TYPE_CHECKING:
    from ._native import _Where as Where

# The mean seconds between tries for the lock.
LOCK_PAUSE = 0.005
# The same in a bucket, where each try is a request.
LEASE_PAUSE = 0.1

# For each index, the queue of the threads that change it.
_queues: WeakKeyDictionary[_native.Reader, threading.RLock] = WeakKeyDictionary()
# For each index, what its last writer had read, so that a small commit does not read it again.
_handovers: WeakKeyDictionary[_native.Reader, _native.Handover] = WeakKeyDictionary()
# For each thread, its open writers.
_mine = threading.local()


def _after_fork() -> None:
    _queues.clear()
    _handovers.clear()
    vars(_mine).clear()
    _native.leave_locks_to_parent()


os.register_at_fork(after_in_child=_after_fork)


def _writers_of_this_thread() -> WeakSet[IndexWriter]:
    writers: WeakSet[IndexWriter] = vars(_mine).setdefault("writers", WeakSet())
    return writers


class IndexWriter:
    """Changes an index, and holds its lock until it is closed. `Index.writer` makes one.

    Readers see nothing until a commit. A `with` block commits at its end, unless it raised, and closes the writer.
    """

    def __init__(
        self, index: _native.Reader, writer: _native.HeldWriter, job: _native.JobOptions, resources: Resources
    ) -> None:
        self._index = index
        self._resources = resources
        self._job = job
        self._writer = writer
        self._open = True
        _writers_of_this_thread().add(self)

    def add(self, vectors: Vectors, *, replace: bool = False, **options: Unpack[InputOptions]) -> dict[str, Any]:
        """Appends rows, as `Index.add` does."""
        (columns,) = _options.split(options, InputOptions)
        return self._writer.add(
            self._job, gather(vectors, self._index.path, self._resources, columns, self._index._row_len), replace
        )

    def delete(self, ids: Values = None, *, where: Where | None = None) -> int:
        """Deletes rows, as `Index.delete` does."""
        return self._writer.delete(self._job, ids, where) or self._no_rows(ids)

    def update(self, ids: Values = None, where: Where | None = None, *, attrs: Values) -> int:
        """Sets attributes of stored rows, as `Index.update` does."""
        changes = assignments(attrs, dict(self._writer.attributes()), ids)
        return self._writer.update(self._job, ids, where, changes) or self._no_rows(ids)

    def _no_rows(self, ids: Values) -> int:
        """The count of a change that met no row, unless that is because other text stood in the place of the ids."""
        if not isinstance(ids, str):
            return 0
        try:
            passing = self._index.count(ids)
        except ValueError:
            passing = 0
        if passing:
            raise ValueError(f"no row has the id {ids!r}; give a condition as where={ids!r}, or an id as [{ids!r}]")
        if not ids.isdecimal() and any(batch.ids.dtype.kind == "u" for batch in self._index.scan(limit=1)):
            raise ValueError(
                f"the index's ids are integers, and {ids!r} is not one; give ids, or a condition as where="
            )
        return 0

    def drop_attribute(self, name: str) -> None:
        """Removes an attribute, as `Index.drop_attribute` does."""
        self._writer.drop_attribute(self._job, name)

    def set_meta(self, key: str, value: str) -> None:
        """Stores text under a key, as `meta=` of `ecp.build` does. A "model" cannot be changed."""
        self._writer.set_meta(self._job, key, value)

    def compact(self, *, retrain: bool = False) -> None:
        """Reclaims space, as `Index.compact` does."""
        self._writer.compact(self._job, retrain)

    def optimize(self) -> None:
        """Links each row to its neighbours, as `Index.optimize` does."""
        self._writer.optimize(self._job)

    def relink(self, files: Paths, *, dataset: str | None = None) -> None:
        """Follows files that have moved, as `Index.relink` does."""
        paths = _native.paths_of(files)
        if paths is None:
            raise TypeError("relink takes a file, folder or glob, or a list of them")
        self._writer.relink(self._job, paths, dataset or "")

    def calibrate(self, queries: Vectors, *, dataset: str | None = None) -> None:
        """Fits recall targets to these queries. A few hundred real ones bring the recall closer to its target."""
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
        handover, self._open = self._writer.close(), False
        # Between calls, an index with a cap holds nothing but what its searches need.
        if handover is not None and getattr(self._index, "_memory", None) is None:
            _handovers[self._index] = handover

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: type[BaseException] | None, *_: object) -> None:
        try:
            if raised is None and self._open:
                self.commit()
        finally:
            self.close()


@contextmanager
def _turn(index: _native.Reader, options: Mapping[str, Any], merge: bool, retrain: bool) -> Iterator[IndexWriter]:
    """Opens a writer once this thread is first in the index's queue and the lock is free, and keeps that place."""
    (resources,) = _options.split(options, ChangeOptions)
    compact = resources.pop("auto_compact", True)
    job, timeout = _options.job(resources), resources.get("timeout")
    queue, deadline = _queues.setdefault(index, threading.RLock()), time.monotonic() + float(timeout or 0)

    def left() -> float:
        return min(max(deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)

    # A thread leaves the queue while it waits for the lock, so that it holds up none that should be refused at once.
    while queue.acquire(timeout=-1 if timeout is None else left()):
        try:
            held = _native.HeldWriter(job, index.path, merge, retrain, compact, _handovers.get(index))
        except _native.LockedError:
            refuse_own_lock(index.path)
            if not left():
                raise
        else:
            yield IndexWriter(index, held, job, resources)
            return
        finally:
            queue.release()
        time.sleep(min(left(), random.SystemRandom().uniform(0, 2 * (LEASE_PAUSE if index.url else LOCK_PAUSE))))
    raise _native.LockedError(f"{index.path}: the index is still locked by other threads; give a longer timeout=")


def refuse_own_lock(path: Path) -> None:
    """Raises if this thread has a writer open on the index, since it would wait for that in vain."""
    for own in _writers_of_this_thread():
        if own._open and os.path.realpath(own._index.path) == os.path.realpath(os.fsdecode(path)):
            message = "the index is locked by a writer that this thread has open; use that writer, or close it"
            raise _native.LockedError(f"{own._index.path}: {message}") from None


def open_writer(index: _native.Reader, options: Mapping[str, Any], merge: bool, retrain: bool) -> IndexWriter:
    """A writer that the caller may keep for any time, so other threads do not queue behind it."""
    with _turn(index, options, merge, retrain) as writer:
        return writer


@contextmanager
def one_commit(index: _native.Reader, options: Mapping[str, Any]) -> Iterator[IndexWriter]:
    """A writer that commits at the end of the block. Other threads queue for the index until then."""
    with _turn(index, options, True, True) as writer, writer:
        yield writer
