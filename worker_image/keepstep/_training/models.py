"""A model's architecture in a checkpoint, and `keepstep.load`, which builds it again."""

from __future__ import annotations

import json
import os
import warnings
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from keepstep._training import checkpoint
from keepstep._training.checkpoint import LEDGER, Ledger
from keepstep._training.shelf import best_checkpoint
from keepstep._training.state import State, keyed_variables, optimizers_of, require_match
from keepstep._training.upstream import dialect_of, keras3
from keepstep.protocol.folder import saved_checkpoints

KERAS_FILE = "model.keras"

# The steps that each model was trained for. A `fit` takes its random streams up from there, so that
# training in two calls, with or without a checkpoint between them, equals training in one.
ages: WeakKeyDictionary[Any, int] = WeakKeyDictionary()


def age_of(model: Any) -> int:
    return ages.get(model, int(model.optimizer.iterations.numpy()) if model.optimizer else 0)


def describe(state: State, folder: Path, stage: int) -> None:
    """Of several models, the one named `model`, else the first."""
    if not (found := state.models):
        return
    name = "model" if "model" in found else next(iter(found))
    dialect = dialect_of(found[name])
    about: dict[str, Any] = {"name": name, "package": dialect.api.__name__}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about lambdas, which matter only to someone who loads it
            text = json.dumps({**about, "config": _renumbered(dialect.serialize(found[name]), {})})
    except Exception as error:  # the model's own get_config may raise anything
        text = json.dumps({**about, "error": type(error).__name__})
    (folder / _description(stage)).write_text(text)


def load(path: str | os.PathLike[str], *, compile: bool, best: bool, custom_objects: Any) -> Any:
    if "://" in os.fspath(path):
        raise ValueError(f"{path} is not on this machine: fetch it with `keepstep checkpoints pull`.")
    found = _find(Path(path), best)
    if found.is_file():
        with zipfile.ZipFile(found) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
        api = _dialect("tf_keras" if version.startswith("2.") else "keras").api
        return api.models.load_model(found, custom_objects, compile)
    stages = Ledger.read(found).stages
    about = _read_description(found, len(stages) - 1)
    if not compile:
        about["config"].pop("compile_config", None)
    model = _dialect(about["package"]).deserialize(about["config"], custom_objects)
    _assign(
        model, about["name"], checkpoint.read_tensors(found, len(stages) - 1), stages[-1].optimizer_targets
    )
    ages[model] = stages[-1].origin + stages[-1].step
    return model


def _find(path: Path, best: bool) -> Path:
    if best:
        if (found := best_checkpoint(path)) is None:
            raise FileNotFoundError(f"{path} holds no checkpoint with a score: the run needs an objective.")
        return found
    if path.is_file() or (path / LEDGER).is_file():
        return path
    if found_all := saved_checkpoints(path):
        return found_all[-1]
    if (path / KERAS_FILE).is_file():
        return path / KERAS_FILE
    raise FileNotFoundError(f"{path} is no checkpoint, folder of checkpoints or exported model.")


def _read_description(folder: Path, stage: int) -> dict[str, Any]:
    file = folder / _description(stage)
    cure = "Read its tensors with tf.train.load_checkpoint."
    if not file.exists():
        raise ValueError(f"The state in {folder} has no Keras model. {cure}")
    about: dict[str, Any] = json.loads(file.read_text())
    if "error" in about:
        raise ValueError(f"The model in {folder} needs get_config to be loaded ({about['error']}). {cure}")
    return about


def _assign(model: Any, name: str, tensors: Mapping[str, Any], targets: Mapping[str, list[str]]) -> None:
    """Metrics start from nothing, as they do at each epoch."""
    variables = {f"{name}/{place}": weight for place, weight in enumerate(model.weights)}
    holders = {name}
    for attribute, optimizer in optimizers_of(model).items():
        holder = f"{name}.{attribute}"
        if holder in targets:
            if dialect_of(optimizer).optimized_variables(optimizer, []) is None:
                optimizer.build([variables[key] for key in targets[holder]])
            variables |= keyed_variables(holder, optimizer)
            holders.add(holder)
    require_match(
        variables, {key: each for key, each in tensors.items() if key.rpartition("/")[0] in holders}
    )
    for key, variable in variables.items():
        variable.assign(tensors[key])


def _dialect(package: str) -> Any:
    if package == "keras":
        return keras3
    from keepstep._training.upstream import legacy

    return legacy


def _description(stage: int) -> str:
    return f"stage-{stage}.model.json"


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
