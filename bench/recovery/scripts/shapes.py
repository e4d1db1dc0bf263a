"""The sizes of the real models, and their random data, alike in both frameworks."""

from typing import Any

import numpy as np

RESNET, TRANSFORMER = "resnet", "transformer"
# The batches are small, so that a step on two cores takes about as long as a usual one on a GPU.
BATCH_SIZE, BATCHES = 4, 250
PIXELS, CLASSES = 64, 250
BLOCKS, WIDTH, HEADS, CONTEXT, VOCABULARY = 4, 256, 4, 64, 8192


def data(model: str) -> tuple[Any, Any]:
    rng, rows = np.random.default_rng(0), BATCHES * BATCH_SIZE
    if model == RESNET:
        return rng.random((rows, PIXELS, PIXELS, 3), np.float32), rng.integers(CLASSES, size=rows)
    tokens = rng.integers(VOCABULARY, size=(rows, CONTEXT + 1))
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()
