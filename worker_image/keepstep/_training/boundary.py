"""What happens around every step, so that between steps any one worker holds the whole state."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keepstep._training.state import State
from keepstep._training.team import Team


class Boundary:
    def __init__(self, state: State, team: Team) -> None:
        self._team = team
        self._accumulators = state.accumulators()
        self._statistics = state.statistics()
        self._seeds = state.seeds()
        self.streams = len(self._seeds)
        self.seeds_spec = tf.TensorSpec([self.streams, 2], tf.int64)

    def open(self, seeds: Any) -> list[Any]:
        """Seed the random streams, and leave each metric's total with the leader alone.

        Returns the metrics' values, which `close` needs of a worker that has no example in this step.
        """
        for variable, seed in zip(self._seeds, tf.unstack(seeds), strict=True):
            variable.assign(tf.cast(seed, variable.dtype))
        if self._team.rank != 0:
            for variable in self._accumulators:
                variable.assign(tf.zeros(variable.shape, variable.dtype))
        return [variable.read_value() for variable in self._accumulators]

    def close(
        self, wish: Any, examples: Any, before: Sequence[Any] | None = None, gradients: Sequence[Any] = ()
    ) -> tuple[Any, list[Any]]:
        """Total the metrics and average the statistics. Returns every worker's wish, and summed gradients."""
        team = self._team
        if team.size == 1:
            return tf.reshape(wish, [1]), list(gradients)
        added = [variable.read_value() for variable in self._accumulators]
        if before is not None:
            added = [tf.where(examples > 0, now, then) for now, then in zip(added, before, strict=True)]
        # In float64 the average of equal float32 values is that value, so constants do not drift.
        shares = [tf.math.multiply_no_nan(_wide(variable), examples) for variable in self._statistics]
        own_wish = tf.one_hot(team.rank, team.size, dtype=tf.float64) * wish
        sums = iter(team.sum_in_graph([own_wish, examples, *map(_wide, added), *shares, *gradients]))
        wishes, all_examples = next(sums), next(sums)
        for variable in self._accumulators:
            variable.assign(tf.cast(next(sums), variable.dtype))
        for variable in self._statistics:
            variable.assign(tf.cast(next(sums) / all_examples, variable.dtype))
        return wishes, list(sums)


def _wide(value: Any) -> Any:
    return tf.cast(tf.convert_to_tensor(value), tf.float64)
