"""Reads a `Declaration` from Keras' layers, losses, metrics and optimizers."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.patches import declared, dialect_of
from keepstep._backends.tensorflow.state.keys import keyed_variables
from keepstep._backends.tensorflow.state.kinds import is_model, is_optimizer
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.state.code_digests import digest_of, is_users, methods_of
from keepstep._core.state.declaration import CONSTANTS, NOISE, WIRING, Declaration, Part

LEARNING_RATE = "learning_rate"
COMPILED = ("loss", "loss_weights", "metrics", "weighted_metrics")
LONGEST_VALUE = 300

_LEFT_OUT = re.compile(
    r"name|seed|built|batch_(input_)?shape|steps_per_execution|(backward_)?layer|cells?"
    r"|stop_(training|evaluating|predicting)"
)
_NOT_COMPUTING = {
    "get_config",
    "from_config",
    "get_build_config",
    "build_from_config",
    "compute_output_shape",
}
# They have no weights and do nothing to predictions, so adding one moves no other layer's place.
_NOISE = re.compile(r"\w*Dropout\w*|GaussianNoise|ActivityRegularization|Random(?!Crop|Fourier)\w+")


def declare(objects: Mapping[str, Any], **arguments: Any) -> Declaration:
    made = Declaration(keras.__version__)
    keys: dict[int, str] = {}
    for name, each in objects.items():
        keys = {id(variable): key for key, variable in keyed_variables(name, each).items()} | keys
    seen: set[int] = set()
    for name, each in objects.items():
        if is_optimizer(each):
            made.optimizers[name] = _optimizer(each, keys)
        elif isinstance(each, dialect_of(each).api.layers.Layer) and not hasattr(each, "result"):
            made.layers.update(_layers(name, each, keys, seen))
        if is_model(each) and (given := declared.compile_arguments(each)):
            made.compiled[name] = {key: _plain(given.get(key)) for key in COMPILED}
            made.compiled[name] |= {key: _plain(value) for key, value in arguments.items()}
    return made


def with_declared_rates(tensors: Tensors, before: Declaration, now: Declaration) -> Tensors:
    """A learning rate is a variable, so the stored one stands unless the script declares another."""

    def place(key: str) -> int:
        return int(key.rpartition("/")[2])

    tensors = dict(tensors)
    for name, new in now.optimizers.items():
        old = before.optimizers.get(name)
        if old is None or old.settings[LEARNING_RATE] == new.settings[LEARNING_RATE]:
            continue
        # A schedule is no variable, so with one the later variables have other places.
        keys = sorted((key for key in tensors if key.rpartition("/")[0] == name), key=place)
        held = [tensors.pop(key) for key in keys]
        for key in old.keys:
            del held[place(key)]
        for key in new.keys:
            held.insert(place(key), tf.constant(new.settings[LEARNING_RATE], keras.config.floatx()))
        tensors |= {f"{name}/{number}": tensor for number, tensor in enumerate(held)}
    return tensors


def _layers(place: str, layer: Any, keys: Mapping[int, str], seen: set[int]) -> Iterator[tuple[str, Part]]:
    """A layer that is shared stands only in the first of its places."""
    if id(layer) in seen:
        return
    seen.add(id(layer))
    kind, children = type(layer), declared.children_of(layer)
    part = Part(kind.__name__, _settings(layer), _given_name(layer), is_users(kind), bool(layer.built))
    part.keys = [keys[id(weight)] for weight in declared.own_weights(layer) if id(weight) in keys]
    part.code = {name: digest for name, digest in methods_of(kind).items() if name not in _NOT_COMPUTING}
    computing = [each for each in children if not _is_noise(each)]
    if is_model(layer) or part.is_users:
        part.settings[NOISE] = _short([_plain(each) for each in children if _is_noise(each)])
    if nodes := declared.nodes_of(layer):
        part.settings |= _graph(nodes, computing)
    yield place, part
    for number, child in enumerate(computing):
        yield from _layers(f"{place}/{number}", child, keys, seen)


def _graph(nodes: list[tuple[Any, Any, list[Any]]], layers: list[Any]) -> dict[str, str]:
    """A digest of what feeds what, and one of the numbers in its operations."""
    places = {id(layer): number for number, layer in enumerate(layers)}
    marks: dict[int, str] = {}
    constants = []
    for node, operation, arguments in nodes:
        parents = [marks.get(id(parent), "") for parent in node.parent_nodes]
        if _is_noise(operation) and parents:
            marks[id(node)] = parents[0]
            continue
        marks[id(node)] = _digest([places.get(id(operation), type(operation).__name__), parents])
        numbers = [each for each in arguments if isinstance(each, (int, float))]
        is_layer = id(operation) in places or not parents
        constants.append([marks[id(node)], numbers, None if is_layer else _config(operation)])
    return {WIRING: _digest(sorted(set(marks.values()))), CONSTANTS: _digest(sorted(map(repr, constants)))}


def _settings(layer: Any) -> dict[str, Any]:
    is_graph = declared.nodes_of(layer) or isinstance(layer, dialect_of(layer).api.Sequential)
    settings = {} if is_graph else _config(layer)
    if is_users(type(layer)):
        # Such as a temperature that `compile` has set.
        losses = dialect_of(layer).api.losses.Loss
        settings |= _attributes(layer, lambda each: isinstance(each, (int, float, losses)))
    if isinstance(layer, dialect_of(layer).api.layers.Lambda):
        settings |= {"function": [_plain(layer.function)], "output_shape": None}
    if hasattr(layer, "get_vocabulary") and layer.built:
        settings |= {"vocabulary": [_digest(list(map(str, layer.get_vocabulary())))], "vocabulary_size": None}
    return settings


def _optimizer(optimizer: Any, keys: Mapping[int, str]) -> Part:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    rate = declared.learning_rate_of(inner)
    settings = _attributes(inner, lambda each: each is None or isinstance(each, (int, float)))
    settings[LEARNING_RATE] = float(rate.numpy()) if id(rate) in keys else _plain(rate)
    own_keys = [keys[id(rate)]] if id(rate) in keys else []
    return Part(type(inner).__name__, settings, keys=own_keys, code=methods_of(type(inner)))


def _config(thing: Any) -> dict[str, Any]:
    try:
        config = dict(thing.get_config())
    except Exception:  # the user's may raise anything
        return {}
    return {
        name: _short(_kind_of(value) if name.endswith("initializer") else _plain(value))
        for name, value in config.items()
        if not _LEFT_OUT.fullmatch(name) and not _holds_layers(value)
    }


def _attributes(thing: Any, wanted: Any) -> dict[str, Any]:
    public = {name: each for name, each in vars(thing).items() if not name.startswith("_")}
    return {
        name: _plain(each) for name, each in public.items() if wanted(each) and not _LEFT_OUT.fullmatch(name)
    }


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (bool, int)):
        return value
    if isinstance(value, (float, np.number)):
        return float(value) if np.isfinite(value) else str(value)
    if isinstance(value, str):
        return "a path" if "/" in value else value
    if isinstance(value, (list, tuple)):
        return list(map(_plain, value))
    if isinstance(value, Mapping):
        if {"class_name", "config"} <= set(value):
            return {value["class_name"]: _plain(value["config"])}
        return {str(name): _plain(each) for name, each in value.items() if name not in ("name", "seed")}
    return _described(value)


def _described(value: Any) -> Any:
    if isinstance(value, partial):
        return [_plain(value.func), _plain(value.keywords)]
    if isinstance(value, MethodType):
        return _plain(value.__func__)
    if isinstance(value, FunctionType):
        return f"{value.__name__} #{digest_of(value)}" if is_users(value) else value.__name__
    if isinstance(value, np.ndarray) or (tf.is_tensor(value) and not isinstance(value, tf.Variable)):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, (tf.Variable, keras.Variable)) or not hasattr(value, "get_config"):
        return type(value).__name__
    settings = _config(value)
    if "fn" in settings or isinstance(getattr(value, "fn", None), FunctionType):
        settings["fn"] = _plain(getattr(value, "fn", None) or settings.get("fn"))
    if is_users(type(value)):
        settings |= _attributes(value, lambda each: isinstance(each, (int, float)))
        settings["code"] = f"#{_digest(methods_of(type(value)))}"
    return {type(value).__name__: settings}


def _kind_of(value: Any) -> Any:
    return value.get("class_name") if isinstance(value, Mapping) else _plain(value)


def _holds_layers(value: Any) -> bool:
    """Those are declared in their own places."""
    if isinstance(value, (list, tuple)):
        return any(map(_holds_layers, value[:1]))
    config = value.get("config") if isinstance(value, Mapping) else None
    is_serialized = isinstance(config, Mapping) and "trainable" in config
    return hasattr(type(value), "trainable_weights") or is_serialized


def _given_name(layer: Any) -> str | None:
    """Keras makes one up from the class, and numbers it."""
    letters = re.sub(r"^private_|_\d+$|_", "", layer.name)
    return None if letters in ("model", type(layer).__name__.lower().replace("_", "")) else str(layer.name)


def _is_noise(layer: Any) -> bool:
    return bool(_NOISE.fullmatch(type(layer).__name__)) and not is_users(type(layer))


def _short(value: Any) -> Any:
    return value if len(json.dumps(value)) <= LONGEST_VALUE else [f"#{_digest(value)}"]


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]
