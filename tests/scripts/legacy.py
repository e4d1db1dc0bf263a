"""tf_keras through `run.fit`, or through its own `fit` when the parameter `plain` is set."""

import json

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tf_keras import layers

import keepstep

run = keepstep.init()
fit = keras.Model.fit if "plain" in run.parameters else run.fit
x = np.random.default_rng(0).normal(size=(66, 4)).astype(np.float32)
y = (x[:, :1] > 0).astype(np.float32)


class Branching(layers.Layer):
    def call(self, inputs):
        if tf.size(inputs) > 0:
            inputs = 2 * inputs
        return inputs


with run.strategy.scope():
    model = keras.Sequential([layers.Dense(8, "tanh", kernel_regularizer="l2"), layers.Dense(1, "sigmoid")])
    metrics = ["accuracy", keras.metrics.TruePositives(name="hits")]
    model.compile(keras.optimizers.SGD(0.1, global_clipnorm=0.3), "binary_crossentropy", metrics)
    keras.utils.set_random_seed(1)
    model.build((None, 4))
history = fit(model, x, y, 13, 7, 0, shuffle=False, validation_data=(x[:27], y[:27]))
weights = np.concatenate([each.ravel() for each in model.get_weights()]).tolist()

with run.strategy.scope():
    model = keras.Sequential(
        [layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.3), Branching(), layers.Dense(1)]
    )
    model.compile(
        keras.mixed_precision.LossScaleOptimizer(keras.optimizers.Adam(), dynamic_growth_steps=5), "mse"
    )
fit(model, x, y, 4, 4, 0, [keras.callbacks.ReduceLROnPlateau("loss", patience=1, min_delta=1)])
print("RESULT", json.dumps({"weights": weights, **history.history}))
