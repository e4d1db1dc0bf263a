"""Counts how often each example is trained on. The evaluator sees its script through the same stages."""

import json

import keras
import numpy as np
import tensorflow as tf

import keepstep

run = keepstep.init(objective="val_loss")
x = np.eye(23, dtype=np.float32)

# With this loss and rate, each visit of an example adds 1 to its own weight.
with run.strategy.scope():
    model = keras.Sequential([keras.Input((23,)), keras.layers.Dense(1, None, False, "zeros")])
    loss = keras.losses.MeanAbsoluteError("sum")
    model.compile(keras.optimizers.SGD(1.0), loss)
y = np.full((23, 1), 100, np.float32)
history = run.fit(model, x, y, batch_size=5, epochs=3, validation_data=(x, y), validation_batch_size=23)
visits = model.get_weights()[0].ravel().round(3).tolist()

with run.strategy.scope():
    counter = tf.Variable(0.0, aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)
for _ in run.steps(5, state={"counter": counter}, score=lambda: {"counter": counter}):
    counter.assign_add(1)
result = {"visits": visits, "history": history.history, "counter": float(counter.numpy())}
result["leads"] = run.is_leader
print("RESULT", json.dumps(result))
