"""The plain settings that a loop gives to layers, such as a rate of dropout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_ABSENT = object()


class Attributes(ABC):
    """Only those that differ from the stage's start are stored, so an edit of any other takes effect.

    `layers` has each layer by the beginning of its attributes' names for the user.
    """

    def __init__(self, layers: Mapping[str, Any]) -> None:
        self._first = {path: self._of(layer) for path, layer in layers.items()}

    @abstractmethod
    def _of(self, layer: Any) -> dict[str, Any]:
        """Without those that are stored in another way."""

    def _is_same(self, one: Any, other: Any) -> bool:
        """Of values that cannot be stored."""
        return one is other

    @abstractmethod
    def _may_be_cache(self, name: str, value: Any) -> bool:
        """Whether a layer may make it anew by itself."""

    def changed(self, layers: Mapping[str, Any], on_doubt: Callable[[str], None]) -> dict[str, Any]:
        stored, lost = {}, sorted(layers.keys() ^ self._first.keys())
        for path in (each for each in layers if each in self._first):
            changes = self._changes(path, layers[path])
            plain = {name: each for name, each in changes.items() if is_setting(each)}
            if len(plain) < len(changes):
                # A setting may describe a cache, as its length does, and must not come back without it.
                lost += (path + x for x in changes if x in plain or not self._may_be_cache(x, changes[x]))
            elif plain:
                stored[path] = plain
        if lost:
            on_doubt(f"The loop has changed {lost[0].rstrip('./')} in a way that a restart cannot restore.")
        return stored

    def restore(self, layers: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
        for path in layers.keys() & self._first.keys():
            layer, changes = layers[path], self._changes(path, layers[path])
            # A process that has lived on may be ahead of the checkpoint.
            ahead = changes if all(map(is_setting, changes.values())) else {}
            first = {name: self._first[path].get(name, _ABSENT) for name in ahead}
            for name, each in (first | stored.get(path, {})).items():
                delattr(layer, name) if each is _ABSENT else setattr(layer, name, each)

    def _changes(self, path: str, layer: Any) -> dict[str, Any]:
        def is_same(one: Any, other: Any) -> bool:
            if one is other or type(one) is not type(other):
                return one is other
            return bool(one == other) if is_setting(one) and is_setting(other) else self._is_same(one, other)

        first, now = self._first[path], self._of(layer)
        pairs = ((name, first.get(name, _ABSENT), now.get(name, _ABSENT)) for name in first | now)
        return {name: after for name, before, after in pairs if not is_same(before, after)}


def is_setting(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(is_setting, value))
    return type(value) in (type(None), bool, int, float, str) or isinstance(value, (np.number, np.bool_))
