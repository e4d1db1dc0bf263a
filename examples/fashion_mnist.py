"""Classify Fashion-MNIST with `run.fit`: alone, on many workers, or with parameter servers."""

import keras
from fashion_data import load

import keepstep

run = keepstep.init(seed=0)
x, y = load(run, "train")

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
epochs = int(run.parameters.get("epochs", "8"))
run.fit(model, x, y, batch_size=256, epochs=epochs, validation_data=load(run, "t10k"))
