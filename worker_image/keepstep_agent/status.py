"""What the agent tells launcher, library and operator, and the loop that turns its errors into that."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from keepstep.protocol import disk
from keepstep.protocol.folder import HISTORY, AttemptFolder, read_record, write_record
from keepstep.protocol.records import Assignment, Output, Report, StoreState
from keepstep_agent.storage.errors import FatalError, StoreError
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.scores import Scored

POLL_SECONDS = 0.05
QUICK_POLL_SECONDS = 0.015
STORE_POLL_SECONDS = 0.03
# For all of a job's pods together: when a wait begins, and once it has lasted.
FIRST_STORE_POLLS_PER_SECOND = 2000
STORE_POLLS_PER_SECOND = 200
RETRY_SECONDS = 1
# Each try may fill the disk again, under a script that is about to save.
FULL_RETRY_SECONDS = 5

# Does a piece of work, and returns how many seconds to pause before the next.
Task = Callable[[], float]

logger = logging.getLogger(__name__)


class Status:
    def __init__(self, folder: AttemptFolder) -> None:
        self.folder = folder
        self._lock = threading.RLock()
        self._errors: dict[int, str] = {}
        self._furthest: dict[int, tuple[str, int]] = {}
        # An agent that crashed carries on where it was.
        self.now = read_record(folder.store_state, StoreState) or StoreState()
        self._written, self._write_error = self.now, ""
        # Not in the folder: an agent that is restarted after a SIGTERM finds the script still running.
        self.terminating = False
        self.launcher_has_ended = self.has_successor = False
        self.has_warned_of_pruning = False
        # A restart waits for this pod.
        self.polls_quickly = False
        # The pod has gone on to a later attempt. This one is over once it has no work left.
        self.is_left_behind = self.is_over = False

    @property
    def poll_seconds(self) -> float:
        """Between two looks at the pod's own files."""
        return QUICK_POLL_SECONDS if self.polls_quickly else POLL_SECONDS

    @property
    def script_has_ended(self) -> bool:
        return self.terminating or self.folder.ended.exists()

    @property
    def has_work_left(self) -> bool:
        """Its script has ended, and something still waits to be stored."""
        now = self.now
        return not now.fatal and (now.backlog or (now.pending and self.folder.ended.exists()))

    def update(self, **changes: Any) -> None:
        """What cannot be written now is written by a later call.

        The file is always a whole earlier state, in which more is pending, so its readers only wait longer.
        """
        with self._lock:
            if self.is_over:
                return
            if not self.now.fatal:
                self.now = replace(self.now, **changes)
            if self.now != self._written:
                try:
                    write_record(self.folder.store_state, self.now)
                    self._written = self.now
                except OSError as error:
                    self._write_error = _describe(error)

    def leave_pending(self) -> None:
        """At the exit. A script that still runs may save more, which its launcher must wait to see stored."""
        with self._lock:
            self.update(pending=True)
            self.is_over = True

    def report(self, *, live: bool = False) -> Report:
        """The folder's, and what the disk had no room for."""
        with self._lock:
            now, is_written = self.now, self.now == self._written
        report = self.folder.live_report() if live else self.folder.report()
        if live and self.launcher_has_ended and not self.folder.ended.exists():
            report = replace(report, was_killed=True)
        if is_written:
            return report
        error = now.error or self._write_error
        return replace(report, storage_error=error, disk_full=error == disk.FULL, refusal=now.refusal)

    def record_output(self, kind: str, path: str) -> None:
        with self._lock:
            self.update(outputs={**self.now.outputs, kind: path})

    def record_checkpoint(self, manifest: Manifest) -> None:
        self.update(checkpoint=str(manifest.id), checkpoint_time=manifest.time)
        if any(file.path == HISTORY for file in manifest.files):
            self.record_output(Output.HISTORY, f"{manifest.folder_of_files(manifest.id.folder)}/{HISTORY}")
        self.record_error(None)

    def record_best(self, ranking: Sequence[Scored]) -> None:
        if ranking:
            checkpoint, score = ranking[0]
            self.update(
                best_checkpoint=str(checkpoint),
                best_metric=score.objective,
                best_value=score.metrics[score.objective or ""],
                best_goal=score.goal,
            )

    def meter(self, transfer: str) -> Callable[[int], None]:
        """Counts one try's bytes. A retry counts only from where the thread's furthest try failed."""
        thread, done = threading.get_ident(), 0

        def count(size: int) -> None:
            nonlocal done
            done += size
            previous, furthest = self._furthest.get(thread, ("", 0))
            if previous != transfer or done > furthest:
                self._furthest[thread] = transfer, done
                with self._lock:
                    self.update(moved_bytes=self.now.moved_bytes + size)

        return count

    def warn(self, message: str) -> None:
        if message != self.now.warning:
            logger.warning("%s", message)
        self.update(warning=message)

    def record_error(self, message: str | None) -> None:
        """Each thread has its own, so that one's success does not hide another's failure."""
        with self._lock:
            self._errors[threading.get_ident()] = message or ""
            # A store that takes nothing may be why the disk is full.
            errors = filter(None, self._errors.values())
            self.update(error=min(errors, key=lambda each: each == disk.FULL, default=None))

    def repeat(self, task: Task) -> None:
        failures = 0
        while not (self.now.fatal or self.is_over):
            try:
                pause, failures = task(), 0
                self.record_error(None)
            except FatalError as error:
                logger.error("%s", error)
                self.update(error=str(error), fatal=True, refusal=error.refusal)
                return
            except Exception as error:
                pause = FULL_RETRY_SECONDS if disk.means_full(error) else RETRY_SECONDS
                failures += 1
                # The launcher takes a moment to open a private file to us.
                if failures > 2 or not isinstance(error, PermissionError):
                    self.record_failure(error)
            time.sleep(pause)

    def record_failure(self, error: Exception) -> None:
        message = _describe(error)
        if message not in self._errors.values():
            logger.warning("%s", message, exc_info=not isinstance(error, StoreError | OSError))
        self.record_error(message)


class StoreWait:
    """One in which all of a job's pods may be asking the store, while a restart waits for them."""

    def __init__(self) -> None:
        self._waited = 0.0

    def next_pause(self, assignment: Assignment | None) -> float:
        pods = sum(map(len, assignment.cluster.values())) if assignment else 0
        slowed = min(self._waited / 4, pods / STORE_POLLS_PER_SECOND)
        pause = max(STORE_POLL_SECONDS, pods / FIRST_STORE_POLLS_PER_SECOND, slowed)
        self._waited += pause
        return pause


def _describe(error: Exception) -> str:
    if disk.means_full(error):
        return disk.FULL
    message = str(error) if isinstance(error, StoreError) else f"Cannot move a checkpoint: {error}"
    if isinstance(error, PermissionError):
        message += ". Give the trainer a runAsUser other than 0, and the agent runs as that user."
    return message
