"""ResNet-18 in Keras, with weights under the names that timm and torchvision give them."""

from pathlib import Path
from typing import Any

import keras
from safetensors.numpy import load_file

# Of ImageNet's pixels, from 0 to 255.
MEAN, DEVIATION = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
TRAINED_STAGE = "layer4"


def features(pixels: Any, weights: Path) -> Any:
    """512 numbers for each image. Only the last stage's convolutions are left to train."""
    tensors = load_file(weights)

    def convolve(x: Any, name: str, norm: str, stride: int = 1) -> Any:
        kernel = tensors[f"{name}.weight"].transpose(2, 3, 1, 0)
        size, filters = kernel.shape[0], kernel.shape[-1]
        convolution = keras.layers.Conv2D(
            filters, size, stride, use_bias=False, trainable=name.startswith(TRAINED_STAGE)
        )
        normalization = keras.layers.BatchNormalization(epsilon=1e-5, trainable=False)
        # Keras' own padding is lopsided with a stride.
        x = normalization(convolution(keras.layers.ZeroPadding2D(size // 2)(x)))
        convolution.set_weights([kernel])
        parts = ("weight", "bias", "running_mean", "running_var")
        normalization.set_weights([tensors[f"{norm}.{each}"] for each in parts])
        return x

    def block(x: Any, name: str) -> Any:
        shrinks = f"{name}.downsample.0.weight" in tensors
        y = keras.layers.ReLU()(convolve(x, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1))
        shortcut = convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        return keras.layers.ReLU()(
            keras.layers.Add()([convolve(y, f"{name}.conv2", f"{name}.bn2"), shortcut])
        )

    x = keras.layers.Normalization(mean=MEAN, variance=[each**2 for each in DEVIATION])(pixels)
    x = keras.layers.ReLU()(convolve(x, "conv1", "bn1", 2))
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    for stage in range(1, 5):
        x = block(block(x, f"layer{stage}.0"), f"layer{stage}.1")
    return keras.layers.GlobalAveragePooling2D()(x)
