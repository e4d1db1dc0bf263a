"""Steps per second of a calm loop on two workers."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.case import OURS, Case, Setting, Sides, Target
from bench.library.fit import RATE, WORKERS
from bench.library.workers import measuring
from keepstep.protocol import names

DDP = "DDP"
STEPS = {"mlp": 300, "cnn": 100}
# What the library has glibc do. Without it, DDP's speed depends on where its tensors happen to lie.
KEEPS_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}


@contextmanager
def _prepare(model: str, setting: Setting) -> Iterator[Sides]:
    with ExitStack() as stack:
        sides = {}
        for side in (OURS, DDP):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            variables = {names.CHECKPOINT_DIR: str(folder), "GLOO_SOCKET_IFNAME": "lo"}
            variables |= KEEPS_FREED_MEMORY if side == DDP else {}
            arguments = (side, model, 4 if setting.tiny else STEPS[model])
            sides[side] = stack.enter_context(
                measuring("torch_script.py", *arguments, workers=WORKERS, folder=folder, variables=variables)
            )
        yield sides


TORCH_MLP, TORCH_CNN = (
    Case(
        f"torch-{model}",
        f"PyTorch on two workers, the {model.upper()}",
        partial(_prepare, model),
        [Target(RATE, "at least", 0.95, DDP)],
    )
    for model in STEPS
)
