"""Commits a checkpoint from the outbox, and then prunes the older ones."""

import logging
import time
from dataclasses import replace
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import read_assignment, saved_checkpoints
from keepstep.protocol.records import NEEDS_LIBRARY, Refusal
from keepstep_agent.checkpoints.outbox import Outbox, unconfirmed_best_step
from keepstep_agent.checkpoints.outputs import Outputs
from keepstep_agent.checkpoints.restoring import check_kind
from keepstep_agent.config import Config
from keepstep_agent.status import Status, StoreWait
from keepstep_agent.storage import pruning, transfer
from keepstep_agent.storage.appending import Appending
from keepstep_agent.storage.catalog import Catalog, Contents
from keepstep_agent.storage.claims import check_claim
from keepstep_agent.storage.errors import FatalError, StoreError, SupersededError, TransientError
from keepstep_agent.storage.manifest import MIRROR, Manifest
from keepstep_agent.storage.sharing import Sharing
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.uploader import Turn, is_anothers

logger = logging.getLogger(__name__)


class Committer:
    def __init__(
        self, config: Config, status: Status, store: Store, outbox: Outbox, outputs: Outputs
    ) -> None:
        self._config, self._status, self._store, self._outbox = config, status, store, outbox
        self._outputs = outputs
        self._catalog = Catalog(store, config.objective)
        self._sharing = Sharing(store, keeps_several=config.keep.last > 1)
        self._appending = Appending(keeps_several=config.keep.last > 1)
        self._slot = str(config.slot)
        self._turn: Turn | None = None
        self._has_aborted_uploads = False

    def commit(self, source: Path) -> None:
        try:
            self._commit(source)
        except SupersededError:
            if not self._status.has_successor:
                raise
            logger.info("Step %s is not stored, since the next attempt has begun from another.", source.name)

    def _commit(self, source: Path) -> None:
        status, store = self._status, self._store
        check_kind(status.folder, library=not (source / MIRROR).is_dir())
        if (source / MIRROR).is_dir() and (told := read_assignment()) and told.default_shards:
            raise FatalError(NEEDS_LIBRARY, Refusal.SCRIPT_UNSUPPORTED)
        checkpoint = CheckpointId(status.now.writer, int(source.name))
        turn, count, wait = self._turn_for(checkpoint, source), status.meter(checkpoint.folder), StoreWait()
        while not turn.has_come():
            if others := transfer.read_manifest(store, checkpoint.folder):
                logger.info("Another pod has stored step %d.", checkpoint.step)
                status.record_checkpoint(others)
                return
            if status.is_over:
                return
            count(1)  # or the launcher would take the wait for a store that stalls
            time.sleep(wait.next_pause(read_assignment()))

        def progress(size: int) -> None:
            count(size)
            turn.beat()

        # A script that resumes from this checkpoint may never come to its last export again.
        self._outputs.store_backup_model(progress)
        began = time.time()
        manifest = transfer.commit(
            store,
            checkpoint.folder,
            checkpoint,
            source,
            lambda: check_claim(store, checkpoint, self._config.job_uid),
            progress,
            subfolder=turn.subfolder,
            best_step=unconfirmed_best_step(source, status.now),
            share=lambda: self._sharing.store(checkpoint, source, progress),
            send=self._appending.upload,
        )
        turn.end()
        status.record_checkpoint(manifest)
        status.update(commit_seconds=round(time.time() - began, 3))
        is_of_this_turn = manifest.subfolder == turn.subfolder
        if is_of_this_turn and not manifest.has_sizes_of(source):
            status.warn(f"Step {manifest.step} was saved twice with different files. The first stands.")
        logger.info("Committed %s/%s.", store.url, checkpoint.folder)
        # The next attempt waits for this, and will prune in its turn.
        if status.now.is_leader and not status.has_successor:
            self._prune(manifest)
        # An older manifest is of another upload, whose bytes need not be these.
        is_ours = is_of_this_turn and manifest.time >= round(began, 3) and not manifest.mirrored
        if is_ours and (status.has_successor or status.script_has_ended):
            self._outbox.move_to_cache(source, manifest)

    def read_catalog(self) -> Contents:
        """Also notes the run's best checkpoint."""
        contents = self._catalog.read()
        self._status.record_best(contents.ranking)
        return contents

    def _turn_for(self, checkpoint: CheckpointId, source: Path) -> Turn:
        if self._turn is None or self._turn.checkpoint != checkpoint:
            self._turn, folder = Turn(self._store, checkpoint, self._slot), self._status.folder
            if folder.backup.exists() and source == saved_checkpoints(folder.outbox)[-1]:
                self._turn.give_way()
        return self._turn

    def _prune(self, committed: Manifest) -> None:
        contents = self.read_catalog()
        if not committed.resumable:
            return
        try:
            # A peer may still be uploading the step before, and would commit what is left of it.
            abandoned = [
                each
                for each in contents.uncommitted
                if each.writer != committed.writer or not is_anothers(self._store, each, self._slot)
            ]
            keep = replace(self._config.keep, first_writer=self._status.now.first_writer)
            pruning.prune(self._store, replace(contents, uncommitted=abandoned), keep, committed.id)
            if not self._has_aborted_uploads:
                self._has_aborted_uploads = True
                pruning.abort_uploads_before(self._store, committed.id)
        except StoreError as error:
            self._catalog.forget()
            if isinstance(error, TransientError):
                # Raising would hold newer checkpoints back behind this one, which is committed.
                logger.warning("Pruning waits for the next commit. %s", error)
            elif not self._status.has_warned_of_pruning:  # a key that may not delete costs space, not the job
                self._status.has_warned_of_pruning = True
                self._status.warn(pruning.warning_of(error))
