"""Every random stream is a function of where the run stands, so none needs to be stored.

NumPy promises never to change `SeedSequence` or `RandomState`. It makes no such promise for `Generator`.
"""

import pickle
import random
import threading
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any

import numpy as np

# A checkpoint names them by their places here.
GENERATORS = (random.Random, np.random.Generator, np.random.RandomState)

# For a framework's draws outside its graphs.
for_eager_operations = random.Random()


class _Loan(threading.local):
    settle: Callable[[], None] | None = None


_loan = _Loan()


class Purpose(IntEnum):
    DATA_ORDER = 1
    TRAINING = 2
    VALIDATION = 3
    AFTER_STAGE = 4
    CALLBACKS = 5
    LOADING = 6
    NEW_LAP = 7
    CACHE = 8


def permutation(length: int, *position: int) -> Any:
    return np.random.RandomState(_words(4, Purpose.DATA_ORDER, *position)).permutation(length)


def reseed(purpose: Purpose, *position: int, generators: Iterable[Any] = ()) -> None:
    """Seed the global generators of Python and NumPy, and the script's own `generators`."""
    reclaim()
    words = _words(6, purpose, *position)
    random.seed(words[:2].tobytes())
    np.random.seed(words[2:4])
    for_eager_operations.seed(words[4:].tobytes())
    for number, generator in enumerate(generators):
        own = np.random.SeedSequence([*words.tolist(), number])
        if isinstance(generator, np.random.Generator):
            generator.bit_generator.state = type(generator.bit_generator)(own).state
        else:
            state = own.generate_state(4)
            generator.seed(state.tobytes() if isinstance(generator, random.Random) else state)


def states() -> Any:
    """Of the global generators. It changes with every draw."""
    return random.getstate(), for_eager_operations.getstate(), pickle.dumps(np.random.get_state(legacy=False))


def lend(settle: Callable[[], None]) -> None:
    """Other threads use the global generators. `settle` waits for them, before this one seeds them again."""
    reclaim()
    _loan.settle = settle


def is_lent() -> bool:
    return _loan.settle is not None


def is_lent_to(settle: Callable[[], None]) -> bool:
    return _loan.settle == settle


def reclaim() -> None:
    if settle := _loan.settle:
        _loan.settle = None
        settle()


def stream_seeds(streams: int, purpose: Purpose, *position: int) -> Any:
    """A pair of numbers for each stream. Keras counts up from the second, in what may be 32 signed bits."""
    return (_words(6 + 2 * streams, purpose, *position)[6:] >> 2).astype(np.int64).reshape(streams, 2)


def _words(count: int, purpose: Purpose, *position: int) -> Any:
    # SeedSequence ignores zeros at the end, so the length goes first.
    return np.random.SeedSequence([int(purpose), len(position), *position]).generate_state(count)
