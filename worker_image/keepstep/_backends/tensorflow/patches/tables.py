"""Reads and updates only some rows of a large table of Keras 3, such as an `Embedding`'s."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import tensorflow as tf
from keras.src import ops

from keepstep._backends.tensorflow.patches.graphs import requires_determinism
from keepstep._backends.tensorflow.patches.replacing import replaced, together

# A smaller one is summed whole sooner than the workers agree on its rows.
LARGE_BYTES = 1 << 21
# A CPU takes roots in vectors of up to so many numbers, and rounds those that are left over differently.
_VECTOR = 16
# With any of these an update reads every row, or adds up the gradient in an order that its zeros change.
_DENSE_OPTIONS = (
    *("clipnorm", "global_clipnorm", "clipvalue", "weight_decay", "use_ema"),
    *("loss_scale_factor", "gradient_accumulation_steps"),
)


def is_large(variable: Any) -> bool:
    size = tf.TensorShape(variable.shape).num_elements() or 0
    return bool(size * tf.as_dtype(variable.dtype).size >= LARGE_BYTES)


def is_updated_by_rows(variable: Any, optimizer: Any) -> bool:
    """Whether the optimizer leaves a row without a gradient as it is. Momentum, for one, does not."""
    if type(optimizer) is keras.optimizers.Adagrad:
        suits = tf.TensorShape(variable.shape).num_elements() % _VECTOR == 0
    else:
        suits = type(optimizer) is keras.optimizers.SGD and optimizer.momentum == 0
    if not suits or variable.constraint or any(getattr(optimizer, each) for each in _DENSE_OPTIONS):
        return False
    # There, TensorFlow would take the whole table to the host and back.
    return not (requires_determinism() and tf.config.get_visible_devices("GPU"))


def read_by_rows(variables: Iterable[Any], local: Callable[[Any], Any]) -> AbstractContextManager[None]:
    """Keras reads the whole variable for a look-up, and once rows of it were updated, each read copies it.

    So would TensorFlow for a mirrored variable, of which `local` gives the replica's copy.
    """
    tables, take = {id(each) for each in variables if isinstance(each, keras.Variable)}, ops.take

    def take_rows(x: Any, indices: Any, axis: int | None = None) -> Any:
        are_rows = axis == 0 and isinstance(indices, tf.Tensor) and indices.dtype in (tf.int32, tf.int64)
        # With mixed precision, its value may be a tensor of another type.
        if are_rows and id(x) in tables and isinstance(x.value, tf.Variable):
            return tf.gather(local(x), tf.where(indices < 0, indices + x.shape[0], indices))
        return take(x, indices, axis)

    return together(replaced(each, "take", take_rows) for each in (ops, keras.ops) if tables)


def accumulating_by_rows(optimizer: Any) -> AbstractContextManager[None]:
    """Given some rows, Keras' Adagrad would still take the root of all."""
    if type(optimizer) is not keras.optimizers.Adagrad:
        return nullcontext()
    update = optimizer.update_step

    def update_step(gradient: Any, variable: Any, learning_rate: Any) -> None:
        if not isinstance(gradient, tf.IndexedSlices):
            update(gradient, variable, learning_rate)
            return
        rows, values = gradient.indices, tf.cast(gradient.values, variable.dtype)
        accumulator = optimizer._accumulators[optimizer._get_variable_index(variable)].value
        squares = tf.gather(accumulator, rows) + tf.square(values)
        accumulator.scatter_update(tf.IndexedSlices(squares, rows))
        scaled = tf.cast(learning_rate, variable.dtype) * values
        change = _in_vectors(scaled) / tf.sqrt(_in_vectors(squares + optimizer.epsilon))
        variable.scatter_sub(tf.IndexedSlices(tf.reshape(change[: tf.size(values)], tf.shape(values)), rows))

    return replaced(optimizer, "update_step", update_step)


def _in_vectors(tensor: Any) -> Any:
    return tf.pad(tf.reshape(tensor, [-1]), [[0, -tf.size(tensor) % _VECTOR]], constant_values=1)
