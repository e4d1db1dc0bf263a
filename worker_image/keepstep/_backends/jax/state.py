"""The dict of pytrees that a JAX loop assigns to, as named tensors and plain values."""

from collections.abc import Collection, Mapping, MutableMapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from keepstep._backends.common.state import SHARDED, LocalState, require_match
from keepstep._backends.jax import private, trees
from keepstep._backends.jax.codec import CODEC, is_key, raw
from keepstep._core import randomness
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.errors import UnsupportedError
from keepstep._core.state.declaration import Declaration, Part
from keepstep._core.state.train_state import keeps_own_state
from keepstep._core.state.values import Values, is_array_key

VALUES = Values(CODEC)


class State(LocalState):
    def __init__(self, objects: Mapping[str, Any]) -> None:
        if not isinstance(objects, MutableMapping):
            raise TypeError('state must be a dict that the loop assigns to, like {"params": params}.')
        self._objects = objects
        super().__init__(objects, VALUES)
        self._take_over()

    def _plain_among(self, objects: Mapping[str, Any]) -> dict[str, Any]:
        self._trees: list[str] = []
        plain: dict[str, Any] = {}
        for name, each in objects.items():
            if keeps_own_state(each):
                plain[name] = each
            elif _is_tree(each):
                self._trees.append(name)
                plain[f"{name}/leaves"] = _OtherLeaves(self._objects, name)
            elif not isinstance(each, randomness.GENERATORS):
                plain[name] = _Entry(self._objects, name)
        return plain

    def leaves(self) -> dict[str, Any]:
        return {
            f"{x}/{path}": leaf
            for x in self._trees
            for path, leaf in trees.leaves_of(self._objects[x]).items()
        }

    def tensors(self) -> dict[str, Any]:
        return {key: raw(each) for key, each in self.leaves().items() if trees.is_array(each)}

    def weights(self) -> dict[str, Any]:
        return {
            f"{x}/{path}": leaf
            for x in self._trees
            for path, leaf in trees.weights_of(self._objects[x]).items()
        }

    def learned(self) -> dict[str, str]:
        """A single number may be infinite on purpose, as the best loss so far is at first."""
        return {
            key: key for key, x in self.tensors().items() if x.ndim and jnp.issubdtype(x.dtype, jnp.inexact)
        }

    def alike(self) -> Collection[str]:
        return self.tensors().keys()

    def restore(self, tensors: Tensors, optimizer_targets: Mapping[str, list[str]]) -> None:
        """Training may have made an array of a Python number, or given an array another type."""
        stored = {key: each for key, each in tensors.items() if not is_array_key(key)}
        leaves = self.leaves()
        own = {key: raw(x) for key, x in leaves.items() if key in stored or np.ndim(raw(x))}
        require_match(own, stored, lambda each: f"of the shape {list(np.shape(each))}")
        self._assign(stored)

    def declaration(self, **weighing: Any) -> Declaration:
        parts = {key: Part("array", name=key.replace("/", "."), keys=[key]) for key in self.weights()}
        return Declaration(jax.__version__, parts)

    def _form(self) -> Collection[str]:
        return [*self._objects, *self.leaves()]

    def _assign(self, tensors: Tensors) -> None:
        leaves = self.leaves()
        self._replace({key: trees.like(leaves[key], each) for key, each in tensors.items()})

    def _replace(self, leaves: Mapping[str, Any]) -> None:
        for name in self._trees:
            own = {key.partition("/")[2]: each for key, each in leaves.items() if key.startswith(f"{name}/")}
            self._objects[name] = trees.replaced(self._objects[name], own)

    def _take_over(self) -> None:
        """As a function that is donated them does.

        A restart puts new arrays into the dict. A script that went on with those from before the loop would
        then silently begin again. This way it fails at its first step, and in its first attempt.
        """
        arrays = {key: each for key, each in self.leaves().items() if isinstance(each, jax.Array)}
        if foreign := next((key for key, x in arrays.items() if not raw(x).is_fully_addressable), None):
            raise UnsupportedError(f"{foreign} {SHARDED}")
        # An NNX object stays the same object, so no script can hold on to an older one.
        kept = {name for name in self._trees if trees.is_mutable(self._objects[name])}
        shared = {id(each) for key, each in arrays.items() if key.partition("/")[0] in kept}
        given = {key: each for key, each in arrays.items() if key.partition("/")[0] not in kept}
        self._replace(jax.block_until_ready(_copied(given)))
        for each in (each for each in given.values() if id(each) not in shared and not each.is_deleted()):
            each.delete()


def _copied(arrays: Mapping[str, Any]) -> Any:
    def copy(each: Any) -> Any:
        return (
            trees.like(each, np.asarray(raw(each))) if is_key(each) else jax.device_put(each, may_alias=False)
        )

    return {key: copy(each) for key, each in arrays.items()}


def _is_tree(value: Any) -> bool:
    """Anything else is a plain value, which may also grow or shrink."""
    leaves = jax.tree.leaves(value)
    if trees.is_mutable(value) or any(map(trees.is_array, leaves)):
        return True
    try:
        VALUES.encode(value, "", {})
    except TypeError:
        return not leaves  # as the state of an optimizer that keeps nothing
    return False


class _Entry:
    """A number, or a list or dict that is refilled in place."""

    def __init__(self, objects: MutableMapping[str, Any], name: str) -> None:
        self._objects, self._name = objects, name

    def state_dict(self) -> Any:
        return self._objects[self._name]

    def load_state_dict(self, stored: Any) -> None:
        own = self._objects[self._name]
        if type(own) is type(stored) and isinstance(own, (dict, list)):
            own.clear()
            own.update(stored) if isinstance(own, dict) else own.extend(stored)
        else:
            self._objects[self._name] = stored


class _OtherLeaves(_Entry):
    """Of a tree: its Python values, and the arrays whose kind decides how JAX computes with them."""

    def state_dict(self) -> Any:
        leaves = trees.leaves_of(self._objects[self._name])
        return {
            "values": {path: x for path, x in leaves.items() if not (trees.is_array(x) or callable(x))},
            "weak": [path for path, each in leaves.items() if getattr(each, "weak_type", False)],
        }

    def load_state_dict(self, stored: Any) -> None:
        tree = self._objects[self._name]
        leaves = trees.leaves_of(tree)
        weak = {path: private.as_weak(leaves[path]) for path in stored["weak"]}
        self._objects[self._name] = trees.replaced(tree, stored["values"] | weak)
