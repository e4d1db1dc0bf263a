"""Stores what is not a checkpoint: the exported model, TensorBoard's events, a log and stacks."""

import io
import threading
import time
from contextlib import suppress
from pathlib import Path

from keepstep.protocol import stacks
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import read_record, saved_checkpoints
from keepstep.protocol.records import Outcome, Output, Report
from keepstep_agent.checkpoints.outbox import discard
from keepstep_agent.config import Config
from keepstep_agent.status import Status
from keepstep_agent.storage import layout
from keepstep_agent.storage.claims import highest_writer
from keepstep_agent.storage.errors import LockedError, StoreError
from keepstep_agent.storage.files import list_files, open_file
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import Progress, commit, upload

EVENTS_SECONDS = 30
# A file is sent whole, so a long run sends it more rarely.
EVENTS_BYTES_PER_SECOND = 200_000


class Outputs:
    def __init__(self, config: Config, status: Status, store: Store) -> None:
        self._config, self._folder, self._status, self._store = config, status.folder, status, store
        self._events: dict[str, tuple[int, int]] = {}
        self._events_due = 0.0

    def store_model(self, models: list[Path]) -> None:
        """The last of them."""
        if models:
            self._commit_model(models[-1])
        for model in models:
            discard(model)

    def store_backup_model(self, progress: Progress) -> None:
        """Unless the leader has stored its own. That may only be slow, so the files go into a subfolder."""
        for model in saved_checkpoints(self._folder.backup_models)[-1:]:
            self._commit_model(model, progress, f"upload-{self._config.slot}")

    def _commit_model(
        self, model: Path, progress: Progress | None = None, subfolder: str | None = None
    ) -> None:
        name = CheckpointId(self._status.now.writer, int(model.name))
        folder = layout.model_folder(name)
        commit(
            self._store,
            folder,
            name,
            model,
            progress=progress or self._status.meter(folder),
            subfolder=subfolder,
        )
        self._status.record_output(Output.MODEL, folder)
        self._status.record_error(None)

    def store_events(self, *, now: bool = False) -> None:
        if not self._folder.tensorboard.exists() or not (now or time.monotonic() >= self._events_due):
            return
        # These grow, so they are the only objects that are replaced, and each writer has its own.
        folder = f"{layout.TENSORBOARD}/{self._status.now.writer:06d}"
        for path, about in list_files(self._folder.tensorboard).items():
            if self._events.get(path) != (version := (about.st_size, about.st_mtime_ns)):
                try:
                    upload(self._store, folder, self._folder.tensorboard, path)
                except LockedError:
                    self._status.warn(f"TensorBoard's events end early, since {self._store.url} is locked.")
                self._events[path] = version
                pause = max(EVENTS_SECONDS, about.st_size / EVENTS_BYTES_PER_SECOND)
                self._events_due = max(self._events_due, time.monotonic() + pause)
                self._status.record_output(Output.TENSORBOARD, folder)

    def store_stacks(self) -> None:
        if Output.STACKS in self._status.now.outputs or not self._folder.stacks.exists():
            return
        with open_file(self._folder.path, self._folder.stacks.name) as file:
            text = file.read(stacks.POD_BYTES)
        # The evaluator is no writer, and may hang again within one attempt of the trainers.
        folder = f"{layout.STACKS}/{self._status.now.writer or highest_writer(self._store):06d}"
        self._store.upload(f"{folder}/{self._config.slot}.txt", io.BytesIO(text), len(text))
        self._status.record_output(Output.STACKS, folder)

    def store_log(self) -> None:
        if path := self._store_log_after(Outcome.FAILED, Outcome.PEER_LOST, Outcome.FINISHED):
            self._status.record_output(Output.LOG, path)

    def offer_log(self, *, seconds: float) -> None:
        """That of a script which was told to stop. It is worth one try, a short wait, and no error."""

        def store() -> None:
            with suppress(StoreError, OSError):
                self._store_log_after(Outcome.STOPPED)

        (thread := threading.Thread(target=store, daemon=True)).start()
        thread.join(seconds)

    def _store_log_after(self, *outcomes: str) -> str | None:
        ended, config = read_record(self._folder.ended, Report), self._config
        if not (ended and ended.outcome in outcomes and self._folder.log.exists()):
            return None
        path = f"{layout.logs_folder(config.job_uid)}/{config.slot}-{self._folder.attempt}.log"
        with open_file(self._folder.path, self._folder.log.name) as log:
            self._store.create(path, log.read(1 << 20))
        return path
