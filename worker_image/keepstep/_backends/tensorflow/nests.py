"""`tf.nest`, for a structure that is filled at every step."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import tensorflow as tf


def packer(like: Any, *, expand_composites: bool = False) -> Callable[[Iterator[Any]], Any]:
    """As `pack_sequence_as`, which takes 0.1 ms for each tuple to ask what kind of sequence that is."""
    if type(like) in (tuple, list):
        kind, parts = type(like), [packer(each, expand_composites=expand_composites) for each in like]
        return lambda flat: kind([pack(flat) for pack in parts])
    leaves = tf.nest.flatten(like, expand_composites)
    if len(leaves) == 1 and leaves[0] is like:
        return next
    return lambda flat: tf.nest.pack_sequence_as(like, list(islice(flat, len(leaves))), expand_composites)
