"""Buffers that a forward pass changes, such as batch normalization's statistics.

Every shard begins with the step's values. The step ends with the mean of what the shards made of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from keepstep._backends.torch import private
from keepstep._backends.torch.flat import Flat
from keepstep._backends.torch.modules import Module

# A larger one is most likely a constant, such as a mask, and is summed only once it has been seen to change.
ALWAYS_SUMMED = 1 << 14


class Buffers:
    def __init__(self, modules: Sequence[Module]) -> None:
        layers = {layer: prefix for each in modules for prefix, layer in each.layers()}
        self._places = {layers[x] + name: (x, name) for x in layers for name in private.stored_buffers(x)}
        # For each of the larger ones: the tensor and its version when it was last looked at, and a copy.
        self._watched: dict[str, tuple[Any, int, Any]] = {}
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
        for key in filter(self._has_changed, self._large):
            self._watch(key, self._get(key).clone())

    def take_back(self, weight: float) -> tuple[Any, list[Any]]:
        """After a shard. Returns which of the larger ones it has changed, and what it added to the others."""
        changed = np.array(list(map(self._has_changed, self._large)), np.float32)
        for key in (key for key, has_changed in zip(self._large, changed, strict=True) if has_changed):
            self._get(key).copy_(before := self._watched[key][2])
            self._watch(key, before)
        tensors = list(map(self._get, self._summed))
        pairs = zip(self._flat.join(tensors), self._start, strict=True)
        added = [torch.where(now == start, 0, (_wide(now) - _wide(start)) * weight) for now, start in pairs]
        self._flat.copy(self._start, tensors)
        return changed, added

    def include(self, changed: Any) -> list[str]:
        """Returns those that the sum has lacked, which must then be made again."""
        keys = [key for key, count in zip(self._large, changed, strict=True) if count]
        self._summed, self._large = self._summed + keys, [key for key in self._large if key not in keys]
        return keys

    def add(self, added: Sequence[Any]) -> None:
        def moved(start: Any, change: Any) -> Any:
            value = _wide(start) + change
            is_whole = not (start.is_floating_point() or start.is_complex())
            return torch.where(change == 0, start, (value.round() if is_whole else value).to(start.dtype))

        changes = [each.to(start.device) for start, each in zip(self._start, added, strict=True)]
        self._flat.copy(list(map(moved, self._start, changes)), list(map(self._get, self._summed)))

    def _get(self, key: str) -> Any:
        return private.buffer_of(*self._places[key])

    def _watch(self, key: str, copy: Any) -> None:
        self._watched[key] = self._get(key), private.version_of(self._get(key)), copy

    def _has_changed(self, key: str) -> bool:
        tensor, version, _ = self._watched.get(key, (None, 0, None))
        return self._get(key) is not tensor or private.version_of(tensor) != version


def _wide(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float64))
