"""Trains a head, and then the whole model. It waits at each place for which the test has left a file."""

import hashlib
import json
import os
from pathlib import Path

import keras
import numpy as np
from cues import wait_in
from keras import layers, ops

import keepstep
from keepstep._core import machine

POD = Path(folder) if (folder := os.environ.get("KEEPSTEP_POD_DIR")) else None
if POD and (proc := POD.parent / f"proc of {os.environ['KEEPSTEP_INDEX']}").exists():
    machine.PROC = proc
run = keepstep.init(seed=1, shards=None if POD else 4, objective=os.environ.get("KEEPSTEP_PARAM_OBJECTIVE"))
if POD:
    with (POD / "starts").open("a") as starts:
        starts.write(".")
# The last batch has three examples, so one shard is empty. A label is its example's number.
EXAMPLES, BATCH, LAST_BATCH = 35, 16, 2
x = np.random.default_rng(0).normal(size=(EXAMPLES, 5)).astype("float32")
y = np.arange(EXAMPLES, dtype="float32")[:, None]


class SeenOnce(keras.Metric):
    def __init__(self):
        super().__init__(name="seen_once")
        self.counts = self.add_variable((EXAMPLES,), "zeros")

    def update_state(self, labels, _, sample_weight=None):
        self.counts.assign_add(ops.sum(ops.one_hot(ops.cast(labels[:, 0], "int32"), EXAMPLES), axis=0))

    def result(self):
        return ops.sum(ops.cast(ops.equal(self.counts, 1), "float32"))


class Waits(keras.callbacks.Callback):
    def __init__(self, stage):
        self.stage, self.epoch = stage, "no epoch"

    def on_train_begin(self, logs=None):
        wait_in(f"the preparation of stage {self.stage}")

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = f"epoch {epoch} of stage {self.stage}"

    def on_train_batch_begin(self, batch, logs=None):
        wait_in(f"{'the last batch' if batch == LAST_BATCH else f'batch {batch}'} of {self.epoch}")

    def on_epoch_end(self, epoch, logs=None):
        logs["luck"] = 1.0 if (self.stage, epoch) == (1, 1) else 5.0

    def on_test_batch_begin(self, batch, logs=None):
        if batch == 1:
            if POD:
                (POD / "evaluating workers").write_text(str(run._session.backend.collective.size))
            wait_in(f"the validation of {self.epoch}")


def train(stage, rate, *callbacks):
    model.compile(keras.optimizers.Adam(rate), "mse", metrics=[SeenOnce()])
    options = {"batch_size": BATCH, "epochs": 4, "verbose": 0, "export": False}
    history = run.fit(model, x, y, validation_data=(x, y), callbacks=[*callbacks, Waits(stage)], **options)
    return history.history


normalization = layers.BatchNormalization(synchronized=True)
base = keras.Sequential([keras.Input((5,)), layers.Dense(8, "relu"), normalization])
model = keras.Sequential([keras.Input((5,)), base, layers.Dropout(0.2), layers.Dense(1)])
base.trainable = False
wait_in("the code before the stages")
run.log({"before": 1})
head = train(1, 0.1, keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=1e9))
run.log({"between": 1})
wait_in("the code between the stages")
between = run.evaluate(model, x, y, batch_size=BATCH, callbacks=[Waits(None)], verbose=0)
base.trainable = True
history = train(2, keras.optimizers.schedules.CosineDecay(0.01, 12))
wait_in("the code after the stages")
state = b"".join(each.numpy().tobytes() for each in (*model.weights, *model.optimizer.variables))
result = {"state": hashlib.sha256(state).hexdigest(), "head": head, "between": between, "history": history}
result["logged"] = run._session.stages.record.history
print("RESULT", json.dumps(result))
if POD:
    (POD / "result").write_text(json.dumps(result))
