"""Runs a step's graph on some batches: in step with the other workers, or spread over them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.cluster import clock
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.data import rows
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._backends.tensorflow.patches.graphs import PYTHON, operations_in
from keepstep._backends.tensorflow.shards.collective import ShardCollective
from keepstep._backends.tensorflow.shards.function import ShardedFunction, trace
from keepstep._core.cluster.tree import part_of
from keepstep._core.data.source import Batch
from keepstep._core.randomness import Purpose
from keepstep._keras.step.differences import Differences
from keepstep._keras.step.graph import KerasStep
from keepstep._keras.step.undo import Undo

# Between rounds no step is under way, so that the state on the servers can be saved as one.
STEPS_PER_WORKER_AND_ROUND = 8

_VOTE = tf.TensorSpec([], tf.float64)


class Outcome(NamedTuple):
    votes: Sequence[float]
    logs: dict[str, Any]
    # For each part of each batch, if they were asked for.
    predictions: list[list[Any]]


class Call(Protocol):
    # The most batches that one call takes.
    length: int

    def __call__(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome: ...

    def take_back(self) -> int | None:
        """After a call that lost a peer: how many of its steps stand, or None if the state is torn."""

    def is_pure_graph(self) -> bool:
        """Whether the next call runs none of the script's Python, as tracing or a `py_function` would."""


def call_for(
    model: Any,
    spec: Any,
    boundary: Boundary,
    collective: StrategyCollective,
    differences: Differences,
    *,
    training: bool,
    predicts: bool = False,
    undoable: bool = False,
    length: int | None = None,
) -> Call:
    undo = Undo(boundary.state, collective) if undoable and not collective.shards else None
    step = KerasStep(model, boundary, collective, training=training, predicts=predicts, undo=undo)
    length = 1 if predicts else length or dialect_of(model).steps_per_execution(model)
    if training:
        boundary.read_totals_locally()
    if collective.coordinator:
        differences.say_of_step(step, None)
        return _Round(step, spec, boundary, collective, length)
    if isinstance(collective, ShardCollective) and not model.run_eagerly:
        return InShards(step, spec, boundary, collective, differences)
    return InStep(step, spec, boundary, length, differences, undo)


class InStep:
    def __init__(
        self,
        step: KerasStep,
        spec: Any,
        boundary: Boundary,
        length: int,
        differences: Differences,
        undo: Undo | None,
    ) -> None:
        self.length = 1 if step.model.run_eagerly else length
        # Whether the step has a `numpy_function` or `py_function`. It is known after a first call of several.
        self.runs_python = False
        self._step, self._differences, self._undo = step, differences, undo
        self._one: Any = self._run if step.model.run_eagerly else None
        self._traced: Any = None
        self._gathers_rows = False
        self._spec, self._dtypes = spec, tf.nest.map_structure(lambda each: each.dtype, spec)
        self._names: list[str] = []
        # One signature for every batch size: a worker that retraced alone would lose step with its peers.
        self._signature = [spec, boundary.seeds_spec, _VOTE, tf.TensorSpec([2], tf.int32)]
        flat = [
            (tf.TensorSpec([None], each.dtype), _stacked([each.shape.rank]))
            for each in tf.nest.flatten(spec, expand_composites=True)
        ]
        signature = [flat, _stacked(boundary.seeds_spec.shape, tf.int64), _VOTE, _stacked([2])]
        self._several = tf.function(self._loop, input_signature=signature, autograph=False)

    def __call__(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome:
        if self._one is None:
            self._trace()
            self._differences.say_of_step(self._step, batches[0])
        # All rounds of a loop in the graph share their all-reduces, whose sizes therefore cannot change.
        if self._gathers_rows:
            outcome = [self._take([batch], [x], vote) for batch, x in zip(batches, seeds, strict=True)][-1]
        else:
            outcome = self._take(batches, seeds, vote)
        if self._undo:
            self._undo.count(len(batches))
        return outcome

    def take_back(self) -> int | None:
        return self._undo.take_back() if self._undo else None

    def is_pure_graph(self) -> bool:
        return self._traced is not None and PYTHON.isdisjoint(self._kinds)

    @cached_property
    def _kinds(self) -> set[str]:
        return operations_in(self._traced.graph, unless_named=clock.MARK)

    def _run(self, data: Any, seeds: Any, vote: Any, counts: Any) -> Any:
        votes, logs, predictions = self._step.in_step(data, seeds, vote, counts[0], counts[1])
        self._names = list(logs)  # a function returns a dict sorted
        return votes, list(logs.values()), predictions

    def _trace(self) -> None:
        while True:
            one = tf.function(self._run, input_signature=self._signature, autograph=False)
            self._traced = one.get_concrete_function()
            if not self._step.must_trace_again():
                break
        self._one = one
        if self.length > 1:
            self.runs_python = not self.is_pure_graph()
            gathers = bool(self._step.gathered) or self._step.gradients.has_rows
            self._gathers_rows = gathers or "CollectiveGatherV2" in self._kinds

    def _take(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome:
        counts = np.array([[batch.own, batch.whole] for batch in batches], np.int32)
        if self.length == 1 or (self.runs_python and len(batches) == 1):
            data = tf.nest.map_structure(rows.as_tensor, batches[0].data, self._dtypes)
            votes, logs, predictions = self._one(data, seeds[0], np.float64(vote), counts[0])
        else:
            columns = zip(*(rows.components(batch.data) for batch in batches), strict=True)
            flat = list(map(_end_to_end, columns))
            votes, logs, predictions = self._several(flat, np.stack(seeds), np.float64(vote), counts)
        return Outcome(votes.numpy(), _plain(dict(zip(self._names, logs, strict=True))), [[predictions]])

    def _loop(self, flat: list[tuple[Any, Any]], seeds: Any, vote: Any, counts: Any) -> Any:
        def run(number: Any) -> Any:
            parts, specs = [], tf.nest.flatten(self._spec, expand_composites=True)
            for (values, shapes), spec in zip(flat, specs, strict=True):
                sizes = tf.reduce_prod(shapes, axis=1)
                start = tf.reduce_sum(sizes[:number])
                part = tf.reshape(values[start : start + sizes[number]], shapes[number])
                parts.append(tf.ensure_shape(part, spec.shape))
            data = tf.nest.pack_sequence_as(self._spec, parts, expand_composites=True)
            return self._one(data, seeds[number], vote, counts[number])

        # Every step runs the same copy of the graph, so its place in a call cannot change its bits.
        blank = tf.nest.map_structure(lambda each: tf.zeros([], each.dtype), self._traced.structured_outputs)
        any_shape = tf.nest.map_structure(lambda _: tf.TensorShape(None), blank)
        return tf.while_loop(
            lambda number, _: number < tf.shape(counts)[0],
            lambda number, _: (number + 1, run(number)),
            (tf.constant(0), blank),
            shape_invariants=(tf.TensorShape([]), any_shape),
            parallel_iterations=1,
        )[1]


class InShards:
    """Takes one step, on the shards that this worker holds at the time."""

    length = 1

    def __init__(
        self,
        step: KerasStep,
        spec: Any,
        boundary: Boundary,
        collective: ShardCollective,
        differences: Differences,
    ) -> None:
        self._step, self._spec, self._differences = step, spec, differences
        self._boundary, self._collective = boundary, collective
        self._names: list[str] = []
        self._has_run = False

    def __call__(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome:
        (batch,), function, workers = batches, self.function, self._collective.size
        if not self._has_run:
            self._has_run = True
            self._differences.say_of_step(self._step, batch)

        def seed_python(place: int, phase: int) -> None:
            if function.runs_python:
                self._boundary.reseed_python(Purpose.TRAINING, *seeds[0][place, 0].tolist(), phase)

        arguments = [
            (part.data, own[None], np.float64(vote), np.array([part.rows, batch.whole], np.int32))
            for part, own in zip(batch.parts, seeds[0], strict=True)
        ]
        results = function(arguments, seed_python)
        by_shard, logs = results[0][0].numpy(), dict(zip(self._names, results[0][1], strict=True))
        votes = [by_shard[part_of(len(by_shard), rank, workers)[0]] for rank in range(workers)]
        return Outcome(votes, _plain(logs), [[predictions for _, _, predictions in results]])

    def take_back(self) -> int:
        return 0

    def is_pure_graph(self) -> bool:
        return self._has_run and not self.function.runs_python

    @cached_property
    def function(self) -> ShardedFunction:
        def run(data: Any, seeds: Any, vote: Any, counts: Any) -> Any:
            votes, logs, predictions = self._step.in_step(data, seeds, vote, counts[0], counts[1])
            self._names = list(logs)
            return votes, list(logs.values()), predictions

        signature = [self._spec, self._boundary.seeds_spec, _VOTE, tf.TensorSpec([2], tf.int32)]
        while True:
            traced = trace(run, signature, self._collective)
            if not self._step.must_trace_again():
                return ShardedFunction(traced, self._collective)


class _Round:
    """Each batch goes to the next free worker, which updates the parameter servers without waiting."""

    def __init__(
        self, step: KerasStep, spec: Any, boundary: Boundary, collective: StrategyCollective, length: int
    ) -> None:
        workers = sum("/job:worker/" in each.name for each in tf.config.list_logical_devices("CPU"))
        self.length = workers * max(length, STEPS_PER_WORKER_AND_ROUND)
        self._step, self._coordinator = step, collective.coordinator
        self._open: Callable[..., Any] = tf.function(boundary.open, autograph=False)
        self._one = tf.function(step.on_own, input_signature=[spec], autograph=False)

    def __call__(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome:
        self._open(seeds[0])
        scheduled = [self._coordinator.schedule(self._one, (batch.data,)) for batch in batches]
        self._coordinator.join()
        results = self._coordinator.fetch(scheduled)
        for _, _, deferred in results:
            self._step.update_metrics(deferred)
        return Outcome([vote], _plain(self._step.logs.whole(results[-1][0])), [[x[1]] for x in results])

    def take_back(self) -> None:
        return None

    def is_pure_graph(self) -> bool:
        return False  # it updates metrics here


def _end_to_end(parts: Sequence[Any]) -> tuple[Any, Any]:
    """With their shapes, since batches may differ in any dimension."""
    return np.concatenate([each.ravel() for each in parts]), np.array([x.shape for x in parts], np.int32)


def _stacked(shape: Any, dtype: Any = tf.int32) -> Any:
    return tf.TensorSpec([None, *shape], dtype)


def _plain(logs: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: np.asarray(value) for name, value in logs.items()}
    for name, array in arrays.items():
        if array.dtype.kind in "OSU":
            raise TypeError(f"The metric {name} gives text, but the history and status hold only numbers.")
    return {name: array.astype(float).tolist() for name, array in arrays.items()}
