"""The small model that both sides share, which waits in place of computing."""

import os
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from bench.recovery.scripts.clock import FOLDER

BATCH_SIZE = 64
STEP_SECONDS = float(os.environ["STEP_SECONDS"])
EVERY_STEPS = int(os.environ["EVERY_STEPS"])
_FROZEN_MEGABYTES = int(os.environ["FROZEN_MEGABYTES"])


class Accelerator(keras.Layer):  # type: ignore[misc]
    """Waits as a process would for its GPU, which leaves the cores to the cluster."""

    def call(self, inputs: Any) -> Any:
        return inputs + tf.ensure_shape(tf.numpy_function(_wait, [], tf.float32), [])

    def compute_output_shape(self, input_shape: Any) -> Any:
        return input_shape


class Table(keras.Layer):  # type: ignore[misc]
    """A frozen embedding: it must be saved and restored, and adds nothing to a step."""

    def build(self, input_shape: Any) -> None:
        rows = max(1, _FROZEN_MEGABYTES * 10**6 // (4 * input_shape[-1]))
        self.table = self.add_weight((rows, input_shape[-1]), "random_uniform")
        self.trainable = False

    def call(self, inputs: Any) -> Any:
        return inputs + tf.gather(self.table.value, 0)


def build_model(last_bias_constraint: Any = None) -> Any:
    layers = [Accelerator(), Table(), keras.layers.Dense(64, "relu"), keras.layers.Dense(64, "relu")]
    last = keras.layers.Dense(1, bias_constraint=last_bias_constraint)
    return keras.Sequential([keras.Input((32,)), *layers, last])


def losses(targets: Any, predictions: Any) -> Any:
    return tf.square(predictions - targets)


def data() -> tuple[Any, Any]:
    x = np.random.default_rng(0).normal(size=(1000 * BATCH_SIZE, 32)).astype(np.float32)
    return x, x[:, :1] * x[:, 1:2]


def _wait() -> Any:
    time.sleep(0 if (FOLDER / "hurry").exists() else STEP_SECONDS)
    return np.float32(0)
