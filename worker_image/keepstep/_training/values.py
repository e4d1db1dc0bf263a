"""Plain Python values in a checkpoint: their structure as JSON, their arrays as tensors. Never pickle."""

from __future__ import annotations

import base64
import hashlib
import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

_SEQUENCES = {"list": list, "tuple": tuple}


def encode(value: Any, prefix: str, tensors: dict[str, Any]) -> Any:
    """Adds the value's arrays to `tensors`. Raises TypeError for what would not come back as it was."""
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return value
    if kind is float:
        return value if math.isfinite(value) else {"float": str(value)}
    if kind in (list, tuple):
        return {kind.__name__: [encode(each, prefix, tensors) for each in value]}
    if kind is dict:
        return {"dict": [[encode(part, prefix, tensors) for part in item] for item in value.items()]}
    if isinstance(value, tf.Tensor):
        tag = "tensor"
    elif isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufc":
        tag = "array" if isinstance(value, np.ndarray) else "scalar"
        value = np.array(value)  # a copy, since TensorFlow may share the memory of what it is given
    else:
        raise TypeError(f"it holds a {kind.__name__}")
    key = f"{prefix}/#{len(tensors)}"
    with tf.device("CPU:0"):
        tensors[key] = tf.identity(value)
    return {tag: key}


def decode(encoded: Any, tensors: Mapping[str, Any]) -> Any:
    if not isinstance(encoded, dict):
        return encoded
    ((tag, content),) = encoded.items()
    if tag == "float":
        return float(content)
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](decode(each, tensors) for each in content)
    if tag == "dict":
        return {decode(key, tensors): decode(value, tensors) for key, value in content}
    if tag == "tensor":
        return tensors[content]
    array = np.array(tensors[content].numpy())
    return array if tag == "array" else array[()]


def pack(value: Any) -> bytes:
    """For the way to another worker."""
    tensors: dict[str, Any] = {}
    encoded = encode(value, "", tensors)
    arrays = {
        key: [each.dtype.name, base64.b64encode(tf.io.serialize_tensor(each).numpy()).decode()]
        for key, each in tensors.items()
    }
    return json.dumps([encoded, arrays]).encode()


def unpack(content: bytes) -> Any:
    encoded, arrays = json.loads(content)
    tensors = {
        key: tf.io.parse_tensor(base64.b64decode(text), dtype) for key, (dtype, text) in arrays.items()
    }
    return decode(encoded, tensors)


def is_array_key(key: str) -> bool:
    return "/#" in key


def fingerprint(value: Any) -> bytes | None:
    """None for a value that cannot be stored."""
    try:
        return hashlib.sha256(pack(value)).digest()
    except (TypeError, RecursionError):
        return None
