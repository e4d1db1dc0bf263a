"""All of a back end that does not depend on whether it is PyTorch's or JAX's."""

import importlib.util
import os
import re
import sys
from abc import abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from keepstep._backends.common.codec import SafetensorsCodec
from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.state import LocalState
from keepstep._backends.common.steps import Boundary
from keepstep._core import machine
from keepstep._core.backend import Backend
from keepstep._core.checkpoint.codec import Snapshot, Tensors
from keepstep._core.cluster.followers import processes_wanted
from keepstep._core.errors import RefusedError, UnsupportedError
from keepstep._core.machine import Machine
from keepstep._core.reporting.events import EventWriter
from keepstep._core.reporting.notes import warn
from keepstep._core.settings import Settings
from keepstep._core.stages.exports import Exports
from keepstep._core.stages.sequence import Stages
from keepstep._core.state.train_state import TrainState
from keepstep.protocol import names
from keepstep.protocol.gpus import Driver, Grant
from keepstep.protocol.records import Refusal

# Before `init`, where a process that is started ahead of its attempt waits. A folder of logs has no origin.
if _HAS_TENSORBOARD := bool((_spec := importlib.util.find_spec("tensorboard")) and _spec.origin):
    from keepstep._backends.common.tensorboard import Events


class LocalBackend(Backend[Boundary]):
    collective: MeshCollective
    codec: SafetensorsCodec

    @abstractmethod
    def _weights_of(self, model: Any) -> Tensors:
        """By the names that they have in an export."""

    def _write_model(self, model: Any, folder: Path) -> None:
        self.codec.write_model(folder, self._weights_of(model))

    @classmethod
    def processes(cls) -> int:
        return processes_wanted()

    def boundary(self, state: TrainState) -> Boundary:
        assert isinstance(state, LocalState)
        return Boundary(state)

    def event_writer(self, folder: Path) -> EventWriter | None:
        if not _HAS_TENSORBOARD:
            warn("No curves are written for TensorBoard, since the tensorboard package is not installed.")
        return Events(folder) if _HAS_TENSORBOARD else None

    def export(self, model: Any, stages: Stages[Any], exports: Exports) -> None:
        weights = self._weights_of(model)
        if stages.are_scored:
            return
        if message := stages.against_an_export():
            raise RefusedError(message)
        Snapshot(weights, self._learned(model, weights)).require_finite(self.codec, stages.record.step)
        if exports.begin():
            with exports.new() as folder:
                self._write_model(model, folder)

    def _learned(self, model: Any, weights: Tensors) -> dict[str, str]:
        return {key: key for key in weights}


def is_in_job() -> bool:
    """Or one of the workers of `keepstep run`."""
    return names.TF_CONFIG in os.environ


def require_synchronous(settings: Settings) -> None:
    if names.PS in settings.membership.cluster:
        raise UnsupportedError("Parameter servers need TensorFlow: remove the role ps.")


def require_gpus(framework: str, seen: int, expected: int, cure: str) -> None:
    """It must come before the workers join, since one without its GPUs would leave the others waiting."""
    if seen < expected:
        grant = Grant.from_environment()
        cause = Driver.ask().fault(grant) or f"The driver works. {cure}"
        raise RefusedError(grant.shortage(framework, seen, cause), Refusal.NO_GPU)


def this_machine(versions: dict[str, str], gpu: dict[str, str], threads: int, variables: str) -> Machine:
    """`variables` matches the names of those that choose kernels."""
    chosen = [
        f"{name}={value}" for name, value in sorted(os.environ.items()) if re.fullmatch(variables, name)
    ]
    platform = {
        "Python": "{}.{}".format(*sys.version_info),
        **versions,
        "NumPy": np.__version__,
        "variables that choose kernels": ", ".join(chosen) or "none",
        **(gpu or machine.processor()),
    }
    return Machine(platform, threads, machine.node())
