"""JAX's arrays in a checkpoint. On the host they are NumPy's."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

from keepstep._backends.common.codec import SafetensorsCodec
from keepstep._core.checkpoint.codec import Tensors


def is_key(value: Any) -> bool:
    """A random key with a type of its own, as against the older pair of numbers."""
    return isinstance(value, jax.Array) and bool(jnp.issubdtype(value.dtype, jax.dtypes.prng_key))


def raw(value: Any) -> Any:
    return jax.random.key_data(value) if is_key(value) else value


class JaxCodec(SafetensorsCodec):
    format, api = "flax", safetensors.numpy

    def is_tensor(self, value: Any) -> bool:
        return isinstance(value, jax.Array) and not is_key(value)

    def on_host(self, value: Any) -> Any:
        return np.asarray(value)

    def is_on_device(self, tensor: Any) -> bool:
        return True

    def on_device(self, tensor: Any) -> Any:
        return jnp.array(tensor)

    def lasting(self, tensors: Tensors) -> Tensors:
        """A function that is donated an array deletes it."""
        return {key: np.array(each) for key, each in tensors.items()}

    def layout(self, tensor: Any) -> tuple[tuple[int, ...], Any]:
        return tuple(tensor.shape), tensor.dtype

    def describe(self, tensor: Any) -> str:
        return f"{tensor.dtype}{list(tensor.shape)}"

    def is_finite(self, tensor: Any) -> bool:
        """On the host, since a device would compile for each shape."""
        return bool(np.isfinite(np.asarray(tensor)).all())

    def _for_saving(self, tensors: Tensors) -> dict[str, Any]:
        return {key: np.asarray(each, order="C") for key, each in jax.device_get(dict(tensors)).items()}


CODEC = JaxCodec()
