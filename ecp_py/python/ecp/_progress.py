"""Shows progress on one line of a terminal or a notebook."""

from __future__ import annotations

import sys
import time
from typing import TextIO

from ._types import Callback, Progress


class Bar:
    """Redraws a line once a job has run for long enough to be worth showing, and clears it after each stage."""

    WIDTH = 24
    REDRAW_SECONDS = 0.1

    def __init__(self, stream: TextIO, delay: float) -> None:
        self._stream = stream
        self._due = time.monotonic() + delay
        self._shown = 0

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        if now >= self._due:
            self._due = now + self.REDRAW_SECONDS
            if total:
                bar = "#" * (self.WIDTH * done // total)
                self._draw(f"{stage:>9} [{bar:<{self.WIDTH}}] {100 * done // total:3}% {done:,} of {total:,}")
            else:
                self._draw(f"{stage:>9} {done:,}")
        if done == total and self._shown:
            self._draw("")

    def _draw(self, line: str) -> None:
        self._stream.write(f"\r{line:<{self._shown}}" + ("" if line else "\r"))
        self._stream.flush()
        self._shown = len(line)


def reporter(progress: Progress | None) -> Callback | None:
    """The function to call for a `progress=` argument, if there is one."""
    if callable(progress):
        return progress
    if progress not in (True, False, None, "auto"):
        raise TypeError(f'progress must be True, False, "auto" or a function of (stage, done, total), not {progress!r}')
    # A notebook's streams are no terminals, but it redraws a line as one does. It shows stderr as an error.
    notebook = type(sys.stdout).__module__.startswith("ipykernel")
    stream = sys.stdout if notebook else sys.stderr
    if not progress or stream is None:
        return None
    if progress == "auto":
        return Bar(stream, delay=0.5) if notebook or stream.isatty() else None
    return Bar(stream, delay=0)
