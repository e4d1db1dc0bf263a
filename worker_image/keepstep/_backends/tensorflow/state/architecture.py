"""A model's architecture in a checkpoint, from which it can be built again."""

import base64
import contextlib
import json
import random
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.codec import VALUES
from keepstep._backends.tensorflow.patches import dialect_named, dialect_of
from keepstep._backends.tensorflow.state.declaring import declare
from keepstep._backends.tensorflow.state.kinds import is_model, optimizers_of
from keepstep._core.checkpoint.codec import stage_prefix
from keepstep._core.state.code_digests import is_users
from keepstep._core.state.declaration import Declaration


def write(objects: Mapping[str, Any], folder: Path, stage: int) -> None:
    if text := _description_of(objects):
        (folder / _description(stage)).write_text(text)


def declaration_by_building(
    objects: Mapping[str, Any], folder: Path, stage: int, now: Declaration
) -> Declaration | None:
    """Release 0.2.0 stored none, so its model is built again to be asked. None if that cannot be done."""
    if not (file := folder / _description(stage)).exists():
        return None
    if (text := file.read_text()) == _description_of(objects):
        return now
    about, draws = json.loads(text), random.getstate()
    models = filter(is_model, objects.values())
    layers = [each for model in models for each in dialect_of(model).layers_in(model)]
    custom_objects = {kind.__name__: kind for kind in map(type, layers) if is_users(kind)}
    try:
        dialect, compiled = dialect_named(about["package"]), about["config"].get("compile_config")
        with tf.device("CPU:0"):
            model = build(about, False, custom_objects)
            with contextlib.suppress(Exception), dialect.ObjectSharingScope():
                model.compile(**dialect.api.saving.deserialize_keras_object(compiled, custom_objects))
    except Exception:  # the model's own code may raise anything
        return None
    finally:
        random.setstate(draws)
    name = about["name"]
    optimizers = {f"{name}.{attribute}": each for attribute, each in optimizers_of(model).items()}
    return declare({name: model, **optimizers})


def _description_of(objects: Mapping[str, Any]) -> str | None:
    """Of several models, the one named `model`, else the first."""
    if not (found := {name: each for name, each in objects.items() if is_model(each)}):
        return None
    name = "model" if "model" in found else next(iter(found))
    dialect = dialect_of(found[name])
    about: dict[str, Any] = {"name": name, "package": dialect.api.__name__}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about lambdas, which matter only to someone who loads it
            layers = [_beyond_config(each) for each in dialect.layers_in(found[name])]
            with dialect.ObjectSharingScope():
                config = _renumbered(dialect.api.saving.serialize_keras_object(found[name]), {})
            return json.dumps({**about, "config": config, "layers": layers})
    except Exception as error:  # the model's own get_config may raise anything
        return json.dumps({**about, "error": type(error).__name__})


def _beyond_config(layer: Any) -> dict[str, Any]:
    """What Keras keeps of a layer besides its config and weights, such as an adapted vocabulary."""
    own: dict[str, Any] = {}
    if layer.built and not layer.weights:
        layer.save_own_variables(own)
    assets = {}
    if hasattr(type(layer), "save_assets"):
        with tempfile.TemporaryDirectory() as folder:
            layer.save_assets(folder)
            for each in Path(folder).iterdir():
                assets[each.name] = base64.b64encode(each.read_bytes()).decode()
    return {"trainable": layer.trainable, "own": VALUES.pack(own).decode() if own else None, "assets": assets}


def build(about: dict[str, Any], compile: bool, custom_objects: Any) -> Any:
    dialect, compiled = dialect_named(about["package"]), about["config"].pop("compile_config", None)
    with dialect.ObjectSharingScope():
        model = dialect.api.saving.deserialize_keras_object(about["config"], custom_objects)
    layers = dialect.layers_in(model)
    if len(layers) != len(about["layers"]):
        raise ValueError(
            f"The model was saved with {len(about['layers'])} layers, and now has {len(layers)}."
        )
    for layer, stored in zip(layers, about["layers"], strict=True):
        if layer.trainable != stored["trainable"]:
            layer.trainable = stored["trainable"]
        if stored["own"]:
            layer.load_own_variables(VALUES.unpack(stored["own"].encode()))
        if stored["assets"]:
            with tempfile.TemporaryDirectory() as folder:
                for name, content in stored["assets"].items():
                    Path(folder, Path(name).name).write_bytes(base64.b64decode(content))
                layer.load_assets(folder)
    # Only now, since the optimizer is built for what is trainable.
    if compile and compiled:
        with dialect.api.saving.custom_object_scope(custom_objects or {}):
            model.compile_from_config(compiled)
    return model


def read(folder: Path, stage: int) -> dict[str, Any]:
    file = folder / _description(stage)
    cure = "Read its tensors with tf.train.load_checkpoint."
    if not file.exists():
        raise ValueError(f"The state in {folder} has no Keras model. {cure}")
    about: dict[str, Any] = json.loads(file.read_text())
    if "error" in about:
        raise ValueError(f"The model in {folder} needs get_config to be loaded ({about['error']}). {cure}")
    return about


def _description(stage: int) -> str:
    return f"{stage_prefix(stage)}.model.json"


def _renumbered(config: Any, numbers: dict[int, int]) -> Any:
    """Keras marks shared layers by their addresses, which would make equal checkpoints differ."""
    if isinstance(config, (list, tuple)):
        return [_renumbered(each, numbers) for each in config]
    if not isinstance(config, dict):
        return config
    return {
        key: numbers.setdefault(value, len(numbers) + 1)
        if key == "shared_object_id"
        else _renumbered(value, numbers)
        for key, value in config.items()
    }
