"""Adam, dropout, batch normalization and shuffled data in shards, through `fit` and then through `steps`.

Parameters:
    shards      Without it, the job's default.
    pace        "SECONDS": training on a shard takes so long, until someone creates /tmp/hurry in the pod.
    waits       If set, it waits before each stage until someone creates /tmp/stage-1 or -2 in the pod.
"""

import hashlib
import json
import os
import time

import keras
import numpy as np
import tensorflow as tf

import keepstep

print("PROCESS", os.getpid(), "OF", os.getppid(), flush=True)
run = keepstep.init(seed=7, shards=int(os.environ.get("KEEPSTEP_PARAM_SHARDS", 0)) or None)


def on_shard():
    if not os.path.exists("/tmp/hurry"):
        time.sleep(float(run.parameters.get("pace", 0)))
    return np.float32(0)


def wait_before(stage):
    if "waits" in run.parameters:
        print("WAITS BEFORE", stage, flush=True)
        while not os.path.exists(f"/tmp/{stage}"):
            time.sleep(0.1)


class Hook(keras.Layer):
    def call(self, inputs, training=False):
        if not training:
            return inputs
        return inputs + tf.ensure_shape(tf.numpy_function(on_shard, [], tf.float32), [])

    def compute_output_shape(self, input_shape):
        return input_shape


x = np.random.default_rng(0).normal(size=(130, 6)).astype(np.float32)
y = x[:, :1] * x[:, 1:2]
layers = [Hook(), keras.layers.Dense(16), keras.layers.BatchNormalization(), keras.layers.Dropout(0.3)]
model = keras.Sequential([keras.Input((6,)), *layers, keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"], jit_compile=False)

# An epoch is 7 steps, the last with one example for all shards, then 3 of validation.
epochs = int(run.parameters["epochs"])
wait_before("stage-1")
history = run.fit(model, x[:97], y[:97], 16, epochs, 0, validation_data=(x[97:], y[97:]), export=False)


@tf.function
def loss_of(shard):
    return tf.reduce_mean(tf.square(model(shard[0], training=True) - shard[1]))


optimizer = keras.optimizers.Adam(0.003)
optimizer.build(model.trainable_weights)
apply = tf.function(lambda gradients: optimizer.apply(gradients, model.trainable_weights))
state = {"model": model, "optimizer": optimizer}
wait_before("stage-2")
for _, batch in run.steps(int(run.parameters["steps"]), data=(x, y), batch_size=12, state=state):
    loss, gradients = run.value_and_grad(loss_of, model.trainable_weights, batch)
    apply(gradients)
    run.log({"loss": loss})

values = (
    each.numpy().tobytes() for each in (*model.weights, *optimizer.variables, *model.optimizer.variables)
)
print(
    "RESULT", json.dumps({"history": history.history, "state": hashlib.sha256(b"".join(values)).hexdigest()})
)
