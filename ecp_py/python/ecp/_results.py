"""The folder of a distributed search, whose files appear together or not at all."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import _native

_PART = re.compile(r"part-\d{5,}\.(parquet|csv|jsonl)")


def part_name(part: int, format: str) -> str:
    return f"part-{part:05}.{format}"


def _parts(folder: Path | str, names: list[str], force: bool) -> list[str]:
    found = sorted(name for name in names if not name.startswith("."))
    parts = list(filter(_PART.fullmatch, found))
    if len(parts) < len(found) and not force:
        raise ValueError(
            f"{folder} is not empty, and its files would mix with the results; choose another folder, "
            "or pass force=True to write beside them"
        )
    return parts


def _draft_name() -> str:
    return f".ecp-{uuid.uuid4().hex}.tmp"


@dataclass
class Folder:
    path: Path
    force: bool
    # Raises unless the new hits may replace these files.
    check: Callable[[list[Any]], None]

    def _earlier(self) -> list[Path]:
        """The files that the new ones replace."""
        parts = [
            self.path / name for name in _parts(self.path, [path.name for path in self.path.iterdir()], self.force)
        ]
        self.check(parts)
        return parts

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden folder for the tasks to write in. If the block succeeds, its files replace the earlier ones."""
        draft = self.path / _draft_name()
        with ExitStack() as undo:
            for folder in reversed([path for path in draft.parents if not path.exists()]):
                folder.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, folder)
            self._earlier()
            draft.mkdir()
            undo.callback(shutil.rmtree, draft, ignore_errors=True)
            yield draft
            self._publish(draft, undo)
            undo.pop_all()
        shutil.rmtree(draft, ignore_errors=True)

    def _publish(self, draft: Path, undo: ExitStack) -> None:
        earlier, new = self._earlier(), [path for path in draft.iterdir() if _PART.fullmatch(path.name)]
        for path in new if earlier else ():
            namesake = self.path / path.name
            shutil.copymode(namesake if namesake.exists() else earlier[0], path)
        aside = [(path, draft / f"earlier-{path.name}") for path in earlier]
        for source, target in aside + [(path, self.path / path.name) for path in new]:
            source.rename(target)
            undo.callback(target.rename, source)


@dataclass
class RemoteFolder:
    """The same in a bucket."""

    url: str
    force: bool
    check: Callable[[list[Any]], None]
    job: _native.JobOptions

    def _earlier(self) -> list[str]:
        parts = _parts(self.url, _native.remote_names(self.job, self.url), self.force)
        self.check([f"{self.url}/{name}" for name in parts])
        return parts

    @contextmanager
    def draft(self) -> Iterator[str]:
        name = _draft_name()
        draft = f"{self.url}/{name}"
        self._earlier()
        try:
            yield draft
            _native.publish_remote(self.job, self.url, name, _native.remote_names(self.job, draft), self._earlier())
        finally:
            with suppress(OSError):
                _native.clear_remote(self.job, draft)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
