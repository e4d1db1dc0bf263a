"""Real models in Keras, on random data. `MODEL` names one."""

import os
from typing import Any

import keras
import numpy as np
from keras import layers

from bench.recovery.scripts import shapes

NAME, COMPILES = os.environ["MODEL"], bool(os.environ["COMPILES"])


def build_model() -> Any:
    if NAME == shapes.RESNET:
        image = (shapes.PIXELS, shapes.PIXELS, 3)
        return keras.applications.ResNet50(weights=None, input_shape=image, classifier_activation=None)
    tokens = keras.Input((shapes.CONTEXT,), dtype="int32")
    x = _Positions()(layers.Embedding(shapes.VOCABULARY, shapes.WIDTH)(tokens))
    for _ in range(shapes.BLOCKS):
        normal = layers.LayerNormalization()(x)
        attention = layers.MultiHeadAttention(shapes.HEADS, shapes.WIDTH // shapes.HEADS)
        x = x + attention(normal, normal, use_causal_mask=True)
        hidden = layers.Dense(4 * shapes.WIDTH, "gelu")(layers.LayerNormalization()(x))
        x = x + layers.Dropout(0.1)(layers.Dense(shapes.WIDTH)(hidden))
    return keras.Model(tokens, layers.Dense(shapes.VOCABULARY)(layers.LayerNormalization()(x)))


def losses(labels: Any, logits: Any) -> Any:
    return keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)


def data() -> tuple[Any, Any]:
    x, y = shapes.data(NAME)
    return x.astype(np.int32) if NAME != shapes.RESNET else x, y


class _Positions(keras.Layer):  # type: ignore[misc]
    def build(self, input_shape: Any) -> None:
        self.table = self.add_weight(input_shape[1:], "random_normal")

    def call(self, inputs: Any) -> Any:
        return inputs + self.table
