"""One call of `fit` or `steps` while it trains: what follows each step, when it saves, and how it ends."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, NoReturn

from keepstep._core.backend import B, Backend
from keepstep._core.checkpoint.checkpointer import Checkpointer
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.record import RunRecord, StageRecord
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.cluster.stop_votes import (
    ANSWER_SECONDS,
    CHECKSUM,
    HAS_DOUBT,
    WANTS_HISTORY,
    has_doubt,
    must_stop,
)
from keepstep._core.data.cursor import Cursor
from keepstep._core.data.source import DIFFERS, Batch, Key
from keepstep._core.errors import RegroupedError, RestoreError, peer_lost_after
from keepstep._core.exactness import Exactness
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.history import History
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.resuming.plan import Plan
from keepstep._core.resuming.restorer import Stored
from keepstep._core.stages.alignment import DRIFTED, Alignment
from keepstep._core.stages.drill import DrillTrace
from keepstep._core.stages.profiling import Profiling
from keepstep._core.stages.regrouping import Regrouping
from keepstep._core.stages.rescue import OrAlone, Rescue, never_alone
from keepstep._core.state.declaration import Declaration
from keepstep._core.state.train_state import TrainState
from keepstep.protocol.records import Activity, Phase


@dataclass(eq=False)
class Stage(Generic[B]):
    """`Stages` makes it."""

    number: int
    plan: Plan
    record: StageRecord
    state: TrainState
    declaration: Declaration
    boundary: B
    profiling: Profiling
    drill: DrillTrace
    # What the checkpoint has of it, if it is resumed.
    stored: Stored | None
    _run: RunRecord
    _backend: Backend[B]
    _checkpointer: Checkpointer
    _history: History
    _exactness: Exactness
    _shutdown: Shutdown
    _regrouping: Regrouping
    _alignment: Alignment
    _progress: ProgressReporter

    # The script's changes that may alter predictions, for as long as no step has been trained with them.
    unmeasured_change: str | None = None
    is_open: bool = False
    # Its loop has begun, and so a callback or a step may have changed the state.
    is_under_way: bool = False
    left_early: bool = False
    # Or only the leader does, because it was given callbacks of its own.
    all_hold_the_state: bool = True
    # How an evaluation goes on after a loss. Only the loop knows whether it can then end its step.
    or_alone: OrAlone = field(default_factory=lambda: never_alone)
    # The tensors as the stage ended, kept for the checkpoints of later stages.
    result: Snapshot = field(default=Snapshot({}, {}))
    # The leader has saved its end in this attempt, and may not have stored that yet.
    _end_is_in_doubt: bool = False
    # For a rescue of that end: its record, and the length of the history.
    _ending: tuple[StageRecord, int] | None = None
    _cursor: Cursor | None = None
    # The parts of each batch that the cursor gives.
    _held: range = range(0)
    # The worker that is to save at the next boundary, since a peer's pod has had its notice.
    _saver_on_notice: int | None = None
    # When this worker does that.
    _save_on_notice_at: float = math.inf

    @property
    def cursor(self) -> Cursor:
        assert self._cursor
        return self._cursor

    @property
    def run_step(self) -> int:
        return self._run.step

    @property
    def age(self) -> int:
        """With the seed, what the coming step's randomness derives from."""
        return self.record.origin + self.record.step

    @property
    def is_latest(self) -> bool:
        return self.number == len(self._run.stages) - 1

    @property
    def has_work_left(self) -> bool:
        return self.is_latest and not self.record.is_over

    def open(self) -> None:
        record, doubt, collective = self.record, self.plan.doubt, self._backend.collective
        if collective.group and self.has_work_left:
            collective.follow_group()  # here those who had to catch up meet the others
            if not (self.stored or record.step):
                self._alignment.take_leaders()
            if len(set(collective.exchange(self.plan.fingerprint.encode()))) > 1:
                doubt = doubt or f"From step {self.run_step} on, {DIFFERS}."
        if not self._open_data():
            doubt = doubt or f"After the restart, the data gave another batch for step {self.run_step}."
        self._exactness.agree(doubt)
        self.is_open = True
        self._backend.enter_stage(self._exactness.doubt)
        self._shutdown.listen()  # again, in case the script has set a handler of its own since
        before = sum(each.step for each in self._run.stages[: self.number])
        total = self.plan.steps and max(before + self.plan.steps, self.run_step)
        self._progress.announce(Activity.TRAINING, total_steps=total)

    def _open_data(self) -> bool:
        """For the parts that this worker holds now. Returns whether the last batch is as it was."""
        record, source, self._held = self.record, self.plan.source, self._backend.collective.held
        if not source:
            return True
        opening = partial(self._progress.during, Phase.OPENING_DATA)
        self._cursor = Cursor(source, Key(record.seed, record.origin), record.position, opening)
        # A finished stage is checked too where that costs nothing, since its history is given again.
        checks = self.has_work_left or (self.is_latest and source.in_memory)
        return not checks or self._cursor.resume(self._held)

    def take_again(self) -> Batch:
        """The last batch, with the parts that this worker holds now."""
        self._held = self._backend.collective.held
        return self.cursor.take_again()

    def seeds(self, steps: int) -> list[Any]:
        """Seed Python and NumPy for the coming steps, and return each step's seeds for the other streams."""
        seed = self.record.seed
        rank = 0 if self._backend.collective.shards else self._rank
        self.boundary.reseed_python(Purpose.TRAINING, seed, self.age, rank)
        return [self.boundary.seeds(Purpose.TRAINING, seed, self.age + each) for each in range(steps)]

    def vote(self) -> int:
        """What this worker tells the others in the coming step."""
        checksum = self._alignment.checksum(self.record.step)
        return self._shutdown.vote() + HAS_DOUBT * self._exactness.has_news + CHECKSUM * checksum

    def most_steps_after(self, steps: int) -> int | None:
        """How many one call may take once so many more are done, without passing a save or a drill's cue."""
        if self.drill.is_on or self.plan.profile:
            return 1
        return self._checkpointer.schedule.steps_until_due(self.run_step + steps)

    def count_steps(self, steps: int, examples: int, logs: Mapping[str, Any]) -> None:
        """Those since the collective's clock was started."""
        self.record.step += steps
        self._progress.record_steps(self.run_step, steps, examples, *self._backend.collective.clock.read())
        self.drill.after_steps(self.run_step, steps, logs)
        self.unmeasured_change = None
        if any(value != value for value in logs.values()):
            Snapshot(self.state.tensors(), self.state.learned()).require_finite(
                self._backend.codec, self.run_step
            )

    def must_stop(self, votes: Sequence[float]) -> bool:
        """All workers hold the same votes, so all stop here or none does."""
        if not any(votes):
            return False
        if (handover := self._shutdown.handover).hear(votes, self._rank):
            self._saver_on_notice = handover.saver if self.all_hold_the_state else 0
        return must_stop(votes, only_leader_can_save=not self.all_hold_the_state)

    def note_doubts(self, votes: Sequence[float]) -> None:
        """With a step's votes, before anything can rescue that step."""
        if len({vote // CHECKSUM for vote in votes}) > 1:
            self._exactness.doubt(DRIFTED.format(step=self.run_step))
        if has_doubt(votes):
            self._exactness.expect_doubt()

    def stop_if_voted(self, votes: Sequence[float]) -> None:
        if has_doubt(votes):
            with self._rescuing(self.snapshot):
                self._exactness.agree()
        # A worker's first process votes for its followers, and so comes before them as a saver.
        each = self._backend.collective.processes
        if self.must_stop([votes[rank - rank % each] % WANTS_HISTORY for rank in range(len(votes))]):
            self._progress.beat(Phase.SAVING)
            self.stop(self.snapshot())

    def stop(self, snapshot: Snapshot | None, *, is_live: bool = True, may_stay: bool = True) -> NoReturn:
        """Saves, and exits or regroups. Without a snapshot, nothing has changed since the last save.

        If the snapshot `is_live`, the script's objects are still as it has them.
        """
        checkpointer, collective = self._checkpointer, self._backend.collective
        self._progress.beat(Phase.SAVING)
        # Before another worker begins its save, which without pods goes to the same folder.
        checkpointer.background.finish()
        saver = self._shutdown.handover.saver if self.all_hold_the_state else 0
        backup, message = self._backup_for(saver), f"Stopped at step {self.run_step}"
        if snapshot is not None and checkpointer.writes:
            if saver or backup:
                with self._rescuing(lambda: snapshot, is_live=is_live and may_stay):
                    checkpointer.shared_history.share()
            if self._rank == backup:
                self._regrouping.mark_as_backup()
            if self._rank in (saver, backup):
                checkpointer.save(snapshot, stops=True)
            message += f"; worker {saver} saved it"
        self._history.flush()
        with contextlib.suppress(collective.Error):
            collective.gather(0)  # a worker that left early could cut off a peer's last all-reduce
        if may_stay and self._regrouping.is_possible():
            has_history = bool(self._rank == 0 or saver or backup) or not self._regrouping.has_told_rank
            self._regroup(Activity.STOPPED, f"{message}.", has_history, is_live=is_live)
        self._shutdown.exit(Activity.STOPPED, f"{message}.")

    def _backup_for(self, saver: int) -> int | None:
        """A second worker to save. Spot machines go in groups, and survivors cannot go back over a step."""
        others = (
            x for x in self._shutdown.handover.staying if x >= saver + self._backend.collective.processes
        )
        return next(others, None) if self._progress.can_regroup and self.all_hold_the_state else None

    def _outlive(self, loss: Exception, may_lead: bool) -> NoReturn:
        if self.record.step:
            self._regroup(Activity.PEER_LOST, peer_lost_after(self.run_step, loss), may_lead)
        self._backend.collective.go_on_alone(loss)
        self._open_data()
        raise RegroupedError

    def _regroup(self, activity: str, message: str, may_lead: bool, *, is_live: bool = True) -> NoReturn:
        self._checkpointer.background.finish()
        self._history.flush()
        if not self._regrouping.outlive_attempt(
            activity, message, self.run_step, is_live=is_live, may_lead=may_lead
        ):
            raise RestoreError
        self._saver_on_notice, self._save_on_notice_at = None, math.inf
        self.open()
        raise RegroupedError

    def save_if_due(self) -> None:
        checkpointer = self._checkpointer
        due = checkpointer.is_due() or not self.has_work_left
        if not self.has_work_left:
            with self._rescuing(self.snapshot):
                if self._alignment.has_drifted():
                    self._exactness.doubt(DRIFTED.format(step=self.run_step))
                    self._exactness.agree()
            self._end_is_in_doubt = True
        if self._saves_on_notice() or (self._rank == 0 and due):
            began = time.monotonic()
            with self._progress.during(Phase.SAVING):
                checkpointer.save(self.snapshot(), may_overlap=self.has_work_left)
            self._progress.record_save(time.monotonic() - began)
            checkpointer.schedule.note_save(began)

    def _saves_on_notice(self) -> bool:
        """All workers call it together. Before a stop, that save would only hold the stop's own up."""
        saver, self._saver_on_notice = self._saver_on_notice, None
        if saver and self._checkpointer.writes:
            with self._rescuing(self.snapshot):
                self._checkpointer.shared_history.share()
        # A survivor can rescue any step meanwhile, so it gives the operator time to call for the stop.
        may_wait = self._progress.can_regroup and not self._regrouping.has_told_rank
        if self._rank == saver:
            self._save_on_notice_at = time.monotonic() + ANSWER_SECONDS * may_wait
        # If the script asks for its rank meanwhile, the leader may have logged more. Then only a stop saves.
        has_history = may_wait or self._rank in (0, saver)
        if not has_history or time.monotonic() < self._save_on_notice_at:
            return False
        self._save_on_notice_at = math.inf
        return not self._shutdown.was_asked_to_stop()

    def rescue(self, *, may_share_history: bool) -> Rescue:
        """For as long as the workers stay the same."""
        return Rescue(
            self._run,
            self._checkpointer,
            self._backend.collective,
            self._progress,
            self._regrouping,
            self._outlive,
            all_hold_the_state=self.all_hold_the_state,
            may_share_history=may_share_history,
        )

    def _rescuing(
        self, snapshot: Callable[[], Snapshot], *, is_live: bool = True
    ) -> AbstractContextManager[None]:
        """At a step boundary. A peer may have died right after its part of the step's last sum."""
        return self.rescue(may_share_history=False).by(snapshot, is_live=is_live)

    def finish(self) -> None:
        self.is_open, self.or_alone = False, never_alone
        self._progress.beat(Phase.BETWEEN_STAGES)
        self.profiling.stop()
        self.result = self._checkpointer.lasting(self.snapshot())
        if self._end_is_in_doubt and self._progress.can_regroup:
            self._ending = copy.deepcopy(self.record), len(self._run.history)
        if self.is_latest and not self.left_early:  # which may be for an error
            self.drill.at_end(self.run_step, self._run.history)
        self._backend.leave_stage()
        if self._cursor:
            self._cursor.settle()
        # The same on every worker, and whether this process trained the stage or only restored it.
        self.boundary.reseed_alike(Purpose.AFTER_STAGE, self._run.seed, self.number)
        self._backend.reseed()
        self.boundary.leave_totals_with_leader()
        self._history.flush()
        self._checkpointer.background.finish()  # from here on, a SIGTERM ends the process at once
        self._progress.announce(Activity.IDLE)
        self._shutdown.exit_if_signalled()

    def rescue_result(self, *, may_save: bool) -> None:
        """Saves what the leader did as the stage ended, since it may be gone before it has stored that."""
        ending, self._ending = self._ending, None
        if not (may_save and ending):
            return
        run, (record, entries) = self._run, ending
        now, later = run.stages[-1], run.history[entries:]
        run.stages[-1], run.history[entries:] = record, []
        try:
            with self._progress.during(Phase.SAVING):
                self._checkpointer.keep_for_later_checkpoints(self.number, self.result)
                self._checkpointer.save(self.result, rescued=True)
        except OSError as error:
            warn(f"Step {run.step} could not be rescued: {error}")
        run.stages[-1], run.history[entries:] = now, later

    def leave(self) -> None:
        """End in the middle of a step. A `break` and an exception look alike, so nothing is saved yet."""
        if self.is_open:
            self.left_early = True
            self.record.step += 1  # gives this state a place after the last boundary's checkpoint
            self.finish()

    def snapshot(self) -> Snapshot:
        """Returns the tensors, and puts the rest of the state into the stage's record."""
        if self._cursor:
            self._cursor.note_last_batch(self._held)
        arrays: dict[str, Any] = {}
        self.record.objects = self.state.plain_values(arrays)
        self.record.optimizer_targets = self.state.optimizer_targets()
        return Snapshot(self.state.tensors() | arrays, self.state.learned(), self.state.frozen())

    @property
    def _rank(self) -> int:
        return self._backend.collective.rank
