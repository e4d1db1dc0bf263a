"""Buffers that a forward pass changes, such as batch normalization's statistics.

Every shard begins with the step's values. The step ends with the mean of what the shards made of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keepstep._backends.torch import private
from keepstep._backends.torch.codec import as_bytes
from keepstep._backends.torch.flat import Flat
from keepstep._backends.torch.modules import Module

# A larger one is most likely a constant, such as a mask, and is summed only once it has been seen to change.
ALWAYS_SUMMED = 1 << 14


class Buffers:
    def __init__(self, modules: Sequence[Module]) -> None:
        layers = {layer: prefix for each in modules for prefix, layer in each.layers()}
        self._places = {layers[x] + name: (x, name) for x in layers for name in private.stored_buffers(x)}
        self._summed = [
            key
            for key, (layer, _) in self._places.items()
            if self._get(key).numel() <= ALWAYS_SUMMED or private.is_normalization(layer)
        ]
        self._large = [key for key in self._places if key not in self._summed]

    def begin(self) -> None:
        tensors = list(map(self._get, self._summed))
        self._flat = Flat(tensors)
        self._start = [each.clone() for each in self._flat.join(tensors)]
        self._kept = [self._get(key).clone() for key in self._large]

    def take_back(self, weight: float) -> list[Any]:
        """After a shard. Returns what it has added."""
        tensors = list(map(self._get, self._summed))
        pairs = zip(self._flat.join(tensors), self._start, strict=True)
        added = [torch.where(now == start, 0, (_wide(now) - _base(start)) * weight) for now, start in pairs]
        self._flat.copy(self._start, tensors)
        return added

    def undo_surprises(self, *, is_last: bool) -> Any:
        """Returns which of the larger ones have changed. It looks only after the last shard."""
        changed = np.zeros(len(self._large), np.float32)
        for place, (key, before) in enumerate(zip(self._large, self._kept, strict=True) if is_last else ()):
            if not torch.equal(as_bytes(self._get(key)), as_bytes(before)):
                changed[place] = 1
                self._get(key).copy_(before)
        return changed

    def include(self, changed: Any) -> list[str]:
        """Returns those that the sum has lacked, which must then be made again."""
        keys = [key for key, count in zip(self._large, changed, strict=True) if count]
        self._summed, self._large = self._summed + keys, [key for key in self._large if key not in keys]
        return keys

    def add(self, added: Sequence[Any]) -> None:
        def moved(start: Any, change: Any) -> Any:
            value = _base(start) + change
            is_whole = not (start.is_floating_point() or start.is_complex())
            return torch.where(change == 0, start, (value.round() if is_whole else value).to(start.dtype))

        changes = [each.to(start.device) for start, each in zip(self._start, added, strict=True)]
        self._flat.copy(list(map(moved, self._start, changes)), list(map(self._get, self._summed)))

    def _get(self, key: str) -> Any:
        return private.buffer_of(*self._places[key])


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))


def _base(start: Any) -> Any:
    """What changes are counted from. A running minimum may begin at infinity."""
    return torch.where(start.isfinite(), _wide(start), 0)
