"""Works out, on a Dask worker, how much memory a task may take before Dask would pause or kill the worker."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

# By default Dask starts to spill at this share of a worker's limit, pauses at 0.8 and kills at 0.95.
_USABLE_SHARE = 0.6


def _worker() -> Any:
    """The worker that runs this thread, if there is one."""
    if "distributed" in sys.modules:
        with suppress(ValueError):
            return sys.modules["distributed"].get_worker()
    return None


class _Tasks:
    """The tasks of this process."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._running = 0
        # Measured only while none runs, so that a task's share does not shrink by what the others hold of theirs.
        self._idle_bytes = 0

    @contextmanager
    def memory(self) -> Iterator[int | None]:
        """One thread's share of what the worker has to spare, or None if there is no worker with a limit."""
        worker = _worker()
        limit = worker and worker.memory_manager.memory_limit
        if not limit:
            yield None
            return
        with self._guard:
            if not self._running:
                self._idle_bytes = worker.monitor.get_process_memory()
            self._running += 1
        try:
            yield max(0, int(_USABLE_SHARE * limit) - self._idle_bytes) // worker.state.nthreads
        finally:
            with self._guard:
                self._running -= 1


task_memory = _Tasks().memory
