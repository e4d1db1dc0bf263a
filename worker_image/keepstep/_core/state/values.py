"""Plain Python values in a checkpoint: their structure as JSON, their arrays as tensors. Never pickle."""

import base64
import datetime
import io
import json
import math
import uuid
from collections import Counter, OrderedDict
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keepstep._core.checkpoint.codec import TensorCodec, Tensors


def _clock_to_json(value: Any) -> Any:
    return [str(value), value.fold]


def _clock_from_json(kind: Any, parts: Any) -> Any:
    return kind.fromisoformat(parts[0]).replace(fold=parts[1])


_SEQUENCES = {"list": list, "tuple": tuple}
_MAPPINGS = {"dict": dict, "OrderedDict": OrderedDict, "Counter": Counter}
# By tag: the class, how a value becomes JSON, and how it comes back.
_OTHERS: dict[str, tuple[type, Callable[[Any], Any], Callable[[Any], Any]]] = {
    "bytes": (bytes, lambda each: base64.b64encode(each).decode(), base64.b64decode),
    "complex": (complex, str, complex),
    "decimal": (Decimal, str, Decimal),
    "fraction": (Fraction, str, Fraction),
    "path": (type(Path()), str, Path),
    "uuid": (uuid.UUID, str, uuid.UUID),
    "range": (range, lambda each: [each.start, each.stop, each.step], lambda parts: range(*parts)),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, _clock_to_json, partial(_clock_from_json, datetime.time)),
    "datetime": (datetime.datetime, _clock_to_json, partial(_clock_from_json, datetime.datetime)),
    "timedelta": (
        datetime.timedelta,
        lambda each: [each.days, each.seconds, each.microseconds],
        lambda parts: datetime.timedelta(*parts),
    ),
}
_TAGS = {kind: tag for tag, (kind, _, _) in _OTHERS.items()}
_ATOMS = {type(None), bool, int, float, str, *_TAGS}


class Values:
    def __init__(self, codec: TensorCodec) -> None:
        self.codec = codec

    def is_atom(self, value: Any) -> bool:
        """Whether it can be stored, and cannot change."""
        kind = type(value)
        if kind in _ATOMS or self.codec.is_tensor(value):
            return True
        return issubclass(kind, np.generic) and is_storable_array(value)

    def encode(self, value: Any, prefix: str, tensors: dict[str, Any]) -> Any:
        """Adds the value's arrays to `tensors`. Raises TypeError for what would not come back as it was."""
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind in (list, tuple):
            return {kind.__name__: [self.encode(each, prefix, tensors) for each in value]}
        if kind in _MAPPINGS.values():
            return {
                kind.__name__: [[self.encode(x, prefix, tensors) for x in item] for item in value.items()]
            }
        if kind in _TAGS:
            return {_TAGS[kind]: _OTHERS[_TAGS[kind]][1](value)}
        if self.codec.is_tensor(value):
            tag = "device tensor" if self.codec.is_on_device(value) else "tensor"
        elif isinstance(value, (np.ndarray, np.generic)) and is_storable_array(value):
            tag = "array" if isinstance(value, np.ndarray) else "scalar"
            value = np.array(value)  # a copy, since the tensor may share its memory
            if not _suits_a_tensor(value):
                np.save(file := io.BytesIO(), value, allow_pickle=False)
                tag, value = f"npy {tag}", np.frombuffer(file.getvalue(), np.uint8)
        else:
            raise TypeError(f"it holds a {kind.__name__}")
        key = f"{prefix}/#{len(tensors)}"
        tensors[key] = self.codec.on_host(value)
        return {tag: key}

    def decode(self, encoded: Any, tensors: Tensors) -> Any:
        if not isinstance(encoded, dict):
            return encoded
        ((tag, content),) = encoded.items()
        if tag == "float":
            return float(content)
        if tag in _SEQUENCES:
            return _SEQUENCES[tag](self.decode(each, tensors) for each in content)
        if tag in _MAPPINGS:
            return _MAPPINGS[tag]({self.decode(key, tensors): self.decode(x, tensors) for key, x in content})
        if tag in _OTHERS:
            return _OTHERS[tag][2](content)
        if tag.endswith("tensor"):
            return tensors[content] if tag == "tensor" else self.codec.on_device(tensors[content])
        array = np.array(tensors[content])
        if tag.startswith("npy"):
            array = np.load(io.BytesIO(array.tobytes()), allow_pickle=False)
        return array if tag.endswith("array") else array[()]

    def pack(self, value: Any) -> bytes:
        """For the way to another worker."""
        tensors: dict[str, Any] = {}
        encoded = self.encode(value, "", tensors)
        return json.dumps([encoded, {key: self.codec.dumps(each) for key, each in tensors.items()}]).encode()

    def unpack(self, content: bytes) -> Any:
        encoded, arrays = json.loads(content)
        return self.decode(encoded, {key: self.codec.loads(each) for key, each in arrays.items()})


def is_storable_array(array: Any) -> bool:
    return (
        _suits_a_tensor(array)
        or array.dtype.kind in "SUMm"
        or bool(array.dtype.names and not array.dtype.hasobject)
    )


def _suits_a_tensor(array: Any) -> bool:
    return bool(array.dtype.kind in "biufc" or array.dtype.name == "bfloat16")


def is_array_key(key: str) -> bool:
    return "/#" in key
