"""Every random stream is a function of where the run stands, so none needs to be stored.

NumPy promises never to change `SeedSequence` or `RandomState`. It makes no such promise for `Generator`.
"""

from __future__ import annotations

import random
from enum import IntEnum
from typing import Any

import numpy as np
import tensorflow as tf


class Purpose(IntEnum):
    DATA_ORDER = 1
    TRAINING = 2
    VALIDATION = 3
    AFTER_STAGE = 4


def permutation(length: int, seed: int, stage: int, epoch: int) -> Any:
    return np.random.RandomState(_words(4, Purpose.DATA_ORDER, seed, stage, epoch)).permutation(length)


def reseed(streams: int, purpose: Purpose, *position: int) -> Any:
    """Seed Python and NumPy, and return a pair of numbers for each of Keras' `streams`."""
    words = _words(4 + 2 * streams, purpose, *position)
    random.seed(words[:2].tobytes())
    np.random.seed(words[2:4])
    if purpose == Purpose.AFTER_STAGE:
        tf.random.set_seed(int(words[0]))  # too slow for each step: it drops TensorFlow's kernel cache
    # Keras counts up from the second number, in what may be 32 signed bits.
    return (words[4:] >> 2).astype(np.int64).reshape(streams, 2)


def _words(count: int, purpose: Purpose, *position: int) -> Any:
    return np.random.SeedSequence([int(purpose), *position]).generate_state(count)
