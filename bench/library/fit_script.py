"""One worker's `fit`, with Keepstep and Keras 3 or with tf_keras alone. Each line of input runs an epoch."""

import importlib
import json
import sys
import time
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import keepstep

BATCH, EPOCHS, CLASSES = 64, 1000, 10
ROWS, WIDTH, LOOKED_UP = 1_000_000, 16, 32

dialect, (kind, _, optimizer) = sys.argv[1], sys.argv[2].partition("-")
steps, per_call, shards = map(int, sys.argv[3:])
keras = importlib.import_module(dialect)
run = keepstep.init(shards=shards or None) if dialect == "keras" else None
strategy = run.strategy if run else tf.distribute.MultiWorkerMirroredStrategy()
shape = {"mlp": (64,), "cnn": (28, 28, 1), "embedding": (LOOKED_UP,)}[kind]
random = np.random.default_rng(0)
x: Any
x, y = random.random((steps * BATCH, *shape), np.float32), random.integers(CLASSES, size=steps * BATCH)
if kind == "embedding":
    x = random.integers(ROWS, size=x.shape, dtype=np.int32)

with strategy.scope():
    layers = keras.layers
    if kind == "mlp":
        hidden = [layers.Dense(64, "relu") for _ in range(9)]
    elif kind == "embedding":
        hidden = [layers.Embedding(ROWS, WIDTH), layers.Flatten(), layers.Dense(64, "relu")]
    else:
        hidden = [layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D()]
        hidden += [layers.Conv2D(64, 3, activation="relu"), layers.MaxPooling2D()]
        hidden += [layers.Flatten(), layers.Dense(128, "relu")]
    model = keras.Sequential([keras.Input(shape, dtype=x.dtype.name), *hidden, layers.Dense(CLASSES)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(optimizer or "adam", loss, metrics=["accuracy"], steps_per_execution=per_call)


def before_epoch(*_: Any) -> None:
    global began
    began = time.perf_counter()


def after_epoch(epoch: int, _: Any) -> None:
    seconds = time.perf_counter() - began
    if (done := int(model.optimizer.iterations.numpy())) != (epoch + 1) * steps:
        raise RuntimeError(f"It took {done} steps instead of {(epoch + 1) * steps}.")
    print(json.dumps({"steps/s": steps / seconds}), flush=True)
    model.stop_training = not sys.stdin.readline()


began = time.perf_counter()
clock = keras.callbacks.LambdaCallback(on_epoch_begin=before_epoch, on_epoch_end=after_epoch)
sys.stdin.readline()
fit = partial(run.fit, model, export=False) if run else model.fit
fit(x, y, batch_size=BATCH, epochs=EPOCHS, verbose=0, callbacks=[clock])
