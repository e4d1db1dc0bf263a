"""Sums `tf.IndexedSlices` by their rows, to the bits that the dense tensors would give."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import tensorflow as tf

# TensorFlow's ring cuts a tensor into a chunk for each replica, at multiples of so many bytes.
_CHUNK_ALIGNMENT = 64


def is_sparse(gradient: Any) -> bool:
    return isinstance(gradient, tf.IndexedSlices)


def values_of(gradient: Any) -> Any:
    return gradient.values if is_sparse(gradient) else gradient


def merged(gradient: Any, shape: Any) -> Any:
    """Each row once. As in the dense tensor, repeated ones are added in turn, and those outside dropped."""
    indices = tf.cast(gradient.indices, tf.int64)
    indices = tf.where((indices >= 0) & (indices < shape[0]), indices, tf.constant(-1, tf.int64))
    rows, places = tf.unique(tf.concat([tf.constant([-1], tf.int64), indices], 0))
    values = tf.math.unsorted_segment_sum(gradient.values, places[1:] - 1, tf.size(rows) - 1)
    return _slices(values, rows[1:], shape)


def with_values(gradient: Any, values: Any) -> Any:
    return _slices(values, gradient.indices, gradient.shape) if is_sparse(gradient) else values


def dense(gradient: Any) -> Any:
    """Unlike `tf.convert_to_tensor`, without a warning of its size."""
    if not is_sparse(gradient):
        return gradient
    return tf.math.unsorted_segment_sum(gradient.values, gradient.indices, gradient.shape[0])


def on_common_rows(gradients: Sequence[Any], gather: Callable[[Any], Any]) -> list[Any]:
    """Each sparse one gets the rows that any replica has, in order. `gather` joins the replicas' numbers."""
    own = list(filter(is_sparse, gradients))
    if not own:
        return list(gradients)
    starts = [0, *accumulate(each.shape[0] for each in own)]
    numbers = tf.concat([each.indices + start for each, start in zip(own, starts, strict=False)], 0)
    common = tf.sort(tf.unique(gather(numbers)).y)
    cuts = tf.searchsorted(common, tf.constant(starts, tf.int64))

    def widened(place: int, gradient: Any) -> Any:
        rows = common[cuts[place] : cuts[place + 1]] - starts[place]
        places = tf.searchsorted(rows, gradient.indices)
        return _slices(
            tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows)), rows, gradient.shape
        )

    wide = (widened(*each) for each in enumerate(own))
    return [next(wide) if is_sparse(each) else each for each in gradients]


def summed_as_dense(flat: Any, bucket: Sequence[Any], replicas: int, all_reduce: Callable[[Any], Any]) -> Any:
    """`flat` joins the values of the bucket's gradients, which are `on_common_rows`.

    A ring begins the sum of each chunk at another replica. So padding keeps every value in the chunk that it
    would have in the dense bucket.
    """
    starts = [0, *accumulate(each.shape.num_elements() for each in bucket)]
    aligned = _CHUNK_ALIGNMENT // flat.dtype.size
    chunk = (math.ceil(starts[-1] / replicas) // aligned + 1) * aligned
    ends = tf.range(replicas + 1, dtype=tf.int64) * chunk
    cuts = tf.add_n([_count_before(ends - start, each) for each, start in zip(bucket, starts, strict=False)])
    counts = tf.unstack(cuts[1:] - cuts[:-1], replicas)
    # The ring rounds a chunk's length up even if it is aligned. So the total falls short by one for each.
    width = ((tf.reduce_max(counts) + replicas) // aligned + 1) * aligned
    padded = [
        tf.pad(part, [[0, width - count]]) for part, count in zip(tf.split(flat, counts), counts, strict=True)
    ]
    total = all_reduce(tf.concat(padded, 0)[:-replicas])
    return tf.concat([total[place * width :][:count] for place, count in enumerate(counts)], 0)


def _count_before(places: Any, gradient: Any) -> Any:
    """For each place in the flat dense tensor, how many of the gradient's values come before it."""
    size = gradient.shape.num_elements()
    if not is_sparse(gradient):
        return tf.clip_by_value(places, 0, size)
    width = size // gradient.shape[0]
    return tf.reduce_sum(tf.clip_by_value(places[:, None] - gradient.indices * width, 0, width), 1)


def _slices(values: Any, indices: Any, shape: Any) -> Any:
    values = tf.ensure_shape(values, [None, *shape[1:]])
    return tf.IndexedSlices(values, tf.ensure_shape(indices, [None]), tf.constant(list(shape), tf.int64))
