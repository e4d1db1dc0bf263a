"""`keepstep.load`: the weights in a checkpoint or an export of PyTorch or JAX."""

from collections.abc import Collection
from pathlib import Path

from keepstep._backends.common.codec import MODEL_FILE, SafetensorsCodec
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.checkpoint.local.choosing import checkpoint_at
from keepstep._core.checkpoint.local.integrity import require_sound_file
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.state.declaration import Declaration, declaration_file


def weights_at(
    path: Path, codec: SafetensorsCodec, *, best: bool, name: str | None, needed: Collection[str] = ()
) -> Tensors:
    """By the names that they have within their model. `needed` are those of the model to be filled."""
    if (folder := checkpoint_at(path, codec, best=best)) is None:
        require_sound_file(file := path if path.is_file() else path / MODEL_FILE)
        return _part(codec.read_file(file), name, path)
    stage = len(RunRecord.read_without_history(folder).stages) - 1
    layers = Declaration.from_json(declaration_file(folder, stage).read_text()).layers.values()
    models = list(dict.fromkeys(key.partition("/")[0] for each in layers for key in each.keys))
    if name is None and len(models) != 1:
        raise ValueError(f"Which of the state's {' and '.join(map(repr, models))} is meant? Pass it as name.")
    stored, wanted = codec.read(folder, stage), name or models[0]
    if not (weights := _named(stored, wanted)):
        raise ValueError(
            f"The checkpoint has no weights named {wanted!r}. It has {', '.join(map(repr, models))}."
        )
    if needed and (first := min(needed)) not in weights:
        # Of the weights alone, since an optimizer's moments have the same form.
        paths = _named(dict.fromkeys(key for each in layers for key in each.keys), wanted)
        for part in (path.removesuffix(f".{first}") for path in paths if path.endswith(f".{first}")):
            if _named(stored, f"{wanted}.{part}").keys() == set(needed):
                raise ValueError(f'into matches only a part of {wanted!r}: pass name="{wanted}.{part}".')
    return weights


def _part(exported: Tensors, name: str | None, path: Path) -> Tensors:
    if name is None:
        return exported
    if part := {key.removeprefix(f"{name}."): x for key, x in exported.items() if key.startswith(f"{name}.")}:
        return part
    raise ValueError(f"{path} is an export, and has no part {name!r}. Leave out name, or load a checkpoint.")


def _named(stored: Tensors, name: str) -> Tensors:
    """Of an entry of the state, or else of a part of one. An entry's own name may have dots too."""
    found = [(*key.partition("/")[::2], each) for key, each in stored.items()]
    found = [(entry, key, each) for entry, key, each in found if "/" not in key and key[0] != "#"]
    return {key: each for entry, key, each in found if entry == name} or {
        path.removeprefix(f"{name}."): each
        for entry, key, each in found
        if name.startswith(f"{entry}.") and (path := f"{entry}.{key}").startswith(f"{name}.")
    }
