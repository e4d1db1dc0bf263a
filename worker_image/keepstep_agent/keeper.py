"""The agent's work for one attempt: restore once, then commit whatever the library puts in the outbox."""

import logging
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import (
    AttemptFolder,
    read_assignment,
    read_record,
    resumable,
    saved_checkpoints,
    write_record,
)
from keepstep.protocol.records import Action, StoreState
from keepstep_agent.config import Config
from keepstep_agent.errors import FatalError, StoreError
from keepstep_agent.manifest import Manifest
from keepstep_agent.resume import ResumePoint, resume
from keepstep_agent.store import Store
from keepstep_agent.transfer import commit

POLL_SECONDS = 0.05
CLAIM_POLL_SECONDS = 0.2
RETRY_SECONDS = 1

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, config: Config, folder: AttemptFolder, store: Store | None) -> None:
        self._config, self._folder, self._store = config, folder, store
        # An agent that crashed carries on where it was.
        self._state = read_record(folder.store_state, StoreState) or StoreState()

    def run(self) -> None:
        while not self._state.fatal:
            self._guarded(self._restore if self._state.resumed_step is None else self._commit_next)

    def _guarded(self, work: Callable[[], float]) -> None:
        try:
            pause = work()
        except FatalError as error:
            logger.error("%s", error)
            self._update(error=str(error), fatal=True)
            return
        except Exception as error:
            message = str(error) if isinstance(error, StoreError) else f"Cannot move a checkpoint: {error}"
            if message != self._state.error:
                logger.warning("%s", message, exc_info=not isinstance(error, StoreError | OSError))
            self._update(error=message)
            pause = RETRY_SECONDS
        time.sleep(pause)

    def _restore(self) -> float:
        assignment = read_assignment()
        if assignment is None or assignment.action != Action.START:
            return POLL_SECONDS
        point: ResumePoint | None = ResumePoint(writer=0, manifest=None)
        if self._store:
            point = resume(
                self._store,
                self._folder.restored,
                job_uid=self._config.job_uid,
                attempt=self._config.attempt,
                leader=self._config.is_leader,
                checkpointed=assignment.checkpointed,
            )
        if point is None:
            self._update(error=None)
            return CLAIM_POLL_SECONDS
        step = point.manifest.step if point.manifest else 0
        logger.info("Attempt %d starts at step %d, as writer %d.", self._config.attempt, step, point.writer)
        self._update(resumed_step=step, writer=point.writer, error=None, **_latest(point.manifest))
        return 0

    def _commit_next(self) -> float:
        waiting = saved_checkpoints(self._folder.outbox)
        if not waiting:
            return POLL_SECONDS
        # A slow store gets the newest state instead of a growing backlog.
        newest = next((path for path in reversed(waiting) if resumable(path)), waiting[0])
        for superseded in waiting[: waiting.index(newest)]:
            _discard(superseded)
        if self._store:
            checkpoint = CheckpointId(self._state.writer, int(newest.name))
            self._update(error=None, **_latest(commit(self._store, checkpoint, newest)))
            logger.info("Committed %s/%s.", self._store.url, checkpoint.folder)
        _discard(newest)
        return 0

    def _update(self, **changes: Any) -> None:
        state = replace(self._state, **changes)
        if state != self._state:
            write_record(self._folder.store_state, state)
            self._state = state


def _latest(manifest: Manifest | None) -> dict[str, Any]:
    if manifest is None:
        return {}
    return {"checkpoint": str(CheckpointId(manifest.writer, manifest.step)), "checkpoint_time": manifest.time}


def _discard(checkpoint: Path) -> None:
    # Renamed first: half of it, left by a crash, would pass for a whole checkpoint.
    shutil.rmtree(checkpoint.rename(checkpoint.with_name(f".discarded-{checkpoint.name}")))
