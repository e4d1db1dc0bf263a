"""What the script's `init` and the environment say about this process. The environment wins."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from keepstep._core.arguments import optional_count, require_choice, require_whole
from keepstep._core.cluster.membership import Membership
from keepstep._core.errors import RefusedError
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder
from keepstep.protocol.records import Drill, Goal, Refusal

MOST_SHARDS = 4096
# What `init` calls each `spec.framework`.
FRAMEWORKS = {names.TENSORFLOW: "tensorflow", names.PYTORCH: "torch", names.JAX: "jax"}


@dataclass(frozen=True)
class Options:
    """The arguments of `init`."""

    seed: int = 0
    framework: str = "tensorflow"
    shards: int | None = None
    deterministic: bool = False
    checkpoints: bool = True
    checkpoint_every_steps: int | None = None
    checkpoint_every_seconds: int | None = None
    objective: str | None = None
    goal: str = Goal.MINIMIZE
    all_reduce: str = "auto"
    bucket_bytes: int = 32 << 20

    def __post_init__(self) -> None:
        if require_whole("seed", self.seed, 0) >= 2**32:
            raise ValueError(f"seed must be below 2**32, not {self.seed}.")
        require_choice("framework", self.framework, tuple(FRAMEWORKS.values()))
        if (optional_count("shards", self.shards) or 0) > MOST_SHARDS:
            raise ValueError(f"shards must be at most {MOST_SHARDS}, not {self.shards}.")
        if self.shards and self.all_reduce == "nccl":
            raise ValueError('all_reduce="nccl" adds in an order of its own, so it cannot go with shards.')
        require_choice("checkpoints", self.checkpoints, (True, False))
        optional_count("checkpoint_every_steps", self.checkpoint_every_steps)
        optional_count("checkpoint_every_seconds", self.checkpoint_every_seconds)
        if self.objective is not None and not (isinstance(self.objective, str) and self.objective):
            raise ValueError(f"objective must be a metric's name, not {self.objective!r}.")
        require_choice("goal", self.goal, (Goal.MINIMIZE, Goal.MAXIMIZE))
        require_choice("all_reduce", self.all_reduce, ("auto", "ring", "nccl"))
        require_whole("bucket_bytes", self.bucket_bytes, 1)


@dataclass
class Settings:
    """In a process that outlives its attempt, `membership` and `pod` change with that."""

    options: Options
    membership: Membership
    parameters: Mapping[str, str]
    pod: AttemptFolder | None
    # Where checkpoints stay when there is no pod, and so no agent to take them.
    local_folder: Path
    has_evaluator: bool
    drill: Drill
    report_at: frozenset[int] = frozenset()
    default_shards: int | None = None

    def __post_init__(self) -> None:
        if self.shards and names.PS in self.membership.cluster:
            raise RefusedError(
                "shards needs workers that train in step, so it cannot go with parameter servers.",
                Refusal.SCRIPT_UNSUPPORTED,
            )
        if self.default_shards and not self.options.checkpoints:
            raise RefusedError(
                "With checkpoints=False each resize would begin at step 0: remove that, or minReplicas.",
                Refusal.SCRIPT_UNSUPPORTED,
            )

    @property
    def shards(self) -> int | None:
        """Of a new run."""
        return self.options.shards or self.default_shards

    @classmethod
    def from_environment(cls, options: Options) -> Settings:
        membership = Membership.from_environment()
        script = Path(sys.argv[0]).stem.lstrip("-") or "interactive"
        return cls(
            options=_overridden(options),
            membership=membership,
            parameters=_parameters(),
            pod=AttemptFolder.from_environment() if names.POD_DIR in os.environ else None,
            local_folder=Path(os.environ.get(names.CHECKPOINT_DIR) or f".keepstep/{script}").absolute(),
            has_evaluator=os.environ.get(names.HAS_EVALUATOR) == "true"
            or names.EVALUATOR in membership.cluster,
            drill=Drill.from_json(os.environ.get(names.DRILL) or "{}"),
            report_at=frozenset(map(int, filter(None, os.getenv(names.OBJECTIVE_REPORT_AT, "").split(",")))),
            default_shards=_positive(names.DEFAULT_SHARDS),
        )


def default_framework() -> str:
    require_choice(names.FRAMEWORK, name := os.environ.get(names.FRAMEWORK) or names.TENSORFLOW, FRAMEWORKS)
    return FRAMEWORKS[name]


def _overridden(options: Options) -> Options:
    steps, seconds = _positive(names.EVERY_STEPS), _positive(names.EVERY_SECONDS)
    if steps or seconds:
        options = replace(options, checkpoint_every_steps=steps, checkpoint_every_seconds=seconds)
    if objective := os.environ.get(names.OBJECTIVE_METRIC):
        options = replace(
            options, objective=objective, goal=os.environ.get(names.OBJECTIVE_GOAL) or Goal.MINIMIZE
        )
    return options


def _parameters() -> dict[str, str]:
    prefix = names.PARAMETER_PREFIX
    single = {
        name[len(prefix) :].lower(): value for name, value in os.environ.items() if name.startswith(prefix)
    }
    return {**single, **json.loads(os.environ.get(names.PARAMETERS, "{}"))}


def _positive(name: str) -> int | None:
    text = os.environ.get(name)
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"{name} must be a whole number above 0, not {text!r}.")
    return int(text) if text else None
