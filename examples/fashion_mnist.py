"""Classify Fashion-MNIST (Zalando Research, MIT licence), alone or on many workers."""

import gzip
import sys
from pathlib import Path

import keras
import numpy as np
from numpy.typing import NDArray

import keepstep

run = keepstep.init(seed=0)
# The worker image has the data here, from Debian's dataset-fashion-mnist.
folder = Path(run.parameters.get("data", "/usr/share/datasets/fashion-mnist"))


def load(part: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    return np.frombuffer(images, np.uint8, offset=16).reshape(-1, 28, 28), np.frombuffer(
        labels, np.uint8, offset=8
    )


if not folder.is_dir():
    sys.exit(f"{folder} is missing: install dataset-fashion-mnist, or set KEEPSTEP_PARAM_DATA to the files.")
x, y = load("train")

with run.strategy.scope():
    model = keras.Sequential(
        [
            keras.Input((28, 28)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Flatten(),
            keras.layers.Dense(256, use_bias=False),
            keras.layers.BatchNormalization(momentum=0.9),
            keras.layers.ReLU(),
            keras.layers.Dropout(0.2),
            keras.layers.Dense(10),
        ]
    )
    model.compile(
        optimizer=keras.optimizers.Adam(float(run.parameters.get("learning_rate", "0.001"))),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )

# Nothing is chosen by the validation results, so they are a fair test score.
run.fit(
    model, x, y, batch_size=256, epochs=int(run.parameters.get("epochs", "8")), validation_data=load("t10k")
)
