"""A script that knows nothing of parameter servers.

The parameter `kill` is "STEP:SLOT:SIGNAL": from that step on, the leader sends that process the signal.
"""

import json
import os
import signal
from pathlib import Path

import keras
import numpy as np

import keepstep

task = json.loads(os.environ["TF_CONFIG"])["task"]
folder = os.environ["KEEPSTEP_CHECKPOINT_DIR"]
if "KEEPSTEP_PARAM_KILL" in os.environ:
    Path(folder, f"{task['type']}-{task['index']}.pid").write_text(str(os.getpid()))
run = keepstep.init()
x = np.random.default_rng(0).normal(size=(1000, 4))
y = x @ np.array([[1.0], [-2.0], [0.5], [0.0]])


class Seen(keras.metrics.Sum):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(keras.ops.ones_like(y_true))


class Kill(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs=None):
        step, victim, name = run.parameters["kill"].split(":")
        if int(self.model.optimizer.iterations.numpy()) >= int(step):
            os.kill(int(Path(folder, f"{victim}.pid").read_text()), signal.Signals[name])


with run.strategy.scope():
    model = keras.Sequential(
        [keras.Input((4,)), keras.layers.Dense(8), keras.layers.Dropout(0.01), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.01), "mse", metrics=[Seen(name="seen")])
history = run.fit(
    model,
    x,
    y,
    batch_size=16,
    epochs=int(run.parameters.get("epochs", 4)),
    validation_data=(x[:99], y[:99]),
    callbacks=[Kill()] if "kill" in run.parameters else [],
)
reducers = {"rows": (lambda truth, _: len(truth), sum)}
result = {
    "history": history.history,
    "iterations": int(model.optimizer.iterations.numpy()),
    "evaluated": run.evaluate(model, x, y, return_dict=True, reducers=reducers),
    "direct": float(np.mean((model(x).numpy() - y) ** 2)),
    "devices": sorted({weight.value.device for weight in model.weights}),
}
print("RESULT", json.dumps(result))
