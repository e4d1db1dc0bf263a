"""Every private name of JAX's and Flax's. Each has a test that fails when it moves."""

from typing import Any

from jax._src import xla_bridge
from jax._src.lax import lax


def has_started() -> bool:
    """Its devices are then chosen, and XLA has read its flags."""
    return bool(xla_bridge.backends_are_initialized())


def is_of_flax(attribute: str) -> bool:
    """What NNX keeps for itself in each of its objects."""
    return attribute.startswith("_pytree__")


def as_weak(array: Any) -> Any:
    """As one that was made of a Python number, which takes on the type of whatever it meets."""
    return lax._convert_element_type(array, array.dtype, weak_type=True)
