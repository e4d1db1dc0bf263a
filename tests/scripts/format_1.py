"""The script behind tests/fixtures/format-1, which is what a job stored of it with `steps` at 2."""

import json

import keras
import numpy as np

import keepstep

run = keepstep.init(seed=3)
x = np.arange(12.0).reshape(6, 2) / 8
model = keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(), keras.layers.Dense(1)])
model.compile("adam", "mse", metrics=["mae"])
history = run.fit(
    model, x, x[:, :1], batch_size=4, epochs=2, validation_data=(x, x[:, :1]), verbose=0, export=False
)

total, ran = keras.Variable(0.0), []
for step, batch in run.steps(int(run.parameters["steps"]), data=x, batch_size=2, state={"total": total}):
    total.assign(2 * total + keras.ops.sum(batch))
    run.log({"total": total})
    ran.append(step)
weights = np.concatenate([weight.numpy().ravel() for weight in model.weights]).tolist()
print(
    "RESULT", json.dumps({"history": history.history, "weights": weights, "ran": ran, "total": float(total)})
)
