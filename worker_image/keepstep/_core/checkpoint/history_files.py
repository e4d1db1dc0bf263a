"""Gives each checkpoint the whole history, though a save writes only the newest entries."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from keepstep._core.checkpoint.links import link
from keepstep._core.reporting.summary import as_text
from keepstep.protocol.folder import HISTORY


class HistoryFiles:
    """A file is appended to, and linked again, once the checkpoint that had it is gone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        # How many entries each file has.
        self._files: dict[Path, int] = {}

    def forget(self) -> None:
        while self._files:
            self._files.popitem()[0].unlink()

    def add_to(self, checkpoint: Path, history: Sequence[str]) -> None:
        free = [file for file in self._files if file.stat().st_nlink == 1]
        file = max(free, key=self._files.__getitem__, default=self._folder / uuid.uuid4().hex)
        for unused in set(free) - {file}:
            unused.unlink()
            del self._files[unused]
        written = self._files.pop(file, 0)  # not used again if the write fails
        with file.open("a") as lines:
            lines.writelines(as_text(history[written:]))
        self._files[file] = len(history)
        link(file, checkpoint / HISTORY)
