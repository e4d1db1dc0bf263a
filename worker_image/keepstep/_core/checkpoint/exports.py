"""Where an exported model goes.

The leader hands it in. With shards the others keep it, since the leader may be lost before it has stored it
while they live on, and so never come to the export again.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.links import link
from keepstep._core.settings import Settings


class Exports:
    def __init__(self, settings: Settings, directory: Directory, is_up_to_date: Callable[[], bool]) -> None:
        self._settings, self._directory, self._is_up_to_date = settings, directory, is_up_to_date
        self._kept: Path | None = None

    @property
    def is_wanted(self) -> bool:
        """Whether this process is to write the model."""
        settings, membership = self._settings, self._settings.membership
        may_lead = bool(settings.pod and settings.shards) and not membership.process
        return membership.is_leader or (may_lead and self._is_up_to_date())

    @contextmanager
    def new(self) -> Iterator[Path]:
        """Yields a folder to fill, which counts only if the block ends without an error."""
        self.forget()
        if self._settings.membership.is_leader:
            with self._directory.new_model() as draft:
                yield draft
        else:
            shutil.rmtree(self._directory.private("model"))
            yield (folder := self._directory.private("model"))
            self._kept = folder

    def hand_in(self) -> None:
        """In a new attempt, in which this worker may lead."""
        if self._kept and self._settings.membership.is_leader:
            with self._directory.new_model() as draft:
                shutil.copytree(self._kept, draft, copy_function=link, dirs_exist_ok=True)
            self.forget()

    def forget(self) -> None:
        if self._kept:
            shutil.rmtree(self._kept)
        self._kept = None
