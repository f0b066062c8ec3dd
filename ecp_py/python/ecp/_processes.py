"""Runs tasks in local processes that talk only through pipes.

`multiprocessing` would either fork a program that has threads, or import its main script again in every worker.
"""

from __future__ import annotations

import logging
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

_WORKER = "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import ecp._processes as p; p.serve()"


class Processes(ThreadPoolExecutor):
    """Gives each task a new interpreter, so that one which is killed takes no other with it."""

    def __init__(self, workers: int, variables: Mapping[str, str] | None = None) -> None:
        super().__init__(workers, thread_name_prefix="ecp")
        self._running: set[subprocess.Popen[bytes]] = set()
        self._stopped = False
        self._variables = variables or {}
        self._guard = threading.Lock()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._run, pickle.dumps(sys.path) + pickle.dumps((fn, args, kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ends the tasks that are still running, as nobody is waiting for them."""
        with self._guard:
            self._stopped = True
            for process in self._running:
                process.kill()
        super().shutdown(wait, cancel_futures=True)

    def _run(self, request: bytes) -> Any:
        with self._guard:
            if self._stopped:
                raise ChildProcessError("the workers have been stopped")
            # -P keeps the current folder from shadowing the standard library.
            command = [sys.executable, "-P", "-c", _WORKER]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **self._variables}
            )
            self._running.add(process)
        printed = process.communicate(request)[0]
        with self._guard:
            self._running.remove(process)
        if process.returncode != 0:
            raise ChildProcessError(f"a worker process ended with code {process.returncode}")
        result, error, records = pickle.loads(bytes.fromhex(printed.splitlines()[-1].decode()))
        for level, message in records:
            logging.getLogger("ecp").log(level, message)
        if error is not None:
            raise error
        return result


class _Collector(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.records: list[tuple[int, str]] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.records.append((record.levelno, record.getMessage()))


def serve() -> None:
    """Runs the task on stdin. The answer is the last line of stdout, since a site's start-up code may print too."""
    log, result, error = _Collector(), None, None
    logging.getLogger("ecp").addHandler(log)
    try:
        fn, args, kwargs = pickle.load(sys.stdin.buffer)
        result = fn(*args, **kwargs)
    except (Exception, KeyboardInterrupt) as raised:
        error = raised
    print("\n" + pickle.dumps((result, error, log.records)).hex())
