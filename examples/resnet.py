"""A ResNet-20 with a `tf.data` pipeline, augmentation, a schedule, and the best checkpoint kept."""

from typing import Any

import keras
import tensorflow as tf
from fashion_data import load
from keras import layers

import keepstep

run = keepstep.init(seed=0, shards=4, deterministic=True, objective="val_accuracy", goal="Maximize")
keras.mixed_precision.set_global_policy(run.parameters.get("precision", "float32"))
epochs, batch_size = int(run.parameters.get("epochs", "30")), int(run.parameters.get("batch_size", "128"))

# The best checkpoint is chosen on a part of the training data, so that the test score stays fair.
x, y = load(run, "train")
cut = len(x) * 9 // 10
training = tf.data.Dataset.from_tensor_slices((x[:cut], y[:cut])).shuffle(cut).batch(batch_size).prefetch(2)


def convolve(inputs: Any, filters: int, size: int = 3, stride: int = 1) -> Any:
    return layers.BatchNormalization(momentum=0.9)(
        layers.Conv2D(filters, size, stride, "same", use_bias=False)(inputs)
    )


def block(inputs: Any, filters: int, stride: int) -> Any:
    shortcut = inputs if stride == 1 else convolve(inputs, filters, 1, stride)
    return layers.ReLU()(shortcut + convolve(layers.ReLU()(convolve(inputs, filters, 3, stride)), filters))


with run.strategy.scope():
    images = keras.Input((28, 28))
    # In the model, augmentation resumes exactly. In the pipeline, which runs ahead, it could not.
    hidden = layers.RandomFlip("horizontal")(layers.Rescaling(1 / 255)(layers.Reshape((28, 28, 1))(images)))
    hidden = layers.ReLU()(convolve(hidden, 16))
    for filters, stride in ((16, 1), (32, 2), (64, 2)):
        hidden = block(block(block(hidden, filters, stride), filters, 1), filters, 1)
    model = keras.Model(images, layers.Dense(10, dtype="float32")(layers.GlobalAveragePooling2D()(hidden)))
    rate = keras.optimizers.schedules.CosineDecay(0.1, epochs * len(training))
    model.compile(
        optimizer=keras.optimizers.SGD(rate, momentum=0.9, weight_decay=5e-4),
        loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        metrics=["accuracy"],
    )

run.fit(
    model,
    training,
    epochs=epochs,
    validation_data=(x[cut:], y[cut:]),
    validation_batch_size=500,
    log_every=100,
)
results = run.evaluate(model, *load(run, "t10k"), batch_size=500, return_dict=True)
run.log({f"test_{name}": value for name, value in results.items()})
