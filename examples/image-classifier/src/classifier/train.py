"""Trains. On your own machine, set KEEPSTEP_INPUT_DIR to a folder that has images and weights."""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import keras
from backbones import resnet
from images import folders

import keepstep

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--learning-rate", type=float, default=1e-4)
options = parser.parse_args()
inputs, outputs = Path(os.environ["KEEPSTEP_INPUT_DIR"]), Path("outputs")

run = keepstep.init(seed=0)
classes = folders.classes_in(inputs / "images/train")
train, validation = (
    run.cache(partial(folders.examples, inputs / "images" / part), name=f"images-{part}", version="1")
    for part in ("train", "validation")
)

with run.strategy.scope():
    pixels = keras.Input((folders.SIZE, folders.SIZE, 3))
    features = resnet.features(pixels, inputs / "weights/model.safetensors")
    model = keras.Model(pixels, keras.layers.Dense(len(classes), activation="softmax")(features))
    model.compile(
        keras.optimizers.Adam(options.learning_rate), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )

history = run.fit(
    model, train.shuffle(1000).batch(32), validation_data=validation.batch(32), epochs=options.epochs
)

outputs.mkdir(exist_ok=True)
(outputs / "classes.json").write_text(json.dumps(classes))
(outputs / "history.json").write_text(json.dumps(history.history))
