"""`keepstep.load` for PyTorch."""

from pathlib import Path
from typing import Any

from keepstep._backends.common.load import weights_at
from keepstep._backends.common.state import require_match
from keepstep._backends.torch import modules
from keepstep._backends.torch.codec import TorchCodec


def load(path: Path, *, best: bool, name: str | None, into: Any) -> Any:
    weights = dict(weights_at(path, TorchCodec(), best=best, name=name))
    if into is None:
        return weights
    own = modules.tensors_of(into)
    # `save_pretrained` writes only one of the weights that are tied.
    stored = {own[key]: each for key, each in weights.items() if key in own}
    weights |= {key: stored[each] for key, each in own.items() if key not in weights and each in stored}
    require_match(own, weights, lambda each: f"of the shape {list(each.shape)}")
    modules.assign(into, weights)
    return into
