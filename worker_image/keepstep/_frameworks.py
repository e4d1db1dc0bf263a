"""Imports the one framework that a run or a checkpoint needs."""

import importlib
import importlib.util
import json
from pathlib import Path
from typing import Any

from keepstep._core.checkpoint.local.ownership import checkpoints
from keepstep._core.errors import UnsupportedError
from keepstep.protocol.folder import RECORD

_PACKAGES = {"tensorflow": ("tensorflow",), "torch": ("torch", "safetensors"), "jax": ("jax", "safetensors")}


def module(framework: str, name: str) -> Any:
    """One of that framework's back end."""
    if missing := [each for each in _PACKAGES[framework] if importlib.util.find_spec(each) is None]:
        others = ' If the script is for another, pass framework="torch" or "jax".' * (
            framework == "tensorflow"
        )
        raise UnsupportedError(f"The framework {framework} needs {' and '.join(missing)} installed.{others}")
    return importlib.import_module(f"keepstep._backends.{framework}.{name}")


def of_stored(path: Path) -> str:
    """Of a checkpoint, a run's folder or an export."""
    for folder in (path, *reversed(checkpoints(path))):
        try:
            return str(json.loads((folder / RECORD).read_bytes()).get("framework", "tensorflow"))
        except (OSError, ValueError, AttributeError):
            continue
    if (file := path if path.suffix == ".safetensors" else path / "model.safetensors").is_file():
        from keepstep._backends.common.codec import metadata_of

        return "jax" if metadata_of(file).get("format") == "flax" else "torch"
    if any(path.glob("*.safetensors")) and not any(path.glob("stage-0.*")):
        raise ValueError(f"{path} was written by save_pretrained: read it with from_pretrained.")
    return "tensorflow"
