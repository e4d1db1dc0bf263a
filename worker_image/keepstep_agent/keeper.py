"""The agent's work in a trainer's pod: restore once, then commit whatever the script saves."""

import logging
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import AttemptFolder, read_assignment, saved_checkpoints
from keepstep.protocol.records import Action, Output
from keepstep_agent.config import Config
from keepstep_agent.outbox import Outbox, discard
from keepstep_agent.resume import ResumePoint, resume
from keepstep_agent.state import POLL_SECONDS, Chore, State
from keepstep_agent.storage.catalog import Catalog
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import commit

CLAIM_POLL_SECONDS = 0.2

logger = logging.getLogger(__name__)


class Keeper:
    def __init__(self, config: Config, folder: AttemptFolder, state: State, store: Store | None) -> None:
        self._config, self._folder, self._state, self._store = config, folder, state, store
        self._outbox = Outbox(folder.outbox, state)
        self._catalog = Catalog(store) if store else None
        self._surveyed = False

    @property
    def chores(self) -> list[Chore]:
        """One waits for the store, so the other looks after the pod's disk."""
        return [self._use_store, self._tend_folder]

    def _use_store(self) -> float:
        if self._state.now.resumed_step is None:
            return self._restore()
        with self._outbox.take() as checkpoint:
            if checkpoint:
                self._commit(checkpoint)
                return 0
        if not self._surveyed:
            self._survey()
        self._commit_model()
        return POLL_SECONDS

    def _tend_folder(self) -> float:
        self._outbox.thin_out()
        return POLL_SECONDS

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
            return CLAIM_POLL_SECONDS
        step = point.manifest.step if point.manifest else 0
        logger.info("Attempt %d starts at step %d, as writer %d.", self._config.attempt, step, point.writer)
        if point.manifest:
            self._record(point.manifest)
        self._state.update(resumed_step=step, writer=point.writer)
        return 0

    def _commit(self, source: Path) -> None:
        if self._store:
            checkpoint = CheckpointId(self._state.now.writer, int(source.name))
            self._record(commit(self._store, checkpoint.folder, checkpoint, source))
            logger.info("Committed %s/%s.", self._store.url, checkpoint.folder)
            self._survey()

    def _record(self, manifest: Manifest) -> None:
        self._state.update(checkpoint=str(manifest.id), checkpoint_time=manifest.time)
        self._state.record_error(None)

    def _survey(self) -> None:
        if self._catalog and self._config.is_leader:
            self._state.record_best(self._catalog.read().ranking)
        self._surveyed = True

    def _commit_model(self) -> None:
        models = saved_checkpoints(self._folder.models)
        if models and self._store:
            name = CheckpointId(self._state.now.writer, int(models[-1].name))
            commit(self._store, f"models/{name}", name, models[-1])
            self._state.record_output(Output.MODEL, f"models/{name}")
            self._state.record_error(None)
        for model in models:
            discard(model)
