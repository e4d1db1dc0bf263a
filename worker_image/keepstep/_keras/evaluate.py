"""`run.evaluate`, and the validation within `fit`."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.backend import TensorFlowBackend
from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.codec import VALUES
from keepstep._backends.tensorflow.data.choosing import Data, keras_source
from keepstep._backends.tensorflow.data.source import TensorSource, Use
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core.arguments import optional_count
from keepstep._core.cluster.collective import FINISH_SECONDS, Collective
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.cursor import Cursor, Position
from keepstep._core.data.source import DIFFERS, Batch, Key, Part
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.history import as_number
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter, describe
from keepstep._core.resuming.warm_start import WarmStart
from keepstep._core.stages.between_stages import BetweenStages
from keepstep._core.stages.rescue import OrAlone, never_alone
from keepstep._core.stages.sequence import Stages
from keepstep._core.stages.stage import Stage
from keepstep._keras.callbacks.callback_list import Callbacks
from keepstep._keras.callbacks.context import CallbackContext
from keepstep._keras.origins import start_warm
from keepstep._keras.step.calls import Call, Outcome, call_for
from keepstep._keras.step.differences import Differences
from keepstep._keras.step.graph import prepare, rehearse
from keepstep.protocol.records import Phase

Reducers = Mapping[str, tuple[Callable[[Any, Any], Any], Callable[[list[Any]], float]]]
# For each part of each batch, by the name of the reducer.
Collected = list[list[dict[str, Any]]]

# An evaluation that is stopped must be done again, so a resize waits a little for its end.
STOP_DELAY_SECONDS = 5


class StopVotedError(Exception):
    """The workers have agreed to stop in the middle of a stage's validation."""


class Results(NamedTuple):
    logs: dict[str, Any]
    batches: int
    records: int

    @property
    def as_validation(self) -> dict[str, Any]:
        return {f"val_{name}": value for name, value in self.logs.items()}

    @property
    def amount(self) -> str:
        return f"{self.records} records in {self.batches} batches"


@dataclass(eq=False)
class Evaluation:
    """One pass over the data, in which every example counts once."""

    steps: int | None
    _model: Any
    _source: TensorSource
    _key: Key
    _reducers: Reducers
    _call: Call
    _boundary: Boundary
    _collective: Collective
    _shutdown: Shutdown
    _progress: ProgressReporter
    # In this process.
    laps_begun: int = 0

    @property
    def can_repeat(self) -> bool:
        """In this process, after it was cut short."""
        return self._source.can_rewind

    def can_run(self, lap: int) -> bool:
        """With the batches that a new process would get."""
        return lap >= self.laps_begun or (self.can_repeat and not self._source.has_moved_on(lap, 1))

    def warm_up(self) -> None:
        batch = self._source.sample_batch(self._collective)
        self._call([batch], [self._boundary.seeds(Purpose.VALIDATION)], 0)

    def run(
        self,
        callbacks: Callbacks,
        lap: int,
        age: int,
        stage: Stage[Any] | None = None,
        *,
        begin: Callable[[], None] | None = None,
        or_alone: OrAlone | None = None,
    ) -> Results:
        """For a stage, it raises `StopVotedError` if that must stop. `begin` replaces `on_test_begin`.

        One that cannot be done again is given `or_alone`, and tries to get to its end before a restart.
        """
        ask, delay = or_alone or never_alone, FINISH_SECONDS if or_alone else STOP_DELAY_SECONDS
        self.laps_begun = lap + 1

        def call_back(hook: str, *arguments: Any) -> None:
            # Loading has left Python's generators as the last of this worker's examples had them.
            if self._collective.shards and (callbacks or hook == "on_test_end"):
                self._boundary.reseed_python(Purpose.CALLBACKS, *position, done, *hook.encode())
            callbacks.call(hook, *arguments)

        def cursor() -> Cursor:
            """A worker that goes on alone takes other parts of each batch."""
            if (generation := self._collective.generation) not in cursors:
                cursors[generation] = Cursor(self._source, self._key, Position(lap, done))
            return cursors[generation]

        def take_and_test() -> tuple[list[Batch], Outcome, Collected]:
            batches = cursor().take(int(min(self._call.length, (self.steps or math.inf) - done)))
            numbers = range(done, done + len(batches))
            seeds = [self._boundary.seeds(Purpose.VALIDATION, *position, each) for each in numbers]
            may_overlap = self._source.can_overlap() and not (callbacks.own_test_hooks or self._reducers)
            left = (self.steps or math.inf) - done - len(batches)
            ahead = left if may_overlap and self._call.is_pure_graph() else 0
            with cursor().reading_ahead(self._call.length, ahead):
                return batches, *self._test(batches, seeds, self._shutdown.vote(delay=delay))

        with self._progress.during(Phase.TRACING_EVALUATION), self._boundary.evaluating():
            cursors, position = dict[int, Cursor](), (self._key.seed, age)
            self._boundary.reseed_alike(Purpose.VALIDATION, *position)
            begin() if begin else callbacks.call("on_test_begin")
            self._model.reset_metrics()
            done, records = 0, 0
            collected: Collected = []
            while done == 0 or (done != self.steps and not ask(lambda: cursor().lap_is_over())):
                call_back("on_test_batch_begin", done)
                batches, (votes, logs, _), of_batches = ask(take_and_test)
                self._progress.beat(Phase.EVALUATING)
                if stage and stage.must_stop(votes):
                    raise StopVotedError
                collected += of_batches
                done, records = done + len(batches), records + sum(batch.whole for batch in batches)
                call_back("on_test_batch_end", done - 1, dict(logs))
            self._progress.beat(Phase.CALLING_BACK)
            logs |= self._combine(collected if self._collective.shards else self._of_all(collected))
            cursor().end_epoch()
            call_back("on_test_end", dict(logs))
            return Results(logs, done, records)

    def settle(self, laps: int) -> None:
        self._source.settle(self._key, laps)

    def _test(self, batches: list[Batch], seeds: list[Any], vote: int) -> tuple[Outcome, Collected]:
        """With shards it is all or nothing, and so includes what the peers have collected."""
        state, collective = self._boundary.state, self._collective
        before = state.tensors() if self._reducers and collective.shards else None
        outcome = self._call(batches, seeds, vote)
        collected = list(map(self._collect, batches, outcome.predictions)) if self._reducers else []
        try:
            return outcome, self._of_all(collected) if collective.shards else collected
        except collective.Error:
            assert before is not None
            state.restore(before, state.optimizer_targets())
            raise

    def _collect(self, batch: Batch, predictions: list[Any]) -> list[dict[str, Any]]:
        def of_part(part: Part, predicted: Any) -> dict[str, Any]:
            y = keras.utils.unpack_x_y_sample_weight(part.data)[1]
            predicted = tf.nest.map_structure(np.asarray, predicted)
            return {name: collect(y, predicted) for name, (collect, _) in self._reducers.items()}

        return [of_part(part, each) for part, each in zip(batch.parts, predictions, strict=True) if part.rows]

    def _of_all(self, collected: Collected) -> Collected:
        """Of all workers, in the order of the data."""
        if not self._reducers:
            return []
        try:
            own = VALUES.pack(collected)
        except TypeError as error:
            raise TypeError(
                f"What a reducer collects must be numbers, text or arrays, but {error}."
            ) from error
        by_worker = map(VALUES.unpack, self._collective.exchange(own))
        return [[share for parts in batch for share in parts] for batch in zip(*by_worker, strict=True)]

    def _combine(self, collected: Collected) -> dict[str, float]:
        shares = [share for batch in collected for share in batch]
        return {
            name: as_number(name, combine([share[name] for share in shares]))
            for name, (_, combine) in self._reducers.items()
        }


@dataclass(eq=False)
class Evaluator:
    _backend: TensorFlowBackend
    _stages: Stages[Boundary]
    _between_stages: BetweenStages
    _warm_start: WarmStart
    _callback_context: CallbackContext
    _differences: Differences
    _shutdown: Shutdown
    _progress: ProgressReporter
    _notes: Notes
    # The last one is kept, for a loop that evaluates again and again.
    _graph: dict[Any, tuple[Call, Boundary]] = field(default_factory=dict)

    def evaluate(
        self,
        model: Any,
        data: Data,
        *,
        batch_size: int | None,
        steps: int | None,
        callbacks: Any,
        reducers: Reducers | None,
        verbose: bool,
        return_dict: bool,
    ) -> Any:
        """Not a stage: it changes no weight, so after a restart it simply runs again."""
        collective, stage = self._backend.collective, self._stages.current
        if collective.shards:  # a loss must show before the data is opened, which cannot be done twice
            with self._progress.during(Phase.TRACING_EVALUATION):
                self._between_stages.await_peers()
        with self._progress.during(Phase.TRACING_EVALUATION):
            steps = optional_count("steps", steps)
            use = Use(has_epochs=True, steps=steps, evaluating=True, notes=self._notes)
            source = keras_source(data, collective, "x", batch_size, False, use)
            prepare(model, source, collective, training=False)
            start_warm(model, self._warm_start, self._backend)
            if source.doubt == DIFFERS:
                self._notes.say(f"The results of evaluate may be wrong: {DIFFERS}.")
            # A kernel's own draws would depend on how many shards this worker has computed.
            is_seeded = bool(collective.shards or (stage and stage.is_open))
            evaluation = self.prepare(model, source, steps, reducers, is_seeded=is_seeded)
            parameters = {"verbose": int(verbose), "epochs": 1, "steps": evaluation.steps}
            with (
                Callbacks(callbacks, model, parameters, self._callback_context) as hooks,
                self._backend.as_in_stage() if is_seeded else contextlib.nullcontext(),
            ):
                # Within a loop of `steps`, a vote to stop is met when that step ends.
                results = evaluation.run(hooks, 0, stage.age if stage else 0, or_alone=self._stages.or_alone)
            evaluation.settle(1)
        if not stage and self._warm_start.is_wanted:
            self._stages.regrouping.join_if_new()  # only the run knows what its first weights scored
        logs = results.logs if stage else self._warm_start.results_of(model, results.logs)
        if verbose:
            self._notes.show(f"Evaluated {results.amount} - {describe(logs)}")
        return logs if return_dict else _as_list(model, logs, reducers or {})

    def prepare(
        self,
        model: Any,
        source: TensorSource,
        steps: int | None,
        reducers: Reducers | None,
        *,
        is_seeded: bool = True,
    ) -> Evaluation:
        """Its graph is traced when it first runs. It `is_seeded` if that will be as in a stage."""
        if source.endless and not steps:
            raise ValueError("The data to evaluate on never ends: pass validation_steps, or steps.")
        reducers = dict(reducers or {})
        for name, pair in reducers.items():
            as_number(name, 0)
            if not (isinstance(pair, Sequence) and len(pair) == 2 and all(map(callable, pair))):
                raise TypeError(f"reducers[{name!r}] must be two functions, (collect, combine).")
        return Evaluation(
            min(filter(None, (steps, source.batches)), default=None),
            model,
            source,
            Key(self._stages.record.seed, 0),
            reducers,
            *self._traced(model, source.spec(), predicts=bool(reducers), is_seeded=is_seeded),
            self._backend.collective,
            self._shutdown,
            self._progress,
        )

    def _traced(self, model: Any, spec: Any, *, predicts: bool, is_seeded: bool) -> tuple[Call, Boundary]:
        backend, collective = self._backend, self._backend.collective

        def key() -> Any:
            variables = backend.state({"model": model}).declared().values()
            return id(model), *map(id, variables), repr(spec), predicts, is_seeded

        if found := self._graph.get(key()):
            return found
        rehearse(model, spec, collective, training=False)
        before_tracing, boundary = key(), backend.boundary(backend.state({"model": model}))
        call = call_for(
            model, spec, boundary, collective, self._differences, training=False, predicts=predicts
        )
        self._graph = {before_tracing: (call, boundary)}
        return call, boundary


def _as_list(model: Any, logs: dict[str, Any], reducers: Reducers) -> Any:
    """As Keras returns them, and then the reducers'. A single number stands alone."""
    reduced = [logs.pop(name) for name in reducers]
    listed = dialect_of(model).in_order(model, logs)
    if not reduced:
        return listed
    listed = [*([listed] if len(logs) == 1 else listed), *reduced]
    return listed[0] if len(listed) == 1 else listed
