"""One process' `fit` of a CNN, on arrays or through a loader that waits. Each line of input runs an epoch."""

import json
import sys
import time
from functools import partial
from typing import Any

import keras
import numpy as np

import keepstep

BATCH, EPOCHS, CLASSES, SHAPE, WORKERS = 128, 1000, 10, (28, 28, 1), 4

library, kind, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
run = keepstep.init() if library == "keepstep" else None
random = np.random.default_rng(0)
x, y = random.random((steps * BATCH, *SHAPE), np.float32), random.integers(CLASSES, size=steps * BATCH)


def build() -> Any:
    layers = keras.layers
    hidden = [layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()]
    hidden += [layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D()]
    hidden += [layers.Flatten(), layers.Dense(128, "relu")]
    model = keras.Sequential([keras.Input(SHAPE), *hidden, layers.Dense(CLASSES)])
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    return model


def fit(model: Any, *data: Any, **options: Any) -> None:
    method: Any = partial(run.fit, model, export=False) if run else model.fit
    method(*data, batch_size=BATCH, verbose=0, **options)


def seconds_of_a_step() -> float:
    model, ends = build(), []
    clock = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda *_, **__: ends.append(time.perf_counter())
    )
    fit(model, x, y, callbacks=[clock])
    return float(np.median(np.diff(ends)))


class Batches(keras.utils.PyDataset):  # type: ignore[misc]
    def __len__(self) -> int:
        return steps

    def __getitem__(self, number: int) -> Any:
        time.sleep(wait)
        rows = slice(number * BATCH, (number + 1) * BATCH)
        return x[rows], y[rows]


class Examples:
    """So short a sleep would overshoot, so one example in each batch waits for all."""

    def __init__(self) -> None:
        self._loaded = 0

    def __len__(self) -> int:
        return len(x)

    def __getitem__(self, number: int) -> Any:
        self._loaded += 1
        if self._loaded % BATCH == 0:
            time.sleep(wait)
        return x[number], y[number]


def before_epoch(*_: Any) -> None:
    global began
    began = time.perf_counter()


def after_epoch(*_: Any) -> None:
    print(json.dumps({"steps/s": steps / (time.perf_counter() - began)}), flush=True)
    model.stop_training = not sys.stdin.readline()


sys.stdin.readline()
wait, model, began = seconds_of_a_step(), build(), time.perf_counter()
data = {"arrays": (x, y), "batches": (Batches(workers=WORKERS),), "examples": (Examples(),)}[kind]
clock = keras.callbacks.LambdaCallback(on_epoch_begin=before_epoch, on_epoch_end=after_epoch)
fit(model, *data, epochs=EPOCHS, callbacks=[clock])
