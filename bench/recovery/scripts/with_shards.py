"""Keepstep's side with shards, in which the leader and the number of workers may change."""

import hashlib
import os
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keepstep
from bench.recovery.scripts import clock, workload

STEPS_PER_EPOCH = 100

run = keepstep.init(shards=int(os.environ["SHARDS"]), checkpoint_every_steps=workload.EVERY_STEPS)
last = 0


def on_shard(done: Any) -> Any:
    global last
    # A newcomer may warm up alone, before it has any state.
    if done not in (0, last):
        last = int(done)
        if run.is_leader:
            clock.record(last, clock.WORKER, run.world_size)
        clock.die_if_told()
    return np.float32(0)


class Clock(keras.Layer):  # type: ignore[misc]
    """Records a step as the next begins. With shards, Python can run only beside a shard's own work."""

    def call(self, inputs: Any) -> Any:
        zero = tf.numpy_function(on_shard, [model.optimizer.iterations.value], tf.float32)
        return inputs + tf.ensure_shape(zero, [])

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


model = keras.Sequential([keras.Input((32,)), Clock(), workload.build_model()])
model.compile(optimizer="adam", loss="mse")
x, y = (each[: STEPS_PER_EPOCH * workload.BATCH_SIZE] for each in workload.data())
run.fit(model, x, y, workload.BATCH_SIZE, int(os.environ["EPOCHS"]), verbose=0, export=False)
if run.is_leader:
    state = b"".join(each.numpy().tobytes() for each in (*model.weights, *model.optimizer.variables))
    (clock.FOLDER / "checksum").write_text(hashlib.sha256(state).hexdigest())
