"""One attempt in one pod: wait for the start, run the command, wait for the commit, report."""

from __future__ import annotations

import contextlib
import errno
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from keepstep.launcher import memory
from keepstep.launcher.gpus import GpuCheck
from keepstep.launcher.load import LoadMeter
from keepstep.launcher.preparation import Preparation
from keepstep.launcher.process import LogTail, ProcessGroup, RefusalError, say, start_script
from keepstep.launcher.sharing import keep_sharing, share
from keepstep.launcher.stacks import excerpt, force_dumps
from keepstep.launcher.standby import StandbyScript
from keepstep.protocol import disk, names, stacks
from keepstep.protocol.folder import (
    DRAFT,
    LIVE_LOG_TAIL,
    AttemptFolder,
    read_assignment,
    read_record,
    touch,
    write_record,
    write_termination_message,
    write_text,
)
from keepstep.protocol.interfaces import interface_of
from keepstep.protocol.records import (
    NEEDS_LIBRARY,
    STOP_MARGIN_SECONDS,
    Action,
    Activity,
    Assignment,
    Notice,
    Outcome,
    Phase,
    Progress,
    Report,
    StoreState,
    outcome_of,
)
from keepstep.protocol.slot import Slot

POLL_SECONDS = 0.05
# While a restart waits for this pod.
QUICK_POLL_SECONDS = 0.02
# The operator may hear of a crash only when the launcher exits, so a stalled store may not hold that up,
STALL_SECONDS_AFTER_CRASH = 20
# and neither may the hope to stay. The operator may hear of it from the leader, whom TensorFlow takes up to
# 10 s to tell.
LINGER_SECONDS = 15
# An operator that has answered with `Stop` may need this long to find the first cause.
LINGER_SECONDS_WHEN_HEARD = 90
# A script in an attempt that hangs can rarely save, so it gets this long to begin.
CHANCE_SECONDS = 5
_OVERDUE = (
    "The script has not stopped within {} s, and is killed. If a step takes that long, raise the pod's "
    "terminationGracePeriodSeconds."
)
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_EXIT_CODES = {
    Outcome.FINISHED: 0,
    Outcome.STOPPED: names.EXIT_STOPPED,
    Outcome.PEER_LOST: names.EXIT_PEER_LOST,
}


class Attempt:
    def __init__(
        self,
        command: Sequence[str],
        folder: AttemptFolder,
        standby: StandbyScript,
        gpus: GpuCheck,
        preparation: Preparation,
        terminated: Callable[[], bool],
    ) -> None:
        self._command, self._folder, self._standby = command, folder, standby
        self._gpus, self._preparation, self._terminated = gpus, preparation, terminated
        self._assignment = read_assignment() or Assignment(folder.attempt, Action.PREPARE)
        self._tail = LogTail()
        self._stacks = ""
        self._ran_out_of_room = False
        # The script has parked or warmed up, and so can park again if the attempt ends before it trains.
        self._was_kept = False
        self._notice: Notice | None = None
        self._end, self._exit_code = Report(), 0

    def run(self) -> None:
        oom_kills = memory.oom_kills()
        outcome, self._exit_code = self._run_script()
        if outcome == Outcome.FAILED:
            if cause := self._tail.torchrun_cause():
                self._say(cause)
            self._name_a_full_disk()
        self._end = Report(outcome=outcome, ended_at=time.time())
        # Only the container's exit would show that it ran out of memory.
        if self._may_stay() and memory.oom_kills() == oom_kills:
            self._end = replace(self._end, pending_exit_code=self._code())
        self._hand_over()
        crashed = outcome in (Outcome.FAILED, Outcome.PEER_LOST)
        self._await_commit(STALL_SECONDS_AFTER_CRASH if crashed else math.inf)

    def await_successor(self) -> AttemptFolder | None:
        began = time.monotonic()
        while not (self._terminated() or self._store().fatal or self._standby.crashed):
            told = self._assignment
            if told.attempt > self._folder.attempt:
                if (successor := AttemptFolder(self._folder.pod_dir, told.attempt)).path.exists():
                    return successor
            elif told.successor is None and time.monotonic() - began >= self._linger_seconds():
                break
            self._pause()
        return None

    def _linger_seconds(self) -> float:
        if not (self._end.pending_exit_code and self._assignment.may_stay):
            return 0
        return LINGER_SECONDS_WHEN_HEARD if self._assignment.action == Action.STOP else LINGER_SECONDS

    def report(self) -> int:
        if (store := self._store()).fatal:
            self._say(str(store.error))
            self._end = replace(self._end, outcome=Outcome.FAILED)
        end, log = self._end, self._tail.text()
        report = replace(self._folder.report(), outcome=end.outcome, ended_at=end.ended_at, log_tail=log)
        if self._ran_out_of_room and not report.storage_error:
            report = replace(report, storage_error=disk.FULL, disk_full=True)
        write_termination_message(report)
        return self._code()

    def _run_script(self) -> tuple[str, int]:
        try:
            group = self._start()
        except OSError as error:
            what = f"run {self._command[0]!r}" if self._preparation.is_done else "set up the code"
            self._say(f"Cannot {what}: {error.strerror or error}.")
            return Outcome.FAILED, 127
        except RefusalError as error:
            self._tail = self._preparation.tail
            self._say(str(error))
            error.record(self._folder)
            return Outcome.FAILED, 1
        if group is None:
            return Outcome.STOPPED, 0
        self._tail, over = group.tail, threading.Event()
        for number in _FORWARDED:
            signal.signal(number, lambda received, _: group.send(received))
        threading.Thread(target=keep_sharing, args=[self._folder, over], daemon=True).start()
        meter = LoadMeter(os.getpid(), with_root=False)
        threading.Thread(target=meter.keep_looking, args=[self._folder, over], daemon=True).start()
        stopping, exit_code = self._supervise(group)
        self._standby.park(group) if self._progress().is_parked else group.close()
        over.set()
        if not stopping and self._folder.released.exists() and not self._folder.waiting.exists():
            self._say(f"The script was started early and exited with code {exit_code}. It is run again.")
            self._folder.released.unlink()
            return self._run_script()
        return self._judge(exit_code, stopping), exit_code

    def _start(self) -> ProcessGroup | None:
        while not self._stop_wanted():
            if crashed := self._standby.crashed:
                return crashed
            self._preparation.raise_failure()
            if (told := self._assignment).action == Action.START and self._preparation.is_done:
                is_kept = self._standby.can_regroup
                group = self._standby.release(told)
                self._was_kept = is_kept and group is not None
                if group:
                    return group
                if self._store().resumed_step is not None and self._gpus.has_passed():
                    slot = Slot.from_environment()
                    variables = {**_torch_defaults(told, slot), **told.variables_for(slot)}
                    self._preparation.restore_code()
                    return start_script(self._command, self._folder, variables)
            self._pause()
        return None

    def _supervise(self, group: ProcessGroup) -> tuple[bool, int]:
        """Returns whether the script was told to stop, and its exit code."""
        stopping, chunks = False, 0
        while (exit_code := self._exit_code_of(group)) is None:
            if chunks != self._tail.chunks:
                chunks = self._tail.chunks
                with contextlib.suppress(OSError):  # a full disk
                    self._folder.printed.touch()
            if self._folder.hang.exists() or (self._stop_wanted() and not self._trains_on()):
                stopping = True
                self._stop(group)
            else:
                self._pause(group)
        return stopping or self._notice is not None, exit_code

    def _exit_code_of(self, group: ProcessGroup) -> int | None:
        """For a script that has parked, the one with which it would have exited."""
        if (code := group.exit_code()) is None and (progress := self._progress()).is_parked:
            return _EXIT_CODES[progress.activity]
        return code

    def _stops_by_itself(self, progress: Progress) -> bool:
        """A signal would also end the shell around a script that is to live on, and its helpers."""
        told = self._assignment
        is_sound = not (self._terminated() or self._folder.hang.exists() or told.stacks)
        meets = self._was_kept and progress.activity == Activity.STARTING
        runs = progress.activity in (Activity.STARTING, Activity.TRAINING, Activity.IDLE)
        return is_sound and told.keeps_pod and (meets or (runs and progress.can_regroup))

    def _trains_on(self) -> bool:
        """After the pod's SIGTERM, while its replacement starts. The library ends it sooner than this."""
        told, report = self._assignment, self._folder.report()
        if self._is_called_off() or not (told.may_hand_over and report.can_wait and report.first_step_time):
            return False
        if self._notice is None and report.activity == Activity.TRAINING:
            with contextlib.suppress(OSError):  # a full disk
                self._folder.leaving.touch()
                notice = Notice(time.time() + told.grace_seconds - STOP_MARGIN_SECONDS)
                write_record(self._folder.notice, notice)
                self._notice = notice
        goes_on = report.activity in (Activity.TRAINING, Activity.IDLE)
        return goes_on and self._notice is not None and time.time() < self._notice.stop_by

    def _judge(self, exit_code: int, told_to_stop: bool) -> str:
        report = self._folder.report()
        outcome = outcome_of(exit_code, report.activity, told_to_stop)
        if report.hang and outcome != Outcome.FINISHED:
            self._keep_stacks()
            self._say(f"The script {report.hang}. It was at:\n{excerpt(self._stacks).rstrip()}")
            return Outcome.FAILED
        # A peer that hung ends this script before the operator can ask for its stacks.
        cut_off = not told_to_stop and outcome != Outcome.FINISHED and report.activity != Activity.RAISED
        if cut_off and self._folder.stalled.exists():
            self._keep_stacks()
        if outcome == Outcome.FAILED and exit_code == 0 and report.activity != Activity.RAISED:
            self._say("The command exited with code 0, but its script was killed or called os._exit.")
        if outcome == Outcome.FINISHED and report.activity is None and self._assignment.default_shards:
            self._say(NEEDS_LIBRARY)
            return Outcome.FAILED
        # The library vouches for its own end. It may also have had no room to show that it was there.
        if outcome == Outcome.FINISHED and report.activity is None and disk.is_full(self._folder.pod_dir):
            self._say("The command exited with code 0, but what it wrote may have been cut short.")
            return Outcome.FAILED
        return outcome

    def _name_a_full_disk(self) -> None:
        """In the log's last line, which status shows. A save that fails takes its draft away again."""
        pod_dir, lines = self._folder.pod_dir, self._tail.text()[-LIVE_LOG_TAIL:].splitlines()
        complaints = [line for line in lines if os.strerror(errno.ENOSPC) in line]
        self._ran_out_of_room = disk.is_full(pod_dir) or any(str(pod_dir) in line for line in complaints)
        if self._ran_out_of_room:
            self._say(disk.FULL)
        elif complaints:
            cure = f"give the template a larger volume named {names.POD_VOLUME}"
            self._say(f"A disk is full. If it is {pod_dir}, {cure}.")

    def _stop(self, group: ProcessGroup) -> None:
        """Returns once the whole group is gone: a shell dies at once, while its script is still saving."""
        # A pod that is leaving is killed by the kubelet, at a time that we cannot know.
        grace = math.inf if self._terminated() else self._assignment.grace_seconds
        grace_for_save = math.inf
        if is_hung := self._folder.hang.exists() or self._assignment.stacks:
            force_dumps(self._folder, group.with_offspring())
            self._keep_stacks()
            grace, grace_for_save = min(grace, CHANCE_SECONDS), grace  # the save may be what hangs
        began = time.monotonic()
        touch(self._folder.leaving if self._terminated() else self._folder.staying)
        is_signalled = is_killed = False
        while group.exit_code() is None or group.send(0):
            if self._terminated():
                touch(self._folder.leaving)
            # The script moves on meanwhile, so all that follows goes by this one reading.
            written = read_record(self._folder.progress, Progress)
            if (progress := written or Progress()).is_parked:
                return
            by_itself = self._stops_by_itself(progress)
            if not (is_signalled or by_itself):
                is_signalled = group.send(signal.SIGTERM) and group.send(signal.SIGCONT)
            overdue = time.monotonic() - began > (grace_for_save if self._is_saving(progress) else grace)
            if overdue and not (is_killed or is_hung):
                self._say(_OVERDUE.format(grace))
            if overdue or (self._is_starting(written) and not by_itself):
                group.kill()
                is_killed = True
            self._pause(group)

    def _is_saving(self, progress: Progress) -> bool:
        """A script that is to live on may also wait for a peer's save. It notices if that peer is lost."""
        waits = progress.phase == Phase.SAVING and self._stops_by_itself(progress)
        return waits or (self._folder.outbox / DRAFT).exists()

    def _is_starting(self, progress: Progress | None) -> bool:
        """Before its first stage the library has nothing to save, and may be stuck waiting for a peer."""
        return progress.activity == Activity.STARTING if progress else self._folder.released.exists()

    def _keep_stacks(self) -> None:
        """Not in the tail, where they would push out the script's own last words."""
        if not self._stacks:
            self._stacks = stacks.of_the_hang(self._folder, own=self._folder.hang.exists())
            say(f"The script's stacks while it made no progress:\n{self._stacks.rstrip()}")
            with contextlib.suppress(OSError):  # a full disk
                write_text(self._folder.stacks, self._stacks)

    def _may_stay(self) -> bool:
        report = self._folder.report()
        refused = report.script_refusal or self._store().fatal or self._ran_out_of_room
        fit = report.can_wait and not (report.hang or self._terminated() or refused)
        return fit and self._assignment.may_stay and self._end.outcome != Outcome.FINISHED

    def _hand_over(self) -> None:
        share(self._folder)
        with contextlib.suppress(OSError):  # a full disk, which may be what the log is about
            self._folder.log.write_text(self._tail.text(), encoding="utf-8")
            self._folder.log.chmod(0o644)
        try:
            write_record(self._folder.ended, replace(self._end, log_tail=self._tail.text()[-LIVE_LOG_TAIL:]))
        except OSError:
            self._end = replace(self._end, pending_exit_code=None)
            with contextlib.suppress(FileNotFoundError):  # the agent has moved on to a later attempt
                touch(self._folder.ended)  # takes no block

    def _await_commit(self, stall_seconds: float) -> None:
        moved, moved_at = 0, time.monotonic()
        while not (self._folder.report().stored or (store := self._store()).fatal):
            if store.moved_bytes != moved:
                moved, moved_at = store.moved_bytes, time.monotonic()
            # Once we are told to stop, the operator or the kubelet sets the limit.
            stalled = time.monotonic() - moved_at > stall_seconds and not self._stop_wanted()
            if stalled or self._assignment.attempt > self._folder.attempt:
                return
            self._pause()

    def _pause(self, running: ProcessGroup | None = None) -> None:
        is_waited_for = self._standby.is_wanted or self._terminated()
        time.sleep(QUICK_POLL_SECONDS if is_waited_for else POLL_SECONDS)
        self._assignment = read_assignment() or self._assignment
        if self._terminated():
            self._standby.cancel()
        elif self._preparation.is_done:
            self._standby.update(self._assignment, self._folder, running)

    def _code(self) -> int:
        return _EXIT_CODES.get(self._end.outcome or "", self._exit_code or 1)

    def _progress(self) -> Progress:
        return read_record(self._folder.progress, Progress) or Progress()

    def _store(self) -> StoreState:
        return read_record(self._folder.store_state, StoreState) or StoreState()

    def _stop_wanted(self) -> bool:
        return self._terminated() or self._is_called_off()

    def _is_called_off(self) -> bool:
        told = self._assignment
        return told.action == Action.STOP or told.attempt > self._folder.attempt or self._store().fatal

    def _say(self, message: str) -> None:
        self._tail.add(f"keepstep: {message}\n".encode(errors="replace"))
        say(message)


def _torch_defaults(told: Assignment, slot: Slot) -> dict[str, str]:
    if os.environ.get(names.FRAMEWORK) != names.PYTORCH:
        return {}
    role, index = told.task_of(slot)
    own = told.cluster.get(role, [])[index : index + 1]
    defaults = {
        # torchrun passes a SIGTERM on, and would kill a script that is still saving 30 s later.
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(told.grace_seconds),
        # Gloo would go by the host's name, which on a node's network often means loopback.
        "GLOO_SOCKET_IFNAME": interface_of(own[0].rpartition(":")[0]) if own else None,
    }
    return {name: value for name, value in defaults.items() if value and name not in os.environ}
