"""The run's stages in their order. After a restart the script calls them again, and meets the stored ones."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic

from keepstep._core.backend import B, Backend
from keepstep._core.checkpoint.checkpointer import Checkpointer
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.record import RunRecord, StageRecord
from keepstep._core.cluster.collective import FINISH_SECONDS
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.errors import RefusedError, RestoreError, peer_lost_after
from keepstep._core.exactness import Exactness
from keepstep._core.reporting.history import History, as_number
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.reporting.summary import entries_in
from keepstep._core.resuming.parameters import Parameters
from keepstep._core.resuming.plan import Plan
from keepstep._core.resuming.restorer import Restorer
from keepstep._core.resuming.warm_start import WarmStart
from keepstep._core.settings import Settings
from keepstep._core.stages.alignment import Alignment
from keepstep._core.stages.drill import DrillTrace
from keepstep._core.stages.profiling import Profiling
from keepstep._core.stages.regrouping import Regrouping
from keepstep._core.stages.rescue import T
from keepstep._core.stages.stage import Stage
from keepstep._core.state.changes import Effect, listed
from keepstep._core.state.declaration import Declaration
from keepstep._core.state.train_state import TrainState
from keepstep.protocol.records import Activity, Phase


@dataclass(eq=False)
class Stages(Generic[B]):
    """A stage begins in three steps: `create`, `restore` if it is resumed, and `open`."""

    # The evaluator's is that of the checkpoint which it has last looked at.
    record: RunRecord
    resumed_from: Path | None
    _settings: Settings
    _backend: Backend[B]
    _directory: Directory
    _checkpointer: Checkpointer
    _restorer: Restorer
    _warm_start: WarmStart
    _parameters: Parameters
    _history: History
    _exactness: Exactness
    _shutdown: Shutdown
    regrouping: Regrouping
    _progress: ProgressReporter

    begun: int = 0
    # The last that was opened.
    current: Stage[B] | None = None
    # The number of the one that is between `create` and its end.
    _unended: int | None = None
    # Of a new stage whose workers lost each other as it opened. It may have used the warm start up.
    _set_aside: StageRecord | None = None
    # The objects that are to be restored next have been trained, and are not as a new process has them.
    _has_trained: bool = False
    # So many stages have their description. Checkpoints share those files, so each is written only once.
    _described: int = 0

    @property
    def are_scored(self) -> bool:
        """In the evaluator, which scores each stage's checkpoints in place of training."""
        return self._settings.membership.is_evaluator

    @property
    def next_stored(self) -> StageRecord | None:
        """What the checkpoint has of the stage that is to begin next."""
        return self.record.stages[self.begun] if self.begun < len(self.record.stages) else None

    @property
    def is_between(self) -> bool:
        """Or before the first, or after the last."""
        return self._unended is None

    def or_alone(self, ask: Callable[[], T]) -> T:
        """For each batch of `evaluate`, wherever the script calls that."""
        if self.current and not self.is_between:
            answer: T = self.current.or_alone(ask)
            return answer
        self._backend.collective.require_peers(after_a_while=True)
        if self._shutdown.was_asked_to_stop(FINISH_SECONDS) and self.is_between:
            self._shutdown.exit(Activity.STOPPED, "Stopped in the middle of an evaluation.")
        return self._backend.collective.or_alone(ask)

    def regroup(self, place: int | None) -> None:
        """Outside a stage, after a loss or a stop."""
        collective, regrouping = self._backend.collective, self.regrouping
        step = sum(each.step for each in self.record.stages[: self.begun])
        activity, message = Activity.STOPPED, f"Stopped at step {step}."
        if collective.loss:
            activity, message = Activity.PEER_LOST, peer_lost_after(step, collective.loss)
        if not regrouping.is_possible():
            self._shutdown.exit(activity, message)
        last, leads, is_live = self.current, collective.rank == 0, self.next_stored is None
        is_alike = not regrouping.has_told_rank and (not last or last.all_hold_the_state)
        may_save = is_live and is_alike and not (leads or self._settings.membership.process)
        if last:
            last.rescue_result(may_save=may_save)
        self._history.flush()
        is_live = regrouping.outlive_attempt(
            activity, message, step, is_live=is_live, may_lead=leads or is_alike, place=place
        )
        if not (is_live or self.next_stored):
            regrouping.start_again("the checkpoint lacks what it has done outside its stages")
        if self.begun:
            self._progress.beat(Phase.BETWEEN_STAGES)
            self._progress.announce(Activity.IDLE)

    @contextmanager
    def outliving_losses(self, can_restore: Callable[[StageRecord], bool] = lambda _: True) -> Iterator[None]:
        """Around a stage from `create` on. If it swallows an error, the stage is to begin again.

        The process is then in a later attempt, and restores that one's checkpoint as a newcomer does.
        """
        number, previous, collective = self.begun, self.current, self._backend.collective
        self._unended = number
        try:
            yield
            return
        except RestoreError:
            pass
        except collective.Error as error:
            if not (collective.is_peer_loss(error) and self.regrouping.is_possible()):
                raise
            trained = [each for each in self.record.stages[number:] if each.step]
            if not (trained or (self.current is not previous and self.current and self.current.is_under_way)):
                self._backend.leave_stage()
                self.current, self.begun = previous, number
                self._set_aside = self.record.stages.pop() if self.next_stored else self._set_aside
                collective.go_on_alone(error)
                self.regroup(None)
                return
            if not any(map(can_restore, trained)):
                raise
            self._checkpointer.background.finish()
            self._history.flush()
            step, message = self.record.step, peer_lost_after(self.record.step, error)
            self.regrouping.outlive_attempt(Activity.PEER_LOST, message, step, is_live=False, may_lead=False)
        finally:
            if self._unended == number:  # a loop that the script has left may end after later stages
                self._unended = None
        if self.current:
            self.current.profiling.stop()
        self._backend.leave_stage()
        self.current, self.begun, self._has_trained = None, number, True
        if not can_restore(self.record.stages[number]):
            self.regrouping.start_again("its validation data cannot be read a second time")

    def create(
        self, state: TrainState, plan: Plan, declared: Declaration, boundary: B | None = None
    ) -> Stage[B]:
        """`declared` is of the state as the script made it, before any step."""
        self.regrouping.join_if_new()
        self._end_previous()
        self._progress.beat(Phase.PREPARING)
        backend, number, stored = self._backend, self.begun, None
        boundary = boundary or backend.boundary(state)
        profiling = Profiling(plan.profile, backend, self._directory.tensorboard, self._progress)
        # The leader's, so that all workers take up the same changes.
        own = declared.to_json().encode()
        declaration = Declaration.from_json(backend.collective.from_leader(own))
        if self._checkpointer.writes and number >= self._described:
            state.describe(declaration, self._directory.scratch, number)
            self._described = number + 1
        if self.resumed_from and self.next_stored:
            stored = self._restorer.compare(state, plan, declaration, self.resumed_from, self.record, number)
            self._set_aside = None
        return Stage(
            number,
            plan,
            stored.record if stored else self._new_record(state, plan, declaration),
            state,
            declaration,
            boundary,
            profiling,
            DrillTrace(self._settings.drill, state, number),
            stored,
            self.record,
            backend,
            self._checkpointer,
            self._history,
            self._exactness,
            self._shutdown,
            self.regrouping,
            Alignment(state, backend.collective, backend.codec, self._directory),
            self._progress,
            unmeasured_change=self.current.unmeasured_change if self.current else None,
        )

    def restore(self, stage: Stage[B]) -> None:
        assert stage.stored
        has_trained, self._has_trained = self._has_trained, False
        try:
            self._restorer.restore(stage.state, stage.stored, stage.plan.length)
        except RefusedError:
            if has_trained:
                self.regrouping.start_again("training has added to its state since the checkpoint")
            raise
        if has_trained and not stage.record.has_objects(stage.state.plain_values({})):
            self.regrouping.start_again("a change to its state since the checkpoint cannot be undone")

    def open(self, stage: Stage[B]) -> None:
        if found := stage.stored.changes if stage.stored else []:
            self._restorer.take_up(found, self.record, stage.number, trains_on=stage.has_work_left)
        if predicting := [each for each in found if each.effect is Effect.ON_PREDICTIONS]:
            stage.unmeasured_change = listed(predicting)
        if self.current and stage.declaration.trains_another_than(self.current.declaration):
            self._say_what_the_best_spans(stage.number)
        self.current, self.begun = stage, stage.number + 1
        stage.open()
        if self._settings.membership.is_leader:
            self._parameters.say_unread(at_exit=False)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """`run.log`, within a stage or between two."""
        if not isinstance(metrics, Mapping):
            raise TypeError(f'log takes a mapping such as {{"loss": loss}}, not a {type(metrics).__name__}.')
        values = {name: as_number(name, value) for name, value in metrics.items()}
        if self.are_scored:
            self._progress.record_metrics(values)
        # The history already holds what the script logged on its way to the stage that it resumes.
        elif self.next_stored is None:
            stage, step = max(self.begun - 1, 0), self.record.step
            if self.current and self.current.is_open:
                self._history.add(values, stage=stage, step=step + (not self.current.record.epoch_ends))
            else:
                self._history.add(values, stage=stage, step=step, aside=1)

    def against_an_export(self) -> str | None:
        """An export is what its metrics were measured on."""
        if not (change := self.current and self.current.unmeasured_change):
            return None
        return (
            f"The model is not exported: the script has changed {change}, and no step "
            "has been trained since. Undo the change, or train on for longer."
        )

    def end(self) -> None:
        """The script has ended without an error, so a loop that it left was left on purpose."""
        if (stage := self.current) is None:
            return
        stage.leave()
        if stage.left_early:
            self._backend.collective.confirm()
            if self._backend.collective.rank == 0:
                self._checkpointer.save(stage.result, can_resume=False)

    def _end_previous(self) -> None:
        if previous := self.current:
            previous.leave()
            self._progress.beat(Phase.SAVING)
            # It is never read on from here, and would differ by the worker that last saved.
            previous.record.position.digest, previous.record.position.rank = None, 0
            self._checkpointer.keep_for_later_checkpoints(previous.number, previous.result)

    def _say_what_the_best_spans(self, number: int) -> None:
        objective = self._history.objective
        counted = entries_in(self.record.history[objective.since :])
        if any(each["stage"] < number and objective.metric in each["metrics"] for each in counted):
            objective.say_that_it_spans(number)

    def _new_record(self, state: TrainState, plan: Plan, declaration: Declaration) -> StageRecord:
        record, self._set_aside = self._set_aside, None
        if record is None:
            origin = self.record.step if plan.origin is None else plan.origin
            record = StageRecord(plan.call, plan.length, self.record.seed, origin)
            self._warm_start.begin(state, declaration, record)
        self.record.stages.append(record)
        return record
