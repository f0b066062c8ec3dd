"""Spreads a build or a batch search over local processes, Dask, or any `concurrent.futures.Executor`.

Tasks carry only paths and numbers. Every worker must see the input, the index and the output at the same paths.
"""

from __future__ import annotations

import glob
import logging
import os
import pathlib
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native, _options, _results
from ._dask import task_memory
from ._index import Index
from ._input import gather
from ._processes import Processes
from ._progress import reporter
from ._types import BuildOptions, Callback, IndexOptions, InputOptions, Path, Paths, Progress, Resources, Size

if TYPE_CHECKING:
    from ._native import SearchOptions

__all__ = ["build", "search"]

_ROUNDS = ("sample", "route", "branch", "encode", "merge")
# More tasks than threads, so that a slow task does not leave the other threads idle for a whole round.
_TASKS_PER_THREAD = 2
# Running these again would only fail again.
_FINAL_ERRORS = (ValueError, TypeError, BrokenExecutor, KeyboardInterrupt)


@dataclass
class _Pool:
    executor: Executor
    # How many tasks it runs at once, as far as can be told.
    slots: int
    retries: int
    report: Callback | None

    def run(self, stage: str, task: Callable[[int], None], parts: int) -> None:
        """Runs `task` for every part, and returns once each has succeeded."""
        running = {self.executor.submit(task, part): (part, 0) for part in range(parts)}
        try:
            while True:
                if self.report:
                    self.report(stage, parts - len(running), parts)
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    (part, failures), error = running.pop(future), future.exception()
                    if error is None:
                        continue
                    if failures >= self.retries or isinstance(error, _FINAL_ERRORS):
                        error.add_note(f"This was part {part} of {stage}. Every worker must see the same files.")
                        raise error
                    logging.getLogger("ecp").warning("%s: part %d failed, and is run again: %s", stage, part, error)
                    running[self.executor.submit(task, part)] = (part, failures + 1)
        finally:
            for future in running:
                future.cancel()


def _cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


@contextmanager
def _pool(client: Any, parts: int | None, retries: int, progress: Progress) -> Iterator[_Pool]:
    if parts is not None and parts < 1:
        raise ValueError(f"parts is {parts}; give 1 or more")
    with ExitStack() as stack:
        client = stack.enter_context(Processes(_cores())) if client is None else client
        if hasattr(client, "get_executor"):
            # Dask would otherwise take a retry for the task that failed, and give its result again.
            executor, slots = client.get_executor(pure=False), sum(client.nthreads().values())
        elif hasattr(client, "submit"):
            executor, slots = client, 0
        else:
            raise TypeError(f"client must be a Dask Client or an Executor, not {type(client).__name__}")
        yield _Pool(executor, slots or _cores(), retries, reporter(progress))


def _shared_files(files: Paths) -> list[str]:
    paths = _native.paths_of(files)
    if not paths:
        raise TypeError("workers read vectors from files; save them in a shared folder, and pass the path")
    # The name of the current folder is no part of a glob.
    here = os.getcwd()
    return [os.path.join(here if os.path.exists(path) else glob.escape(here), path) for path in paths]


def _build_task(path: str, plan: int, stage: str, resources: dict[str, Any], part: int) -> None:
    with task_memory() as share:
        if resources.get("memory") is None:
            resources = {**resources, "memory": share}
        _native.run_task(_native.JobOptions(**resources), path, plan, stage, part)


def build(
    files: Paths,
    path: Path,
    *,
    client: Any = None,
    parts: int | None = None,
    retries: int = 2,
    **options: Unpack[BuildOptions],
) -> Index:
    """Builds the index that `ecp.build` would, from files, on a cluster.

    `client` is a Dask `Client` or an `Executor`; with none, tasks run in local processes, one a core. Each
    round has `parts` tasks, by default two for each worker thread, and a task that fails is run up to `retries` more
    times. Of the options of `ecp.build`, `threads` (by default 1) and `memory` are those of one task. On a Dask worker
    with a memory limit, `memory` defaults to one thread's share of what the worker has to spare.

    If the call is cut short, the same call again, with the same `parts`, keeps the tasks that had finished.
    """
    columns, shape, resources = _options.split(options, InputOptions, IndexOptions, Resources)
    builder, job, root = _native.Builder(**shape), _options.job(resources), os.path.abspath(path)
    rows = gather(_shared_files(files), root, resources, columns)
    progress, for_tasks = resources.pop("progress", "auto"), {"threads": 1, **resources}
    with _pool(client, parts, retries, progress) as pool:
        parts, plan = builder.plan(job, rows, root, parts or _TASKS_PER_THREAD * pool.slots)
        for stage in _ROUNDS:
            pool.run(stage, partial(_build_task, root, plan, stage, for_tasks), parts)
    # A commit cannot be repeated, so it is not left to an engine that may run a task twice.
    _native.run_task(job, root, plan, "commit", 0)
    return Index(root)


@dataclass
class _Search:
    index: pathlib.Path
    commit: int
    index_bytes: int
    memory: Size | None
    queries: list[str] | None
    dataset: str | None
    k: int | None
    options: dict[str, Any]
    outputs: list[pathlib.Path]

    def __call__(self, part: int) -> None:
        with task_memory() as share:
            # Dask counts mapped pages, so an index is mapped only if it leaves as much again for queries and hits.
            cap = None if share is None or 2 * self.index_bytes <= share else share
            index = Index(self.index, memory=cap if self.memory is None else self.memory)
            if index._commit_id() != self.commit:
                raise ValueError(f"{self.index} changed during the search; run it again when no writer is at work")
            place = (part, len(self.outputs))
            index._search_part(self.outputs[part], self.queries, self.dataset, place, self.k, self.options)


def search(
    index: Path,
    output: Path,
    k: int | None = None,
    *,
    queries: Paths | None = None,
    dataset: str | None = None,
    format: Literal["parquet", "csv", "jsonl"] = "parquet",
    client: Any = None,
    parts: int | None = None,
    retries: int = 2,
    memory: Size | None = None,
    force: bool = False,
    **options: Unpack[SearchOptions],
) -> list[pathlib.Path]:
    """Searches with every row of the files `queries`, or with none every stored row, on a cluster.

    Each task writes one file in the folder `output`; they appear once all have succeeded, and are returned in order.
    They replace those of an earlier search. A folder that holds anything else needs `force`.

    `client`, `parts` and `retries` are as for `build`. `memory` is as for `ecp.open`, but on a Dask worker an index
    that is too large to map gets the cap that a build's task would. It takes the options of `Index.search`, with
    conditions as text. `query_ids` names a column of `queries`, and `threads` (by default 1) is that of one task.
    """
    opened, folder = Index(index), pathlib.Path(output).absolute()
    files = None if queries is None else _shared_files(queries)
    for_tasks: dict[str, Any] = {"threads": 1, **options, "progress": None}
    if format not in ("parquet", "csv", "jsonl"):
        raise ValueError(f"unknown format {format!r}; use parquet, csv or jsonl")
    fields = for_tasks.get("fields") or []
    fields = [fields] if isinstance(fields, str) else list(fields)
    if (group := options.get("group_by")) and group not in fields:
        fields.append(group)
    check = _native.check_hits_files
    results = _results.Folder(folder, force, lambda paths: check(paths, opened.path, files, dataset, fields, force))
    with results.draft() as draft, _pool(client, parts, retries, options.get("progress", "auto")) as pool:
        names = [_results.part_name(part, format) for part in range(parts or _TASKS_PER_THREAD * pool.slots)]
        outputs = [draft / name for name in names]
        size = opened.info()["bytes"]
        task = _Search(opened.path, opened._commit_id(), size, memory, files, dataset, k, for_tasks, outputs)
        before = files and _native.fingerprint(files, dataset)
        pool.run("search", task, len(names))
        if files and _native.fingerprint(files, dataset) != before:
            raise ValueError(f"the queries in {files[0]} changed during the search; run it again once they are written")
    return [folder / name for name in names]
