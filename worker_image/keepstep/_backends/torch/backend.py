"""PyTorch's answer to each thing that the core asks of a framework."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.utils.deterministic

from keepstep._backends.common import backend
from keepstep._backends.common.backend import LocalBackend
from keepstep._backends.common.steps import Boundary
from keepstep._backends.torch import data, ddp, modules, seeding
from keepstep._backends.torch.codec import TorchCodec
from keepstep._backends.torch.collective import TorchCollective
from keepstep._backends.torch.state import State
from keepstep._backends.torch.steps import TorchSteps
from keepstep._backends.torch.surroundings import Surroundings
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.source import Source
from keepstep._core.machine import Machine
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep.protocol.gpus import Grant

_VARIABLES = (
    r"ATEN_CPU_CAPABILITY|MKL_(CBWR|ENABLE_INSTRUCTIONS)|(ONEDNN|DNNL)_MAX_CPU_ISA|NVIDIA_TF32_OVERRIDE"
)
_BENCHMARKS = "cudnn.benchmark chooses kernels by the clock, and so may choose others after a restart."
# glibc maps 32 MiB and more apart from its heap, whatever has been freed.
LARGEST_HEAP_BLOCK = 31 << 20


class TorchBackend(LocalBackend):
    collective_class = TorchCollective
    collective: TorchCollective
    codec: TorchCodec

    def __init__(self, collective: TorchCollective, shutdown: Shutdown) -> None:
        self.collective, self.codec, self._shutdown = collective, TorchCodec(collective.device), shutdown
        self._around: Surroundings | None = None
        self._watches_peers = False

    @classmethod
    def processes(cls) -> int:
        ddp.require_own_launch(is_in_job=backend.is_in_job())
        return super().processes()

    @classmethod
    def join(cls, settings: Settings, progress: ProgressReporter, shutdown: Shutdown) -> TorchBackend:
        backend.require_synchronous(settings)
        shutdown.listen()
        if settings.options.deterministic:
            _use_deterministic_kernels()
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        cure = f"Install a PyTorch that is built for its CUDA: this one is {torch.__version__}."
        backend.require_gpus("PyTorch", gpus, Grant.from_environment().expected, cure)
        device = torch.device("cuda", settings.membership.process % gpus) if gpus else torch.device("cpu")
        if gpus:
            torch.cuda.set_device(device)
        else:
            _keep_freed_memory()
        collective = TorchCollective(settings, device)
        ddp.offer_rendezvous(collective, settings.membership)
        ddp.guard_rendezvous(collective, progress, shutdown)
        data.shield_children()
        return cls(collective, shutdown)

    @property
    def device(self) -> Any:
        return self.collective.device

    def machine(self) -> Machine:
        gpu = {}
        if self.device.type == "cuda":
            libraries = f"CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
            gpu = {"GPU": torch.cuda.get_device_name(self.device), "NVIDIA libraries": libraries}
        return backend.this_machine(
            {"PyTorch": str(torch.__version__)}, gpu, torch.get_num_threads(), _VARIABLES
        )

    def seed(self, seed: int) -> None:
        """The weights are those that `torch.manual_seed` would give."""
        seeding.reseed(Purpose.TRAINING, seed)
        torch.manual_seed(seed)

    def enter_stage(self, on_doubt: Callable[[str], None]) -> None:
        assert self._around
        self._around.enter(on_doubt)
        if self.device.type == "cuda" and torch.backends.cudnn.benchmark:
            on_doubt(_BENCHMARKS)
        has_own_group = ddp.has_process_group() and not self.collective.shards and self.collective.size > 1
        if has_own_group and not self._watches_peers:
            self._watches_peers = True
            ddp.watch_for_loss(self.collective, self._shutdown, lambda: self._around and self._around.step)

    def leave_stage(self) -> None:
        if self._around:
            self._around.leave()

    def state(self, objects: Mapping[str, Any]) -> State:
        state = State(objects, self.codec)
        self.leave_stage()
        self._around = Surroundings(state, self.collective)
        return state

    def loop_boundary(self, boundary: Boundary, notes: Notes) -> TorchSteps:
        assert isinstance(boundary.state, State)
        assert self._around
        return TorchSteps(boundary.state, self.collective, self._around, notes)

    def loop_source(self, given: Any, batch_size: int | None, notes: Notes) -> Source:
        return data.source_of(given, batch_size, self.collective)

    def profile(self, folder: Path) -> Any:
        return torch.profiler.profile(on_trace_ready=torch.profiler.tensorboard_trace_handler(str(folder)))

    def profile_step(self, number: int) -> Any:
        return torch.profiler.record_function(f"step {number}")

    def _weights_of(self, model: Any) -> Tensors:
        if not isinstance(model, torch.nn.Module):
            raise TypeError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
        return modules.tensors_of(model)

    def _learned(self, model: Any, weights: Tensors) -> dict[str, str]:
        return {key: key for key, each in weights.items() if isinstance(each, torch.nn.Parameter)}

    def _write_model(self, model: Any, folder: Path) -> None:
        """A model of Hugging Face's is written its own way, which `from_pretrained` reads."""
        if hasattr(inner := modules.unwrapped(model), "save_pretrained"):
            # It would keep the names that `torch.compile` gives to a model's blocks.
            weights = {key: each.detach() for key, each in self._weights_of(model).items()}
            # In a process group it would write nothing but on the first rank.
            inner.should_save_on_this_rank = lambda *_: True
            try:
                inner.save_pretrained(folder, state_dict=weights)
            finally:
                del inner.should_save_on_this_rank
        else:
            super()._write_model(model, folder)


def _keep_freed_memory() -> None:
    """Or each step gives its tensors' pages back to the kernel, and the next faults them in again.

    glibc keeps twice the largest block that has been freed, unless the user has set its thresholds.
    """
    torch.empty(LARGEST_HEAP_BLOCK, dtype=torch.uint8, device="cpu")


def _use_deterministic_kernels() -> None:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    # It would fill all new memory, which only helps a script that reads what it has not written.
    torch.utils.deterministic.fill_uninitialized_memory = False


BACKEND = TorchBackend
