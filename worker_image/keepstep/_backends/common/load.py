"""`keepstep.load`: the weights in a checkpoint or an export of PyTorch or JAX."""

from pathlib import Path

from keepstep._backends.common.codec import MODEL_FILE, SafetensorsCodec
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.checkpoint.local.choosing import checkpoint_at
from keepstep._core.checkpoint.local.integrity import require_sound_file
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.state.declaration import Declaration, declaration_file


def weights_at(path: Path, codec: SafetensorsCodec, *, best: bool, name: str | None) -> Tensors:
    """By the names that they have within their model."""
    if (folder := checkpoint_at(path, codec, best=best)) is None:
        require_sound_file(file := path if path.is_file() else path / MODEL_FILE)
        return codec.read_file(file)
    stage = len(RunRecord.read(folder).stages) - 1
    layers = Declaration.from_json(declaration_file(folder, stage).read_text()).layers.values()
    models = list(dict.fromkeys(key.partition("/")[0] for each in layers for key in each.keys))
    if name is None and len(models) != 1:
        raise ValueError(f"Which of the state's {' and '.join(map(repr, models))} is meant? Pass it as name.")
    stored = ((*key.partition("/")[::2], each) for key, each in codec.read(folder, stage).items())
    wanted = name or models[0]
    if not (
        weights := {
            key: x for entry, key, x in stored if entry == wanted and "/" not in key and key[0] != "#"
        }
    ):
        raise ValueError(
            f"The checkpoint has no weights named {wanted!r}. It has {', '.join(map(repr, models))}."
        )
    return weights
