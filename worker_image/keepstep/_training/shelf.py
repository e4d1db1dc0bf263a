"""Where checkpoints come from and go to: the agent's folders in a pod, else a local one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep._training.settings import Settings
from keepstep.protocol.folder import DRAFT, NOT_RESUMABLE, read_record, resumable, saved_checkpoints
from keepstep.protocol.records import StoreState

KEPT_LOCALLY = 2


class Shelf:
    def __init__(self, settings: Settings) -> None:
        self._pod = settings.pod
        self._folder = self._pod.outbox if self._pod else settings.local_folder
        # Holds the tensors of finished stages, which every later checkpoint includes.
        self.scratch = (self._pod.path if self._pod else self._folder) / f".stages-{settings.rank}"
        self.clear_scratch()

    def resume_point(self) -> Path | None:
        if self._pod is None:
            return next(filter(resumable, reversed(saved_checkpoints(self._folder))), None)
        store = read_record(self._pod.store_state, StoreState)
        if store is None or store.resumed_step is None:
            raise RuntimeError("The agent has not restored this pod's checkpoint, so training cannot start.")
        return self._pod.restored if store.resumed_step else None

    @contextmanager
    def new_checkpoint(self, step: int, *, can_resume: bool) -> Iterator[Path]:
        """Yields a folder to fill, which becomes a checkpoint in one move."""
        draft, final = self._folder / DRAFT, self._folder / str(step)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        yield draft
        if not can_resume:
            (draft / NOT_RESUMABLE).touch()
        if self._pod:
            # The agent may run as another user, and must read and then remove all this.
            for file in draft.iterdir():
                file.chmod(0o644)
            draft.chmod(0o777)
            draft.rename(final)
        else:
            self._keep_locally(draft, final)

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _keep_locally(self, draft: Path, final: Path) -> None:
        for file in draft.iterdir():
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        if final.exists():
            self._remove(final)
        draft.rename(final)
        for old in [each for each in saved_checkpoints(self._folder) if resumable(each)][:-KEPT_LOCALLY]:
            self._remove(old)

    def _remove(self, checkpoint: Path) -> None:
        # Renamed first: half of it, left by a crash, would pass for a whole checkpoint.
        trash = self._folder / ".trash"
        shutil.rmtree(trash, ignore_errors=True)
        shutil.rmtree(checkpoint.rename(trash))
