"""`keepstep.load` for PyTorch."""

from pathlib import Path
from typing import Any

from keepstep._backends.common.load import weights_at
from keepstep._backends.common.state import require_match
from keepstep._backends.torch import modules
from keepstep._backends.torch.codec import TorchCodec


def load(path: Path, *, best: bool, name: str | None, into: Any) -> Any:
    own = {} if into is None else modules.tensors_of(into)
    weights = dict(weights_at(path, TorchCodec(), best=best, name=name, needed=own))
    if into is None:
        return weights
    if hasattr(kind := type(modules.unwrapped(into)), "from_pretrained") and (path / "config.json").exists():
        weights = modules.tensors_of(kind.from_pretrained(path))  # the file may have other names
    require_match(own, weights, lambda each: f"of the shape {list(each.shape)}")
    modules.assign(into, weights)
    return into
