"""PyTorch's generators take their seeds from where Python's and NumPy's do."""

from collections.abc import Iterable
from typing import Any

import torch

from keepstep._core import randomness
from keepstep._core.randomness import Purpose


def follow_python(generators: Iterable[Any] = ()) -> None:
    """After `randomness.reseed`. `torch.manual_seed` takes longer than a small model's step."""
    of_gpus = torch.cuda.default_generators if torch.cuda.is_initialized() else ()
    for_gpus = randomness.for_eager_operations.getrandbits(63)
    for each in of_gpus:  # alike, since a shard must draw the same on any of them
        each.manual_seed(for_gpus)
    for each in (torch.default_generator, *generators):
        each.manual_seed(randomness.for_eager_operations.getrandbits(63))


def reseed(purpose: Purpose, *position: int) -> None:
    randomness.reseed(purpose, *position)
    follow_python()
