"""What the library, determinism, shards and a save cost on a GPU."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from bench.case import OURS, Case, Figures, Setting, Sides
from bench.gpu.workload import BATCH_SIZES, SAVE_EVERY
from keepstep.protocol import names

SIDES = {
    "plain": ["--plain"],
    OURS: [],
    "deterministic": ["--deterministic", "--saves", f"--steps={3 * SAVE_EVERY}"],
    "and 2 shards": ["--deterministic", "--shards=2"],
    "and 8 shards": ["--deterministic", "--shards=8"],
}


@contextmanager
def _prepare(framework: str, model: str, _: Setting) -> Iterator[Sides]:
    """All sides import at once. Each then has the GPU to itself, in a process of its own."""
    with ExitStack() as stack:

        def start(side: str) -> Any:
            command = [sys.executable, "-m", f"bench.gpu.with_{framework}", model, "--wait", *SIDES[side]]
            folder = {names.CHECKPOINT_DIR: stack.enter_context(tempfile.TemporaryDirectory())}
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, env={**os.environ, **folder})
            stack.callback(process.kill)
            return process

        def measure(side: str) -> Figures:
            process = waiting.pop(side, None) or start(side)
            output = process.communicate(b"\n")[0]
            if process.returncode:
                raise RuntimeError(f"The side {side!r} has exited with code {process.returncode}.")
            return dict(json.loads(output))

        waiting = {side: start(side) for side in SIDES}
        yield {side: partial(measure, side) for side in SIDES}


ON_A_GPU = [
    Case(
        f"gpu-{framework}-{model}",
        f"{model} in {framework}, on one GPU",
        partial(_prepare, framework, model),
        [],
        runs=1,
    )
    for framework in ("torch", "jax")
    for model in BATCH_SIZES
]
