"""Two stages of gradient descent that log each step, on the library's core and no framework.

Parameters:
    steps, rate     Of both stages together, and the learning rate
    metric          The name of a second metric
    nan_from        The loss is logged as NaN from this step on
"""

import os
import sys
from pathlib import Path

import numpy as np

from keepstep._core import process
from keepstep._core.settings import Options

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.numpy_backend import NumPyBackend


def parameter(name, default):
    return type(default)(os.environ.get(f"KEEPSTEP_PARAM_{name.upper()}", default))


session = process.start(Options(seed=5, objective="val_loss"), NumPyBackend)
rows, weights = np.random.normal(size=(64, 4)), np.zeros(3)
rows[:, 3] = rows[:, :3] @ [1, -2, 3] + np.random.normal(0, 0.3, 64)
length = parameter("steps", 100) // 2
for stage in range(2):
    for step, batch in session.loop.steps(length, {"weights": weights}, rows, 8, None):
        errors, done = batch[:, :3] @ weights - batch[:, 3], stage * length + step + 1
        weights -= parameter("rate", 0.02) * errors @ batch[:, :3] / 8
        loss = np.nan if done >= parameter("nan_from", np.inf) else np.mean(errors**2)
        session.stages.log({"loss": loss, parameter("metric", "norm"): np.linalg.norm(weights)})
        if done % 10 == 0:
            session.stages.log({"val_loss": np.mean((rows[:, :3] @ weights - rows[:, 3]) ** 2)})
