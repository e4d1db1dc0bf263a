"""Keepstep's side."""

from typing import Any

import keras
import tensorflow as tf

import keepstep
from bench.recovery.scripts import clock, workload

run = keepstep.init(checkpoint_every_steps=workload.EVERY_STEPS)


class Clock(keras.constraints.Constraint):  # type: ignore[misc]
    """The last thing in a step. A callback for each batch would change how `fit` runs."""

    def __call__(self, weights: Any) -> Any:
        step = model.optimizer.iterations.value + 1  # it is counted after this
        tf.numpy_function(lambda done: clock.finish_step_as(run.rank, int(done)), [step], [])
        return weights


with run.strategy.scope():
    model = workload.build_model(Clock())
    model.compile(optimizer="adam", loss="mse")
run.fit(model, *workload.data(), batch_size=workload.BATCH_SIZE, epochs=1000, verbose=0)
