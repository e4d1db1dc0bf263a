"""The next attempt's script, started early so that its imports are done by the time it is needed.

Nothing that befalls it counts. If it is gone at the attempt's start, the script is started then. A script
with shards is its own standby: it parks when its attempt ends, and is released into the next.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from keepstep.launcher import memory
from keepstep.launcher.process import ProcessGroup, say, start_script
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_record, write_record
from keepstep.protocol.records import Action, Assignment, Progress, Standby

MEMORY_SECONDS = 0.1


class StandbyScript:
    def __init__(self, command: Sequence[str], pod_dir: Path, restore_code: Callable[[], None]) -> None:
        self._command, self._pod_dir, self._restore_code = command, pod_dir, restore_code
        self._folder: AttemptFolder | None = None
        self._group: ProcessGroup | None = None
        self._promised: Standby | None = None
        self._waits_for_room = self._has_failed = False
        self._joins = False
        # A script that has parked or warmed up is fit for any attempt. This says that it is ready.
        self._kept: Callable[[], bool] | None = None
        self._measured_at = 0.0
        # A newcomer's, which must not get to stop the workers that train.
        self.crashed: ProcessGroup | None = None

    @property
    def is_wanted(self) -> bool:
        return self._folder is not None

    @property
    def can_regroup(self) -> bool:
        return self._kept is not None

    def park(self, group: ProcessGroup) -> None:
        self._end()
        self._group, self._kept = group, lambda: True

    def update(self, assignment: Assignment, current: AttemptFolder, running: ProcessGroup | None) -> None:
        """`running` is the current attempt's script, which comes first in all things."""
        own = self._folder and self._folder.attempt
        if assignment.action == Action.START and assignment.attempt == own:
            return
        if assignment.successor != own:
            self._withdraw()
            if assignment.successor:
                self._folder = AttemptFolder(self._pod_dir, assignment.successor)
        if (folder := self._folder) is None or not folder.path.exists():  # the agent makes it
            return
        self._joins = assignment.joins
        if running and not self._group and (not assignment.may_hand_over or _can_regroup(current)):
            self._waits_for_room = True
        if self._group:
            self._watch(self._group, running)
        elif running and not self._waits_for_room and (why := _why_not_beside(running, current)):
            self._postpone(why, running)
        elif not (self._has_failed or (running and self._waits_for_room)):
            self._start(folder, is_alone=running is None)
        waits = self._group is None or (self._kept or folder.waiting.exists)()
        promise = Standby(folder.attempt, ready=waits and not self.crashed)
        if promise != self._promised:
            with contextlib.suppress(OSError):  # a full disk, and then the operator replaces the pod
                write_record(folder.standby, promise)
                self._promised = promise

    def release(self, assignment: Assignment) -> ProcessGroup | None:
        """Lets it go on as that attempt's script, if it is there to do so."""
        folder, group = AttemptFolder(self._pod_dir, assignment.attempt), self._group
        is_for_it = self._kept or (self._folder and self._folder.attempt == folder.attempt)
        if not (is_for_it and group and group.exit_code() is None):
            self.cancel()
            return None
        folder.started.touch()
        write_record(folder.released, assignment)
        self._group = None
        self.cancel()
        return group

    def cancel(self) -> None:
        self._kept = None
        self._withdraw()

    def _withdraw(self) -> None:
        if not self._kept:
            self._end()
        if self._folder:
            self._folder.standby.unlink(missing_ok=True)
        self._folder = self._promised = None
        self._waits_for_room = self._has_failed = False

    def _start(self, folder: AttemptFolder, *, is_alone: bool) -> None:
        try:
            if is_alone:
                self._restore_code()
            folder.waiting.unlink(missing_ok=True)
            self._group = start_script(self._command, folder, {names.STANDBY: "true"})
            self._kept = folder.waiting.exists if self._joins else None
        except OSError:
            self._has_failed = True

    def _watch(self, group: ProcessGroup, running: ProcessGroup | None) -> None:
        if (code := group.exit_code()) and self._joins and not running:
            self._end()
            self.crashed, self._has_failed = group, True
        elif code is not None:
            self._postpone(f"it exited with code {code} ahead of its attempt", running)
        elif running and time.monotonic() - self._measured_at > MEMORY_SECONDS:
            self._measured_at = time.monotonic()
            if memory.room({group.id, running.id}) < 0:
                self._postpone("the pod's memory ran low", running)

    def _postpone(self, why: str, running: ProcessGroup | None) -> None:
        self._end()
        self._waits_for_room, self._has_failed = True, running is None
        say(f"The next attempt's script starts later, since {why}.")

    def _end(self) -> None:
        if self._group:
            self._group.close()
        self._group = self._kept = None


def _can_regroup(current: AttemptFolder) -> bool:
    return (read_record(current.progress, Progress) or Progress()).can_regroup


def _why_not_beside(running: ProcessGroup, current: AttemptFolder) -> str | None:
    progress = read_record(current.progress, Progress)
    if progress is None or not progress.can_wait:
        return "this one has not shown that it can wait"
    if progress.waiting_bytes is None:
        return "it uses a GPU before keepstep.init()"
    if progress.waiting_bytes > memory.room({running.id}):
        return f"the pod lacks the {progress.waiting_bytes >> 20} MiB that it would take"
    return None
