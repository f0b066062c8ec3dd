"""Spreads a build or a batch search over local processes, Dask, or any `concurrent.futures.Executor`.

Tasks carry only paths, URLs and numbers. Every worker must see the input, the index and the output at the same paths,
or have credentials of its own for their buckets.
"""

from __future__ import annotations

import glob
import logging
import os
import pathlib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Unpack

from . import _native, _options, _results
from ._credentials import Credentials, lent
from ._dask import task_memory
from ._index import Index
from ._input import gather
from ._processes import Processes
from ._progress import reporter
from ._types import (
    BuildOptions,
    Callback,
    IndexOptions,
    InputOptions,
    Path,
    Paths,
    Progress,
    RemoteOptions,
    Resources,
    Size,
)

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
    credentials: Credentials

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
                        if self.credentials.token:
                            error.add_note("The keys in storage_options are not sent to workers, which need their own.")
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
def _pool(client: Any, parts: int | None, retries: int, progress: Progress, remote: RemoteOptions) -> Iterator[_Pool]:
    if parts is not None and parts < 1:
        raise ValueError(f"parts is {parts}; give 1 or more")
    with ExitStack() as stack:
        credentials, variables = stack.enter_context(lent(remote))
        client = stack.enter_context(Processes(_cores(), variables)) if client is None else client
        if hasattr(client, "get_executor"):
            # Dask would otherwise take a retry for the task that failed, and give its result again.
            executor, slots = client.get_executor(pure=False), sum(client.nthreads().values())
        elif hasattr(client, "submit"):
            executor, slots = client, 0
        else:
            raise TypeError(f"client must be a Dask Client or an Executor, not {type(client).__name__}")
        yield _Pool(executor, slots or _cores(), retries, reporter(progress), credentials)


def _shared_url(url: Path) -> str:
    """A URL that a task may carry."""
    text = os.fsdecode(url)
    scheme, _, rest = text.partition("://")
    if "@" in rest.split("/")[0] or (scheme.lower() != "s3" and "?" in rest):
        raise ValueError("a signed URL, or one with a query or a password, is not sent to workers; give its s3:// URL")
    return text


def _shared_files(files: Paths) -> list[str]:
    paths = _native.paths_of(files)
    if not paths:
        raise TypeError("workers read vectors from files; save them in a shared folder, and pass the path")
    # The name of the current folder is no part of a glob.
    here = os.getcwd()
    return [
        _shared_url(text)
        if _options.is_url(text)
        else os.path.join(here if os.path.exists(text) else glob.escape(here), text)
        for text in paths
    ]


def _build_task(
    path: str, plan: int, stage: str, resources: dict[str, Any], credentials: Credentials, part: int
) -> None:
    resources = {**resources, **credentials.options()}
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

    `files` and `path` may be in buckets. Workers then use their own credentials, since no key is sent with a task.

    If the call is cut short, the same call again, with the same `parts`, keeps the tasks that had finished.
    """
    columns, shape, resources = _options.split(options, InputOptions, IndexOptions, Resources)
    job, remote = _options.job(resources), _options.remote(resources)
    builder = _native.Builder(job, **shape)
    root = _shared_url(path) if _options.is_url(path) else os.path.abspath(path)
    rows = gather(_shared_files(files), root, resources, columns)
    progress, for_tasks = resources.pop("progress", "auto"), _options.public({"threads": 1, **resources})
    with _pool(client, parts, retries, progress, remote) as pool:
        parts, plan = builder.plan(job, rows, root, parts or _TASKS_PER_THREAD * pool.slots)
        for stage in _ROUNDS:
            pool.run(stage, partial(_build_task, root, plan, stage, for_tasks, pool.credentials), parts)
    # A commit cannot be repeated, so it is not left to an engine that may run a task twice.
    _native.run_task(job, root, plan, "commit", 0)
    return Index(root, **remote)


@dataclass
class _Search:
    index: Path
    commit: int
    index_bytes: int
    memory: Size | None
    queries: list[str] | None
    dataset: str | None
    k: int | None
    options: dict[str, Any]
    outputs: list[str]
    credentials: Credentials

    def __call__(self, part: int) -> None:
        with task_memory() as share:
            # Dask counts mapped pages, so an index is mapped only if it leaves as much again for queries and hits.
            cap = None if share is None or 2 * self.index_bytes <= share else share
            remote = self.credentials.options()
            index = Index(self.index, memory=cap if self.memory is None else self.memory, **remote)
            if index._commit_id() != self.commit:
                raise ValueError(f"{self.index} changed during the search; run it again when no writer is at work")
            place = (part, len(self.outputs))
            index._search_part(self.outputs[part], self.queries, self.dataset, place, self.k, (self.options, remote))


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
    storage_options: Mapping[str, Any] | None = None,
    **options: Unpack[SearchOptions],
) -> list[Any]:
    """Searches with every row of the files `queries`, or with none every stored row, on a cluster.

    Each task writes one file in the folder `output`; they appear once all have succeeded, and are returned in order.
    They replace those of an earlier search. A folder that holds anything else needs `force`. The index, the
    queries and the folder may be in buckets, as for `build`; the files are then returned as URLs.

    `client`, `parts` and `retries` are as for `build`. `memory` is as for `ecp.open`, but on a Dask worker an index
    that is too large to map gets the cap that a build's task would. It takes the options of `Index.search`, with
    conditions as text. `query_ids` names a column of `queries`, and `threads` (by default 1) is that of one task.
    """
    remote = _options.remote({"storage_options": storage_options})
    opened, job = Index(_shared_url(index) if _options.is_url(index) else index, **remote), _options.job(remote)
    files = None if queries is None else _shared_files(queries)
    for_tasks: dict[str, Any] = {"threads": 1, **options, "progress": None}
    if format not in ("parquet", "csv", "jsonl"):
        raise ValueError(f"unknown format {format!r}; use parquet, csv or jsonl")
    fields = for_tasks.get("fields") or []
    fields = [fields] if isinstance(fields, str) else list(fields)
    if (group := options.get("group_by")) and group not in fields:
        fields.append(group)

    def check(paths: list[Path]) -> None:
        _native.check_hits_files(job, paths, opened.path, files, dataset, fields, force)

    folder = _shared_url(output).rstrip("/") if _options.is_url(output) else pathlib.Path(output).absolute()
    results = (
        _results.RemoteFolder(folder, force, check, job)
        if isinstance(folder, str)
        else _results.Folder(folder, force, check)
    )
    with results.draft() as draft, _pool(client, parts, retries, options.get("progress", "auto"), remote) as pool:
        names = [_results.part_name(part, format) for part in range(parts or _TASKS_PER_THREAD * pool.slots)]
        outputs = [os.path.join(draft, name) for name in names]
        size = opened.info()["bytes"]
        task = _Search(
            opened.path, opened._commit_id(), size, memory, files, dataset, k, for_tasks, outputs, pool.credentials
        )
        before = files and _native.fingerprint(job, files, dataset)
        pool.run("search", task, len(names))
        if files and _native.fingerprint(job, files, dataset) != before:
            raise ValueError(f"the queries in {files[0]} changed during the search; run it again once they are written")
    return [f"{folder}/{name}" if isinstance(folder, str) else folder / name for name in names]
