"""The folder of a distributed search, whose files appear together or not at all."""

from __future__ import annotations

import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_PART = re.compile(r"part-\d{5,}\.(parquet|csv|jsonl)")


def part_name(part: int, format: str) -> str:
    return f"part-{part:05}.{format}"


@dataclass
class Folder:
    path: Path
    force: bool
    # Raises unless the new hits may replace these files.
    check: Callable[[list[Path]], None]

    def _earlier(self) -> list[Path]:
        """The files that the new ones replace."""
        found = sorted(path for path in self.path.iterdir() if not path.name.startswith("."))
        parts = [path for path in found if _PART.fullmatch(path.name)]
        if len(parts) < len(found) and not self.force:
            raise ValueError(
                f"{self.path} is not empty, and its files would mix with the results; choose another folder, "
                "or pass force=True to write beside them"
            )
        self.check(parts)
        return parts

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A hidden folder for the tasks to write in. If the block succeeds, its files replace the earlier ones."""
        draft = self.path / f".ecp-{uuid.uuid4().hex}.tmp"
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


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
