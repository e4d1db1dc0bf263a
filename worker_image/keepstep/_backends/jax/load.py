"""`keepstep.load` for JAX."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from keepstep._backends.common.load import weights_at
from keepstep._backends.common.state import require_match
from keepstep._backends.jax import trees
from keepstep._backends.jax.codec import CODEC, raw


def load(path: Path, *, best: bool, name: str | None, into: Any) -> Any:
    leaves = {key: _as_key(each) for key, each in trees.leaves_of(into).items()}
    needed = [key for key, each in leaves.items() if hasattr(each, "shape")]
    weights = weights_at(path, CODEC, best=best, name=name, needed=needed)
    if into is None:
        return {key: CODEC.on_device(each) for key, each in weights.items()}
    own = {key: raw(each) for key, each in leaves.items() if key in weights or hasattr(each, "shape")}
    require_match(own, weights, lambda each: f"of the shape {list(np.shape(each))}")
    return trees.replaced(into, {key: trees.like(leaves[key], each) for key, each in weights.items()})


def _as_key(leaf: Any) -> Any:
    """`eval_shape` leaves only the shape and type of a random key."""
    is_abstract = isinstance(leaf, jax.ShapeDtypeStruct) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
    return jnp.zeros(leaf.shape, leaf.dtype) if is_abstract else leaf
