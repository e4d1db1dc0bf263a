"""The agent's work in a trainer's pod: restore once, then commit whatever the script saves."""

import os
from functools import cached_property
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.folder import read_record, saved_checkpoints
from keepstep.protocol.records import Outcome, Report
from keepstep_agent.checkpoints.backlog import Backlog
from keepstep_agent.checkpoints.committing import Committer
from keepstep_agent.checkpoints.completing import Completer, NotYetError
from keepstep_agent.checkpoints.outbox import Outbox, discard
from keepstep_agent.checkpoints.outputs import Outputs
from keepstep_agent.checkpoints.restoring import Restorer, check_kind, mismatch
from keepstep_agent.config import Config
from keepstep_agent.plain_scripts.gathering import Gatherer
from keepstep_agent.plain_scripts.mirror import Mirror
from keepstep_agent.plain_scripts.sending import Sender
from keepstep_agent.project.outputs import OutputFiles
from keepstep_agent.status import POLL_SECONDS, Status, Task
from keepstep_agent.storage.store import Store

FOLDER_POLL_SECONDS = 0.1
ASK_AGAIN_SECONDS = 0.5
# How long a restart may wait for the log of a pod that leaves.
LOG_SECONDS = 0.3


class TrainerSync:
    def __init__(self, config: Config, status: Status, store: Store, earlier: Status | None) -> None:
        """`earlier` is of the pod's previous attempt, if that has work left."""
        backlog = Backlog(earlier, status)
        self._folder, self._status = status.folder, status
        self._outbox, self._mirror = Outbox(status), Mirror(status)
        self._restorer = Restorer(config, status, store, self._mirror, backlog)
        self._outputs, self._files = Outputs(config, status, store), OutputFiles(status, store)
        self._committer = Committer(config, status, store, self._outbox, self._outputs)
        self._store, self._has_launcher = store, config.has_launcher
        self._has_read_ranking = False
        # The script has ended, and all that it left is in the outbox.
        self._has_collected_all = False
        if status.now.resumed_step is not None:
            status.update(pending=True)
        # One may wait for the store, so another looks after the pod's disk.
        self.tasks: list[Task] = [self._use_store, self._watch_folder, self._files.look]
        self.tasks += [backlog.follow] if earlier else []

    def _use_store(self) -> float:
        status = self._status
        if status.now.resumed_step is None:
            return self._restorer.restore()
        if status.now.backlog:  # pruning would take its files for debris
            return status.poll_seconds
        is_last_round = self._has_collected_all
        try:
            checkpoint = self._commit_next(is_last=is_last_round)
        except NotYetError:
            return ASK_AGAIN_SECONDS
        if status.now.is_leader and not self._has_read_ranking:
            self._committer.read_catalog()
            self._has_read_ranking = True
        self._outputs.store_events()
        if checkpoint:
            return 0
        self._outputs.store_stacks()
        self._store_model()
        self._exchange_parts(is_last=is_last_round)
        if is_last_round and status.now.pending:
            self._outputs.store_events(now=True)
            # In a later attempt the script may be writing them again.
            self._files.store(status.now.writer, str(status.now.rank), is_last=not status.is_left_behind)
            self._outputs.store_log()
            status.record_error(None)
            self._outputs.offer_log(seconds=0 if status.has_successor else LOG_SECONDS)
            status.update(pending=False)
        return status.poll_seconds

    def _commit_next(self, *, is_last: bool) -> Path | None:
        with self._outbox.take() as checkpoint:
            if checkpoint and not self._has_parts and self._has_export_before(checkpoint):
                self._store_model()
            if checkpoint and (
                not self._has_parts or self._completer.complete_checkpoint(checkpoint, is_last=is_last)
            ):
                self._committer.commit(checkpoint)
        if checkpoint and self._has_parts:
            self._completer.fall_back()
        return checkpoint

    def _has_export_before(self, checkpoint: Path) -> bool:
        """A script that resumes from the checkpoint may never come to that export again."""
        saved_at = checkpoint.stat().st_mtime_ns
        return any(each.stat().st_mtime_ns <= saved_at for each in saved_checkpoints(self._folder.models))

    def _store_model(self) -> None:
        models = saved_checkpoints(self._folder.models)
        if models and self._has_parts:
            self._completer.complete_model(models[-1])
        self._outputs.store_model(models)

    def _exchange_parts(self, *, is_last: bool) -> None:
        now = self._status.now
        if not (self._has_parts and now.pending):
            return
        if not is_last:
            if not now.is_leader:
                self._sender.poll()
        # An agent may be restarted beside a script that goes on saving.
        elif self._folder.ended.exists() or not self._has_launcher:
            self._completer.close() if now.is_leader else self._sender.send_last()

    @property
    def _has_parts(self) -> bool:
        """Whether other pods than the leader's may write files of a checkpoint. Known after the restore."""
        return self._status.now.trainers > 1 and not self._folder.progress.exists()

    @cached_property
    def _completer(self) -> Completer:
        return Completer(self._status, Gatherer(self._status, self._store), self._mirror)

    @cached_property
    def _sender(self) -> Sender:
        return Sender(self._status, self._store)

    def _watch_folder(self) -> float:
        status = self._status
        ended = status.script_has_ended
        self._outbox.thin_out()
        if status.now.resumed_step is not None and not self._has_collected_all:
            self._collect(ended=ended)
            self._has_collected_all = ended
        return status.poll_seconds if status.polls_quickly else FOLDER_POLL_SECONDS

    def _collect(self, *, ended: bool) -> None:
        """The library fills the outbox itself. For a plain script, the leader's mirror does."""
        if self._folder.progress.exists():
            check_kind(self._folder, library=True)
            if ended and os.listdir(self._folder.mirrored):
                self._status.warn(f"The script uses the library, so {names.CHECKPOINT_DIR} was not stored.")
        elif self._status.now.is_leader and ended:
            self._collect_last_files()
        elif self._status.now.is_leader:
            self._mirror.poll()

    def _collect_last_files(self) -> None:
        # Without a launcher the outcome is not known here. The operator acts only on a finished pod's word.
        report = read_record(self._folder.ended, Report)
        outcome = report.outcome if report else None
        # One that was interrupted may have been about to call the library.
        if error := mismatch(self._folder, library=False):
            if outcome == Outcome.FINISHED:
                raise error
            if outcome is None:
                self._status.update(refusal_if_finished=error.refusal)
        self._mirror.stage_last(outcome)


def discard_saves(status: Status) -> float:
    """The only task of a job without storage."""
    status.update(resumed_step=0)
    for saved in (*saved_checkpoints(status.folder.outbox), *saved_checkpoints(status.folder.models)):
        discard(saved)
    return POLL_SECONDS
