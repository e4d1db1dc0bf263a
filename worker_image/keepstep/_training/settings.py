"""What the environment says about this process: in a pod, or on its own."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType

from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder

DEFAULT_EVERY_SECONDS = 60


@dataclass(frozen=True)
class Settings:
    rank: int
    world_size: int
    parameters: Mapping[str, str]
    every_steps: int | None
    every_seconds: int | None
    pod: AttemptFolder | None
    # Where checkpoints stay when there is no pod, and so no agent to take them.
    local_folder: Path

    @classmethod
    def from_environment(cls) -> Settings:
        rank, world_size = _place(os.environ.get(names.TF_CONFIG))
        every_steps, every_seconds = _positive(names.EVERY_STEPS), _positive(names.EVERY_SECONDS)
        script = Path(sys.argv[0]).stem.lstrip("-") or "interactive"
        return cls(
            rank=rank,
            world_size=world_size,
            parameters=MappingProxyType(_parameters()),
            every_steps=every_steps,
            every_seconds=every_seconds or (None if every_steps else DEFAULT_EVERY_SECONDS),
            pod=AttemptFolder.from_environment() if names.POD_DIR in os.environ else None,
            local_folder=Path(os.environ.get(names.CHECKPOINT_DIR) or f".keepstep/{script}").absolute(),
        )


def _place(tf_config: str | None) -> tuple[int, int]:
    try:
        config = json.loads(tf_config or "{}")
        if not config.get("cluster"):
            return 0, 1
        if others := set(config["cluster"]) - {names.WORKER}:
            raise ValueError(f"only workers are supported, and it lists {', '.join(sorted(others))}")
        return int(config["task"]["index"]), len(config["cluster"][names.WORKER])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"Cannot use {names.TF_CONFIG}={tf_config}: {error}") from error


def _parameters() -> dict[str, str]:
    if names.PARAMETERS in os.environ:
        return dict(json.loads(os.environ[names.PARAMETERS]))
    prefix = names.PARAMETER_PREFIX
    return {
        name[len(prefix) :].lower(): value for name, value in os.environ.items() if name.startswith(prefix)
    }


def _positive(name: str) -> int | None:
    text = os.environ.get(name)
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"{name} must be a whole number above 0, not {text!r}.")
    return int(text) if text else None
