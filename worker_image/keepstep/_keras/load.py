"""`keepstep.load`: the Keras model in a checkpoint or an export."""

import json
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepstep._backends.tensorflow.codec import CODEC
from keepstep._backends.tensorflow.patches import dialect_named, dialect_of
from keepstep._backends.tensorflow.state import architecture
from keepstep._backends.tensorflow.state.keys import keyed_variables, require_match
from keepstep._backends.tensorflow.state.kinds import finalize, optimizers_of
from keepstep._core.checkpoint.local.choosing import checkpoint_at
from keepstep._core.checkpoint.local.integrity import require_sound_file
from keepstep._core.checkpoint.record import RunRecord
from keepstep._keras.export import KERAS_FILE
from keepstep._keras.origins import ages


def load(path: str | os.PathLike[str], *, compile: bool, best: bool, custom_objects: Any) -> Any:
    found = _find(Path(path), best)
    if found.is_file():
        with zipfile.ZipFile(found) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
        api = dialect_named("tf_keras" if version.startswith("2.") else "keras").api
        return api.models.load_model(found, custom_objects, compile)
    stages = RunRecord.read_without_history(found).stages
    about = architecture.read(found, len(stages) - 1)
    model = architecture.build(about, compile, custom_objects)
    _assign(model, about["name"], CODEC.read(found, len(stages) - 1), stages[-1].optimizer_targets)
    ages[model] = stages[-1].origin + stages[-1].step
    return model


def _find(path: Path, best: bool) -> Path:
    if found := checkpoint_at(path, CODEC, best=best):
        return found
    file = path if path.is_file() else path / KERAS_FILE
    require_sound_file(file)
    if file.is_file():
        return file
    raise FileNotFoundError(f"{path} is no checkpoint, folder of checkpoints or exported model.")


def _assign(model: Any, name: str, tensors: Mapping[str, Any], targets: Mapping[str, list[str]]) -> None:
    """Metrics start from nothing, as they do at each epoch."""
    variables = {key: each for key, each in keyed_variables(name, model).items() if "/metrics/" not in key}
    holders = {name, *(key.rpartition("/")[0] for key in variables)}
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
    finalize(model)
