"""Trains one model with `run.fit`, or with Keras' own `fit` when the parameter `plain` is set."""

import json

import keras
import numpy as np

import keepstep

run = keepstep.init()
rng = np.random.default_rng(0)
x = {"numbers": rng.normal(size=(66, 4)), "word": rng.integers(5, size=(66,))}
y = x["numbers"].sum(axis=1, keepdims=True)
weights = rng.uniform(size=66)

with run.strategy.scope():
    inputs = {
        "numbers": keras.Input((4,), name="numbers"),
        "word": keras.Input((), dtype="int64", name="word"),
    }
    embedding = keras.layers.Embedding(5, 2)
    joined = keras.layers.Concatenate()([inputs["numbers"], embedding(inputs["word"])])
    hidden = keras.layers.Dense(8, activation="tanh", kernel_regularizer="l2")(joined)
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    model.compile(keras.optimizers.SGD(0.05), "mse", metrics=["mae"])

# Batches of 13 divide by no worker count, and the last has a single example.
arguments = {"batch_size": 13, "epochs": 7, "shuffle": False, "verbose": 0, "sample_weight": weights}
arguments["validation_data"] = ({name: values[:27] for name, values in x.items()}, y[:27])
fit = keras.Model.fit if "plain" in run.parameters else run.fit
fit(model, x, y, **arguments)

# Keras takes the norm of a sparse gradient before it adds up repeated rows, so clip dense ones only.
embedding.trainable = False
with run.strategy.scope():
    model.compile(keras.optimizers.SGD(0.05, global_clipnorm=0.5), "mse", metrics=["mae"])
history = fit(model, x, y, **arguments)

with run.strategy.scope():
    dropout = keras.layers.Dropout(0.5)
    dropout.build((None,))
masks = [
    run.strategy.run(lambda: dropout(keras.ops.ones(64), training=True)).numpy().tolist()
    for _ in run.steps(2, state={"dropout": dropout})
]
flat = np.concatenate([weight.numpy().ravel() for weight in model.weights]).tolist()
print("RESULT", json.dumps({"weights": flat, "history": history.history, "masks": masks}))
