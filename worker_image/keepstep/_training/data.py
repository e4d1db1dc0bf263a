"""Batches from arrays. Which examples make a batch follows from its number, whatever the worker count."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keepstep._training.team import Team

Order = Callable[[int], Any]


class Arrays:
    def __init__(self, structure: Any, argument: str) -> None:
        self._structure = tf.nest.map_structure(lambda each: _as_array(each, argument), structure)
        lengths = {len(array) for array in tf.nest.flatten(self._structure)}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"The arrays in {argument} need one length above 0, not {sorted(lengths)}.")
        (self.length,) = lengths

    def take(self, indices: Any) -> Any:
        return tf.nest.map_structure(lambda array: _as_tensor(array[indices]), self._structure)

    def spec(self) -> Any:
        example = self.take(np.arange(1))
        return tf.nest.map_structure(lambda each: tf.TensorSpec([None, *each.shape[1:]], each.dtype), example)


class Batches:
    """Positions within the whole data, of which `share` picks this worker's."""

    def __init__(self, length: int, batch_size: int, order: Order | None = None) -> None:
        self._length, self._batch_size = length, batch_size
        self._order = lru_cache(maxsize=2)(order or (lambda _: np.arange(length)))
        self.per_epoch = math.ceil(length / batch_size)

    def by_epoch(self, step: int) -> Any:
        """As in Keras: each epoch starts a new batch, so its last one may be short."""
        epoch, number = divmod(step, self.per_epoch)
        return self._order(epoch)[number * self._batch_size : (number + 1) * self._batch_size]

    def endless(self, step: int) -> Any:
        """Always a full batch, which may reach into the next epoch."""
        start, stop = step * self._batch_size, (step + 1) * self._batch_size
        epochs = range(start // self._length, (stop - 1) // self._length + 1)
        return np.concatenate(
            [
                self._order(each)[max(start - each * self._length, 0) : stop - each * self._length]
                for each in epochs
            ]
        )


def share(batch: Any, team: Team) -> Any:
    return np.array_split(batch, team.size)[team.rank]


def _as_array(value: Any, argument: str) -> Any:
    array = np.asarray(value) if hasattr(value, "__array__") else None
    if array is None or array.ndim == 0:
        raise TypeError(
            f"{argument} must be NumPy arrays or tensors, alone or in a tuple, list or dict; "
            f"it holds a {type(value).__name__}."
        )
    return array


def _as_tensor(array: Any) -> Any:
    # As Keras does, so that NumPy's default float64 does not meet float32 weights.
    wide = array.dtype == np.float64
    return tf.convert_to_tensor(array.astype(keras.config.floatx()) if wide else array)
