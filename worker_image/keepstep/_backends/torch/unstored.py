"""Tensors, arrays, lists and dicts that layers hold beside their `state_dict`. No checkpoint has them.

Most are constants, caches or by-products, which a new process makes again. What `forward` does with one
tells these from state.
"""

import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from keepstep._backends.common.attributes import is_setting
from keepstep._backends.torch import private
from keepstep._backends.torch.forward_code import accesses_of
from keepstep._backends.torch.modules import has_extra_state
from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.state.code_digests import is_users

UNSTORED = "which no checkpoint has. Make it a persistent buffer, or name it in state."
# Also ends a list that holds itself.
_DEPTH = 3


class Unstored:
    def __init__(self, layers: Mapping[str, Any], kept: Iterable[Any], codec: TensorCodec) -> None:
        """`kept` has the state's objects and weights, to which a layer may refer."""
        self._codec, self._kept = codec, [x for each in kept for x in (each, *_items(each).values())]
        accesses = {prefix: accesses_of(layer.__class__) for prefix, layer in layers.items()}
        # A layer may reach into another.
        read = set[str]().union(*(each.read for each in accesses.values()))
        assigned = set[str]().union(*(each.assigned for each in accesses.values()))
        layers = {prefix: layer for prefix, layer in layers.items() if _tells_all(layer)}
        self._carried = [(prefix, layer, accesses[prefix].carried) for prefix, layer in layers.items()]
        given = read - assigned
        self._given = [(prefix, layer, given) for prefix, layer in layers.items()]
        self._first = self._checksums()

    def carried(self) -> Iterator[tuple[str, Any]]:
        """The tensors that `forward` takes from its last call. A cache among them soon stops changing."""
        return ((name, x) for name, _, x in self._leaves(self._carried) if torch.is_tensor(x))

    def changed(self) -> list[str]:
        """Of what `forward` reads and never assigns. A dict that only gains keys is taken for a cache."""
        first, now = self._first, self._checksums()
        return [name for name in now if name not in first or not first[name].items() <= now[name].items()]

    def _checksums(self) -> dict[str, dict[Any, Any]]:
        found: dict[str, dict[Any, Any]] = {}
        for name, path, each in self._leaves(self._given):
            found.setdefault(name, {})[path] = self._checksum(each)
        return found

    def _checksum(self, leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return private.has_values(leaf) and self._codec.checksum([leaf])
        if isinstance(leaf, np.ndarray):
            return zlib.crc32(leaf.tobytes())
        return repr(leaf) if is_setting(leaf) else type(leaf)

    def _leaves(self, places: Iterable[tuple[str, Any, Any]]) -> Iterator[tuple[str, Any, Any]]:
        """Each with its attribute's name for the user, and its path within that."""
        kept = set(map(_identity, self._kept))

        def within(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[Any, Any]]:
            if is_setting(value) or _identity(value) not in kept:
                yield path, len(value) if isinstance(value, list) else value
                for key, each in _items(value).items() if len(path) < _DEPTH else ():
                    yield from within(each, (*path, key))

        for prefix, layer, names in places:
            for name, value in private.unstored_attributes(layer).items():
                if name in names and not is_setting(value):
                    yield from ((prefix + name, *each) for each in within(value, ()))


def _tells_all(layer: Any) -> bool:
    """Its `forward` does not, if a hook prepares its weights, as in pruning, or it stores more by itself."""
    # PyTorch's own layers assign nothing that a script reads. Those of another library may.
    is_known = is_users(type(layer)) or type(layer).__module__.startswith("torch.nn.")
    return is_known and not (private.has_pre_hooks(layer) or has_extra_state(layer))


def _items(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, (list, tuple)):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _identity(value: Any) -> Any:
    """A view is the tensor that it shows."""
    if torch.is_tensor(value) and private.has_values(value):
        return value.device, value.untyped_storage().data_ptr()
    return id(value)
