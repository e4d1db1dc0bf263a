"""A script may hold on to what is inside a dict or list of its state, and so a restart must refill that.

It may also have put something else there since, as a copy in place of the model's own weights. Refilling the
first would then overwrite the model. So a checkpoint says which objects are still those of the stage's start.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from keepstep._core.checkpoint.codec import TensorCodec

Path = tuple[Any, ...]


class Contents:
    def __init__(self, value: Any, codec: TensorCodec) -> None:
        self._codec = codec
        self._first = dict(self._within(value, ()))

    def kept(self, value: Any) -> list[Path]:
        """Below the top, which the script cannot replace."""
        return [path for path, each in self._first.items() if path and _at(value, path) is each]

    def refilled(self, stored: Any, kept: Sequence[Path]) -> Any:
        return self._refilled(stored, (), {(), *kept} & self._first.keys())

    def _refilled(self, stored: Any, path: Path, kept: set[Path]) -> Any:
        if isinstance(stored, dict):
            stored.update({key: self._refilled(x, (*path, key), kept) for key, x in stored.items()})
        elif isinstance(stored, (list, tuple)):
            stored = type(stored)(self._refilled(x, (*path, at), kept) for at, x in enumerate(stored))
        if path not in kept:
            return stored
        own = self._first[path]
        if isinstance(own, (dict, list)):
            if not isinstance(stored, dict if isinstance(own, dict) else list):
                return stored
            own.clear()
            own.update(stored) if isinstance(own, dict) else own.extend(stored)
            return own
        return own if self._codec.refill(own, stored) else stored

    def _within(self, value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
        if isinstance(value, (dict, list, np.ndarray)) or self._codec.is_tensor(value):
            yield path, value
        if isinstance(value, (dict, list, tuple)):
            for key, each in value.items() if isinstance(value, dict) else enumerate(value):
                yield from self._within(each, (*path, key))


def _at(value: Any, path: Path) -> Any:
    for key in path:
        if not (
            key in value
            if isinstance(value, dict)
            else isinstance(value, (list, tuple)) and key in range(len(value))
        ):
            return None
        value = value[key]
    return value
