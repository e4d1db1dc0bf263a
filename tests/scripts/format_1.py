"""The script behind tests/fixtures/format-1, which is what a job stored of it with `steps` at 2."""

import json

import keras
import numpy as np

import keepstep

run = keepstep.init(seed=3, objective="val_loss")
x = np.arange(12.0).reshape(6, 2) / 8
model = keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(), keras.layers.Dense(1)])
model.compile("adam", "mse", metrics=["mae"])
stopping = keras.callbacks.EarlyStopping(patience=5, restore_best_weights=True)
history = run.fit(model, x, x[:, :1], 4, 2, 0, [stopping], validation_data=(x, x[:, :1]), export=False)

total, seen = keras.Variable(0.0), []
state = {"model": model, "total": total, "seen": seen}
for _, batch in run.steps(int(run.parameters["steps"]), data=x, batch_size=2, state=state):
    total.assign_add(keras.ops.sum(batch))
    seen += (4 * batch[:, 0]).numpy().tolist()
    run.log({"total": total})
weights = np.concatenate([weight.numpy().ravel() for weight in model.weights]).tolist()
result = {"history": history.history, "best": stopping.best, "weights": weights, "total": float(total)}
print("RESULT", json.dumps({**result, "seen": seen}))
