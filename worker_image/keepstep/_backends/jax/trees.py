"""Pytrees as leaves with names. Flax's NNX objects are changed in place, and all others replaced."""

import sys
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from keepstep._backends.jax.codec import is_key, raw


def is_array(leaf: Any) -> bool:
    return isinstance(leaf, (jax.Array, np.ndarray))


def is_mutable(tree: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")
    return nnx is not None and isinstance(tree, getattr(nnx, "Pytree", None) or nnx.Object)


def objects_in(tree: Any) -> dict[tuple[str, ...], Any]:
    """All its NNX objects, also those within others, by their paths."""
    return {
        (*(jax.tree_util.keystr((each,), simple=True) for each in outer), *map(str, inner)): node
        for outer, leaf in jax.tree.leaves_with_path(tree, is_mutable)
        if is_mutable(leaf)
        for inner, node in sys.modules["flax.nnx"].iter_graph(leaf)
        if is_mutable(node)
    }


def leaves_of(tree: Any) -> dict[str, Any]:
    """By their paths, such as "Dense_0.kernel"."""
    found = jax.tree.leaves_with_path(_pure(tree))
    named = {_name(path, tree): leaf for path, leaf in found}
    if len(named) < len(found):
        raise ValueError("Two of its leaves have the same path once their keys are joined by dots.")
    return named


def weights_of(tree: Any) -> dict[str, Any]:
    """Its arrays of floats, without those of Optax."""
    if any(kind.__name__ == "Optimizer" for kind in type(tree).__mro__) and is_mutable(tree):
        return {}
    found = jax.tree.leaves_with_path(_pure(tree), lambda each: type(each).__module__.startswith("optax"))
    floats = ((path, x) for path, x in found if is_array(x) and jnp.issubdtype(x.dtype, jnp.inexact))
    return {_name(path, tree): leaf for path, leaf in floats}


def replaced(tree: Any, leaves: Mapping[str, Any]) -> Any:
    """The tree with these in place of the leaves of the same names."""
    new = jax.tree.map_with_path(lambda path, leaf: leaves.get(_name(path, tree), leaf), _pure(tree))
    return (
        _refilled(tree, new) if is_mutable(tree) else jax.tree.map(_refilled, tree, new, is_leaf=is_mutable)
    )


def static_fields(tree: Any) -> list[Any]:
    """Of its dataclasses: what is no leaf, and so in no checkpoint."""
    found, nodes = [], [jax.tree.structure(tree, is_mutable)]
    for node in nodes:
        if (data := node.node_data()) and is_dataclass(data[0]):
            found.append(data)
        nodes += node.children()
    return found


def like(leaf: Any, stored: Any) -> Any:
    """A stored array, placed as the leaf that it replaces."""
    if jax.dtypes.canonicalize_dtype(stored.dtype) != stored.dtype:  # 64 bits, which only NumPy had
        return np.array(stored)
    array = jnp.array(stored)
    if is_key(leaf):
        array = jax.random.wrap_key_data(array, impl=jax.random.key_impl(leaf))
    return jax.device_put(array, leaf.sharding) if getattr(raw(leaf), "committed", False) else array


def _refilled(own: Any, new: Any) -> Any:
    if not is_mutable(own):
        return new
    sys.modules["flax.nnx"].update(own, _pure(new))
    return own


def _pure(tree: Any) -> Any:
    return sys.modules["flax.nnx"].state(tree) if is_mutable(tree) else tree


def _name(path: Any, tree: Any) -> str:
    name = jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")
    return (name.removesuffix(".value") if is_mutable(tree) else name) or "array"
