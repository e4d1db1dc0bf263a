"""What happens around every step, so that between steps any one replica holds the whole state."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.metrics import updates
from keepstep._backends.tensorflow.patches import keras3
from keepstep._backends.tensorflow.patches.variables import is_read_locally, read_as_usual, read_locally
from keepstep._backends.tensorflow.state.train_state import State
from keepstep._core import randomness
from keepstep._core.randomness import Purpose

# By id: the value that a replica without examples has for each total, whatever its stand-in has added.
Unchanged = dict[int, Any]

# Totals that the script updates in a `strategy.run` of its own, and so reads as TensorFlow's sum of copies.
_always_summed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


class Boundary:
    def __init__(self, state: State, collective: StrategyCollective, global_streams: Sequence[Any]) -> None:
        self.state, self._collective = state, collective
        keras3.share_settings_with_replicas()
        for metric in state.metrics():
            updates.adopt_before_stage(metric, collective)
        self.find_variables()
        self.statistics = state.statistics()
        self._streams = [*global_streams, *state.streams()]
        self._generators = state.generators()
        self.seeds_spec = tf.TensorSpec([collective.devices, len(self._streams), 2], tf.int64)

    def find_variables(self) -> None:
        self._accumulators = self.state.accumulators()
        # By id, the name of the metric. Every replica computes the whole of these.
        self._replicated = self._adopt_metrics()
        self.totals = [each for each in self._accumulators if id(each) not in self._replicated]

    def has_new_totals(self) -> bool:
        replicated = self._adopt_metrics()
        return sum(id(each) not in replicated for each in self.state.accumulators()) != len(self.totals)

    def seeds(self, purpose: Purpose, *position: int) -> Any:
        """For `open`: other ones for each replica."""
        return np.stack(
            [self.seeds_alike(purpose, *position, each) for each in self._collective.own_replicas]
        )

    def seeds_alike(self, purpose: Purpose, *position: int) -> Any:
        return randomness.stream_seeds(len(self._streams), purpose, *position)

    def reseed_python(self, purpose: Purpose, *position: int) -> None:
        """Around a step. Batches are loaded ahead only while none of the script's Python would draw."""
        if not randomness.is_lent():
            randomness.reseed(purpose, *position, generators=self._generators)

    def reseed_alike(self, purpose: Purpose, *position: int) -> None:
        """Seed every stream, and the same on all workers."""
        randomness.reseed(purpose, *position, generators=self._generators)
        for stream, seed in zip(self._streams, self.seeds_alike(purpose, *position), strict=True):
            for copy in self._collective.copies(stream):
                _seed(copy, seed)

    def seed_streams(self, seeds: Any) -> None:
        """In a replica."""
        collective = self._collective
        for stream, seed in zip(self._streams, tf.unstack(seeds[collective.device]), strict=True):
            if collective.device < len(collective.copies(stream)):
                _seed(collective.local(stream), seed)

    def open(self, seeds: Any) -> Unchanged:
        """In a replica: seed the random streams, and leave each metric's total with the first replica."""
        collective = self._collective
        self.seed_streams(seeds)
        for copy in map(collective.local, self.totals):
            if (kept := self._in_first_replica(copy)) is not copy:
                copy.assign(kept)
        return {id(variable): collective.local(variable).read_value() for variable in self.totals}

    def close(
        self,
        vote: Any,
        examples: Any,
        unchanged: Unchanged | None = None,
        others: Sequence[Any] = (),
        *,
        compare: bool = False,
    ) -> tuple[Any, list[Any]]:
        """In a replica: total the metrics and average the statistics.

        Returns every worker's vote, and `others` summed. With `compare`, it fails if a replicated metric has
        gone its own way.
        """
        collective = self._collective
        if collective.replicas == 1:
            return tf.reshape(vote, [1]), list(others)
        statistics = list(map(collective.local, self.statistics))
        added = [self._part_of(each, examples, unchanged or {}) for each in self._accumulators]
        # In float64 the average of equal float32 values is that value, so constants do not drift.
        # Whole numbers have no average, so the first replica's stand.
        weights = [
            examples if each.dtype.is_floating else _wide(collective.replica == 0) for each in statistics
        ]
        shares = list(map(tf.math.multiply_no_nan, map(_wide, statistics), weights))
        own_vote = tf.one_hot(collective.voter, collective.parts, dtype=tf.float64) * vote
        sums = iter(collective.sum_packed([own_vote, examples, *added, *shares], others))
        votes, all_examples = next(sums), next(sums)
        for variable in self._accumulators:
            copy, total, metric = collective.local(variable), next(sums), self._replicated.get(id(variable))
            if metric and compare:
                _require_near(copy, total, metric)
            # Unlike machines may round a replicated one differently. But float64 cannot hold every int64.
            if not metric or copy.dtype.is_floating:
                copy.assign(tf.cast(total, copy.dtype))
        for variable in statistics:
            total = next(sums) / all_examples if variable.dtype.is_floating else next(sums)
            variable.assign(tf.cast(total, variable.dtype))
        return votes, list(sums)

    @contextmanager
    def totalled(self, metric: Any, examples: Any, unchanged: Unchanged) -> Iterator[None]:
        """In a replica, in the middle of a step: for a while, the metric's variables hold their totals."""
        variables = [each for each in updates.unique(metric.variables) if id(each) in unchanged]
        copies = list(map(self._collective.local, variables))
        own = [copy.read_value() for copy in copies]
        parts = [self._part_of(each, examples, unchanged) for each in variables]
        for copy, total in zip(copies, self._collective.sum_in_graph(parts), strict=True):
            copy.assign(tf.cast(total, copy.dtype))
        yield
        for copy, value in zip(copies, own, strict=True):
            copy.assign(value)

    def read_totals_locally(self) -> None:
        """Between the steps of `fit` and `evaluate` every copy holds the total, and callbacks may read it."""
        for variable in self.totals:
            if id(variable) not in _always_summed:
                read_locally(variable, partial(_on_write_in_replica, variable))

    def sum_totals_on_read(self) -> None:
        for variable in self.totals:
            read_as_usual(variable)

    def leave_totals_with_leader(self, among: Sequence[Any] | None = None) -> None:
        """Outside a stage, reading a metric adds up all replicas' copies, so only one may keep the total."""
        for variable in self.totals if among is None else among:
            read_as_usual(variable)
            for copy in self._collective.spare_copies(variable):
                copy.assign(tf.zeros(copy.shape, copy.dtype))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Afterwards each total is read as it was before."""
        summed = [each for each in self.totals if not is_read_locally(each)]
        self.read_totals_locally()
        yield
        self.leave_totals_with_leader(summed)

    @contextmanager
    def totals_kept(self) -> Iterator[None]:
        """For an evaluation in the middle of training, which uses the same metrics."""
        copies = [copy for each in self.state.metric_variables() for copy in self._collective.copies(each)]
        kept = [(copy, copy.read_value()) for copy in copies]
        yield
        for copy, value in kept:
            copy.assign(value)

    def _adopt_metrics(self) -> dict[int, str]:
        found = self.state.metrics()
        for metric in found:
            updates.adopt(metric, self._collective)
        replicated = filter(updates.is_replicated, found)
        return {id(each): metric.name for metric in replicated for each in metric.variables}

    def _in_first_replica(self, value: Any) -> Any:
        """And zeros in the others."""
        is_first, zeros = self._collective.replica == 0, tf.zeros(value.shape, value.dtype)
        return tf.where(is_first, value, zeros) if tf.is_tensor(is_first) else value if is_first else zeros

    def _part_of(self, variable: Any, examples: Any, unchanged: Unchanged) -> Any:
        now = self._collective.local(variable).read_value()
        if id(variable) in self._replicated:
            return _wide(self._in_first_replica(now))
        if id(variable) not in unchanged:
            return _wide(now)
        return _wide(tf.where(examples > 0, now, unchanged[id(variable)]))


def _on_write_in_replica(variable: Any) -> None:
    if not updates.is_in_step():
        _always_summed[id(variable)] = variable
        read_as_usual(variable)


def _require_near(copy: Any, leaders: Any, metric: str) -> None:
    own = _wide(copy)
    differs = tf.abs(own - leaders) > 1e-4 * (tf.abs(own) + tf.abs(leaders)) + 1e-6
    message = (
        f"The metric {metric} differs between the workers. Update it inside run.strategy.run, in a function "
        "that is first called within the loop; or outside it, with the same values on every worker."
    )
    tf.debugging.Assert(~tf.reduce_any(differs), [message])


def _seed(variable: Any, seed: Any) -> None:
    """A `tf.random.Generator` has a longer state, which starts with its counter."""
    if longer := variable.shape[0] - 2:
        seed = tf.concat([np.zeros(longer, np.int64), seed], 0)  # a GPU cannot pad int64
    variable.assign(tf.cast(seed, variable.dtype))


def _wide(value: Any) -> Any:
    return tf.cast(tf.convert_to_tensor(value), tf.float64)
