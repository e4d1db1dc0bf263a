"""Lets `fit` take several short steps in one call, which spares them the way through Python."""

import math
import time
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.data.source import TensorSource
from keepstep._core.data.source import Batch
from keepstep._core.stages.stage import Stage
from keepstep._keras.step.calls import InStep, Outcome

# A stop or a save waits for the call to end.
CALL_SECONDS = 0.05
MOST_STEPS = 64
# A call of several steps copies its batches twice more.
LARGEST_BATCH_BYTES = 1 << 20
# The loop delays the first step, which a shorter epoch or a larger model would not make up for.
SHORTEST_EPOCH = 32
MOST_PARAMETERS = 4_000_000
# Above every vote. A worker's proposal travels in the same number.
_VOTES = 16


def suits(model: Any, source: TensorSource, per_epoch: int | None) -> bool:
    """It decides on the graph, so it goes by nothing that differs between workers or attempts."""
    # Other data might stall in the middle of a long call, or depend on the steps before.
    if not source.in_memory or (per_epoch or 0) < SHORTEST_EPOCH:
        return False
    if sum(math.prod(each.shape) for each in model.trainable_weights) > MOST_PARAMETERS:
        return False
    return sum(array.nbytes for array in tf.nest.flatten(source.sample())) <= LARGEST_BATCH_BYTES


class Paced:
    """With each call the workers propose the length of the next, and all take the least."""

    def __init__(self, call: InStep, stage: Stage[Any]) -> None:
        self._call, self._stage = call, stage
        self.length = self._fitting = 1

    def __call__(self, batches: list[Batch], seeds: list[Any], vote: int) -> Outcome:
        proposal = min(self._fitting, self._stage.most_steps_after(len(batches)) or MOST_STEPS)
        began = time.perf_counter()
        outcome = self._call(batches, seeds, vote + _VOTES * proposal)
        fitting = int(CALL_SECONDS * len(batches) / (time.perf_counter() - began))
        # Python's generators are seeded for each call, so their draws would depend on the pace.
        self._fitting = 1 if self._call.runs_python else max(1, min(fitting, MOST_STEPS))
        proposals, votes = np.divmod(outcome.votes, _VOTES)
        self.length = int(proposals.min())
        return outcome._replace(votes=votes.tolist())

    def take_back(self) -> int | None:
        return self._call.take_back()

    def is_pure_graph(self) -> bool:
        return self._call.is_pure_graph()
