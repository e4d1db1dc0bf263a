"""JAX's answer to each thing that the core asks of a framework."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax

from keepstep._backends.common import backend, data
from keepstep._backends.common.backend import LocalBackend
from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.mesh import Mesh
from keepstep._backends.common.steps import Boundary
from keepstep._backends.jax import private, trees
from keepstep._backends.jax.codec import CODEC, raw
from keepstep._backends.jax.state import State
from keepstep._backends.jax.steps import JaxSteps
from keepstep._core import machine, randomness
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.source import Source
from keepstep._core.errors import UnsupportedError
from keepstep._core.machine import Machine
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep.protocol.gpus import Driver, Grant

_DETERMINISTIC = "--xla_gpu_deterministic_ops=true"


class JaxBackend(LocalBackend):
    collective_class, codec = MeshCollective, CODEC

    def __init__(self, collective: MeshCollective) -> None:
        self.collective = collective
        self._state: State | None = None

    @classmethod
    def join(cls, settings: Settings, progress: ProgressReporter, shutdown: Shutdown) -> JaxBackend:
        backend.require_synchronous(settings)
        shutdown.listen()
        _require_alone()
        membership, expected = settings.membership, Grant.from_environment().expected
        had_started = private.has_started()
        if settings.options.deterministic and _DETERMINISTIC not in os.environ.get("XLA_FLAGS", ""):
            os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}".strip()
        if membership.processes > 1 and (gpus := Driver.ask().gpus):
            jax.config.update("jax_cuda_visible_devices", str(membership.process % gpus))
            expected = min(expected, 1) if gpus >= expected else expected
        on_gpus = jax.default_backend() == "gpu"
        if had_started and on_gpus and (settings.options.deterministic or membership.processes > 1):
            raise UnsupportedError("Call keepstep.init() before any JAX operation.")
        backend.require_gpus(
            "JAX", jax.local_device_count() * on_gpus, expected, "Install jax[cuda12] or later."
        )
        return cls(MeshCollective(Mesh(), settings))

    @property
    def device(self) -> Any:
        return jax.local_devices()[0]

    def machine(self) -> Machine:
        device = self.device
        gpu = {
            "GPU": device.device_kind,
            "NVIDIA libraries": " ".join(device.client.platform_version.split()),
        }
        variables = "XLA_FLAGS|JAX_(DEFAULT_MATMUL_PRECISION|ENABLE_X64)|NVIDIA_TF32_OVERRIDE"
        versions = {"JAX": jax.__version__}
        return backend.this_machine(
            versions, gpu if device.platform != "cpu" else {}, machine.cores(), variables
        )

    def seed(self, seed: int) -> None:
        """JAX has no generator but the script's own keys."""
        randomness.reseed(Purpose.TRAINING, seed)

    def state(self, objects: Mapping[str, Any]) -> State:
        _require_alone()
        self._state = State(objects, self._state)
        return self._state

    def enter_stage(self, on_doubt: Callable[[str], None]) -> None:
        assert self._state
        self._state.on_doubt = on_doubt

    def loop_boundary(self, boundary: Boundary, notes: Notes) -> JaxSteps:
        assert isinstance(boundary.state, State)
        return JaxSteps(boundary.state, self.collective)

    def loop_source(self, given: Any, batch_size: int | None, notes: Notes) -> Source:
        if "torch" in sys.modules:  # JAX's own guides load their data with it
            from keepstep._backends.torch import data as of_torch

            if of_torch.is_pytorchs(given):
                of_torch.shield_children()
                return of_torch.source_of(given, batch_size, self.collective)
        return data.source_of(given, batch_size, self.collective, data.Habits())

    def profile(self, folder: Path) -> Any:
        return jax.profiler.trace(folder)

    def profile_step(self, number: int) -> Any:
        return jax.profiler.StepTraceAnnotation("train", step_num=number)

    def _weights_of(self, model: Any) -> Tensors:
        leaves = trees.leaves_of(model)
        if any(isinstance(each, jax.Array) and each.is_deleted() for each in leaves.values()):
            raise ValueError(
                "The model has deleted arrays, as are those from before a loop. Take it from state, as "
                'in state["params"].'
            )
        if not (arrays := {key: raw(x) for key, x in leaves.items() if trees.is_array(x)}):
            raise TypeError(
                f"model must be a pytree of arrays, or an NNX module, not a {type(model).__name__}."
            )
        return arrays


def _require_alone() -> None:
    if jax.distributed.is_initialized():
        raise UnsupportedError(
            "Leave out jax.distributed.initialize(). It ends all workers when one is lost, and arrays that "
            "span them cannot be restored from one. The library connects the workers by itself."
        )


BACKEND = JaxBackend
