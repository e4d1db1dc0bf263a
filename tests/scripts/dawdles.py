"""A small `fit`, `evaluate` and `steps`, which takes its time wherever the parameters say.

Parameters:
    slow    Seconds to spend in each phase that has no steady rhythm.
    freeze  "RANK:STEP": that worker never gets past that step.
    block   A place that worker 1 never gets past.
    signal  "tracing" or "validation": worker 1 then sends its launcher SIGTERM, as the kubelet would.
"""

import os
import signal
import threading
import time

import keras
import numpy as np
import tensorflow as tf

import keepstep
from keepstep.protocol.folder import AttemptFolder

run = keepstep.init(checkpoint_every_steps=5)
SLOW = float(run.parameters.get("slow", 0))
passed = set()


def reach(place, *, leader_only=False):
    if place not in passed:
        passed.add(place)
        time.sleep(SLOW if run.is_leader or not leader_only else 0)
        if (run.parameters.get("block"), run.rank) == (place, 1):
            wait_for_a_disk()
        if (run.parameters.get("signal"), run.rank) == (place, 1):
            folder = AttemptFolder.from_environment()
            os.kill(int((folder.path / "launcher-pid").read_text()), signal.SIGTERM)
            while not folder.leaving.exists():
                time.sleep(0.01)


class Model(keras.Sequential):
    def train_step(self, data):
        reach("tracing" if run._session.stages.current else "a trace before the stage")
        return super().train_step(data)

    def test_step(self, data):
        reach("tracing the validation")
        return super().test_step(data)


class Hooks(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        if run.parameters.get("freeze") == f"{run.rank}:{batch + 1}":
            wait_for_a_disk()

    def on_test_batch_begin(self, batch, logs=None):
        reach("first validation batch")

    def on_test_batch_end(self, batch, logs=None):
        time.sleep(SLOW / 10)
        if not SLOW:
            reach("validation")

    def on_epoch_end(self, epoch, logs=None):
        reach("callback", leader_only=True)


class Heavy:
    armed = False

    def state_dict(self):
        if self.armed:
            reach("save", leader_only=True)
        return {}

    def load_state_dict(self, _):
        pass


def wait_for_a_disk():
    threading.Event().wait(300)


def numbers():
    reach("opening")
    yield from [np.zeros(2, np.float32)] * 2


x = np.ones((24, 1), np.float32)
with run.strategy.scope():
    model = Model([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
run.fit(model, x, x, 2, 1, 0, [Hooks()], validation_data=(x, x), export=False)
reach("between")
run.evaluate(model, x, x, 2, 0, callbacks=[Hooks()])

heavy = Heavy()
data = tf.data.Dataset.from_generator(numbers, output_signature=tf.TensorSpec([2], tf.float32))
for step, _ in run.steps(6, state={"heavy": heavy}, data=data):
    heavy.armed = True
    reach("first step")
    if step == 1:
        passed.discard("opening")
