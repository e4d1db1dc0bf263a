"""`run.steps`: the user's own loop."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from keepstep._core.arguments import require_whole
from keepstep._core.backend import Backend, LoopBoundary
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.errors import RegroupedError
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.history import History
from keepstep._core.reporting.notes import Notes
from keepstep._core.resuming.plan import Plan
from keepstep._core.stages.between_stages import BetweenStages
from keepstep._core.stages.rescue import Rescue
from keepstep._core.stages.scoring import Scorer
from keepstep._core.stages.sequence import Stages
from keepstep._core.stages.stage import Stage
from keepstep._core.state.train_state import TrainState


class _Step(NamedTuple):
    stage: Stage[Any]
    boundary: LoopBoundary
    rescue: Rescue

    def value_and_grad(self, *arguments: Any) -> tuple[Any, Any]:
        return self.rescue.or_alone(lambda: self.boundary.value_and_grad(*arguments), self._take_all_shards)

    def backward(self, *arguments: Any) -> Any:
        return self.rescue.or_alone(lambda: self.boundary.backward(*arguments), self._take_all_shards)

    def or_alone(self, ask: Callable[[], Any]) -> Any:
        return self.rescue.or_alone_for_a_while(ask, self._take_all_shards)

    def _take_all_shards(self) -> None:
        if self.stage.plan.source:
            self.boundary.replace(self.stage.take_again())


@dataclass(eq=False)
class Loop:
    _stages: Stages[Any]
    _between_stages: BetweenStages
    _scorer: Scorer
    _backend: Backend[Any]
    _history: History
    _notes: Notes

    # While the script is in the body of the loop.
    _open: _Step | LoopBoundary | None = None

    def steps(
        self,
        count: int,
        objects: Mapping[str, Any],
        data: Any = None,
        batch_size: int | None = None,
        score: Callable[[], Mapping[str, Any]] | None = None,
        profile: range | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Not a generator itself, so that bad arguments are refused at the call."""
        count = require_whole("count", count, 1)
        if self._backend.collective.is_asynchronous:
            raise ValueError("steps runs its workers in step. With parameter servers, use fit.")
        if data is None and batch_size is not None:
            raise ValueError("batch_size needs data.")
        source = None if data is None else self._backend.loop_source(data, batch_size, self._notes)
        state, plan = self._backend.state(objects), Plan("steps", {}, count, count, source, None, profile)
        if not self._stages.are_scored:
            return self._train(state, plan)
        if score is None:
            raise ValueError("The job has an evaluator, which needs score: a function that returns metrics.")
        self._scorer.score_stage(state, plan, lambda _: score())
        return iter(())

    @property
    def is_in_body(self) -> bool:
        return self._open is not None

    def open_step(self, call: str) -> _Step | LoopBoundary:
        if self._open is None:
            raise RuntimeError(f"{call} must be called inside a loop over run.steps.")
        return self._open

    def _train(self, state: TrainState, plan: Plan) -> Iterator[tuple[int, Any]]:
        with self._between_stages.call(is_stage=True):
            yield from self._stage(state, plan)

    def _stage(self, state: TrainState, plan: Plan) -> Iterator[tuple[int, Any]]:
        state.take_over()
        declared = plan.declaration(state)
        if self._stages.regrouping.is_newcomer:
            yield from self._warm_up(state, plan)
        while True:
            with self._stages.outliving_losses():
                stage = self._stages.create(state, plan, declared)
                stage.all_hold_the_state = state.is_held_by_all
                if stage.stored:
                    self._stages.restore(stage)
                self._stages.open(stage)
                yield from self._steps_of(stage)
                break
        stage.finish()

    def _steps_of(self, stage: Stage[Any]) -> Iterator[tuple[int, Any]]:
        boundary = self._backend.loop_boundary(stage.boundary, self._notes)
        stage.is_under_way = True
        while stage.has_work_left:
            with contextlib.suppress(RegroupedError):
                yield from self._one_step(_Step(stage, boundary, stage.rescue(may_share_history=False)))

    def _warm_up(self, state: TrainState, plan: Plan) -> Iterator[tuple[int, Any]]:
        """A newcomer takes step 0 alone, and so compiles while the others train. The restore undoes it."""
        backend, boundary = self._backend, self._backend.boundary(state)
        batch = plan.source.sample_batch(backend.collective) if plan.source else None
        self._open = trial = backend.loop_boundary(boundary, self._notes)
        backend.enter_stage(lambda _: None)
        try:
            yield 0, trial.open(boundary.seeds(Purpose.TRAINING), batch)
        except GeneratorExit:
            # The script would go on with weights that are not the run's. An error comes again in the run.
            self._stages.regrouping.start_again("it has left its loop in the step that it took to warm up", 0)
        self._open = None
        backend.leave_stage()

    def _one_step(self, step: _Step) -> Iterator[tuple[int, Any]]:
        stage, boundary, rescue = step
        self._backend.collective.clock.start()
        with rescue.by(partial(_before_taking, stage)):
            batch = stage.cursor.take(1)[0] if stage.plan.source else None
        given = boundary.open(stage.seeds(1)[0], batch)
        self._open, stage.or_alone = step, step.or_alone
        try:
            with stage.profiling.step(stage.run_step):
                yield stage.record.step, given
        except GeneratorExit:
            stage.leave()
            raise
        finally:
            self._open = None
        if not stage.is_open:
            raise RuntimeError("fit or steps was called inside this loop, and stages cannot nest.")
        votes = rescue.or_alone(partial(boundary.close, stage.vote() + rescue.vote()))
        stage.record.done += 1
        examples = min(batch.own * self._backend.collective.processes, batch.whole) if batch else 0
        stage.count_steps(1, examples, self._history.latest())
        stage.note_doubts(votes)
        if stage.record.step & (stage.record.step - 1) == 0:  # ever more rarely
            self._history.objective.check(is_due=False)
        rescue.regroup_if_alone(stage.snapshot)
        with rescue.by(stage.snapshot):
            rescue.share_history_if_voted(votes)
        stage.stop_if_voted(votes)
        stage.save_if_due()


def _before_taking(stage: Stage[Any]) -> Snapshot:
    stage.cursor.give_back([], 0)
    return stage.snapshot()
