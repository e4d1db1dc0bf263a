"""Every kind of data, randomness and callback state that the library promises to resume exactly."""

import hashlib
import json
import os
import random

import keras
import numpy as np
import tensorflow as tf
from devices import pretend_devices
from keras import layers

import keepstep

pretend_devices()
run = keepstep.init(seed=5, objective="val_loss")
logs = os.path.join(os.environ["KEEPSTEP_CHECKPOINT_DIR"], "logs")
x = np.random.default_rng(0).normal(size=(29, 3)).astype(np.float32)
y = x[:, :1] * x[:, 1:2]


class Noise(keras.Layer):
    def call(self, inputs):
        drawn = tf.random.normal(tf.shape(inputs)) + tf.random.get_global_generator().uniform([])
        return inputs + 0.1 * drawn


class Examples:
    def __len__(self):
        return len(x)

    def __getitem__(self, index):
        return x[index] + np.float32(0.1 * (random.random() + np.random.rand())), y[index]


def shard(context):
    own = tf.data.Dataset.from_tensor_slices((x, y)).shard(
        context.num_input_pipelines, context.input_pipeline_id
    )
    return own.shuffle(29).batch(2)


with run.strategy.scope():
    stack = [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), Noise(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((3,)), *stack])
    model.compile(keras.optimizers.Adam(0.05, gradient_accumulation_steps=2), "mse", metrics=["mae"])

dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(29).batch(7).prefetch(2)
callbacks = [
    keras.callbacks.ReduceLROnPlateau(patience=1, min_delta=1),
    keras.callbacks.TensorBoard(logs, update_freq=2),
    keras.callbacks.CSVLogger(f"{logs}/epochs.csv"),
]
options = {"validation_data": dataset, "verbose": 0, "export": False}
first = run.fit(model, dataset, epochs=3, callbacks=callbacks, log_every=2, validate_every=4, **options)
second = run.fit(model, shard, epochs=2, validate_first=True, steps_per_epoch=6, **options)

with run.strategy.scope():
    model.compile(keras.optimizers.SGD(0.01, momentum=0.9), "mse", metrics=["mae"], steps_per_execution=3)
third = run.fit(model, Examples(), batch_size=4, epochs=2, **options)

own, tally = np.random.default_rng(), {"sum": 0.0}
for _, batch in run.steps(8, data=dataset, state={"model": model, "own": own, "tally": tally}):
    rows = run.strategy.experimental_local_results(batch[0])
    tally["sum"] += 1
    run.log({"drawn": own.random() + tf.random.uniform([]) + sum(map(tf.reduce_sum, rows))})

weights = hashlib.sha256(b"".join(each.tobytes() for each in model.get_weights())).hexdigest()
print("RESULT", json.dumps([[each.history for each in (first, second, third)], weights, tally]))
