"""Steps per second of `fit` with a loader that takes as long as a step."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.case import OURS, Case, Setting, Sides, Target
from bench.library.fit import RATE
from bench.library.workers import measuring
from keepstep.protocol import names

IN_MEMORY, KERAS = "in memory", "Keras with workers"
STEPS_PER_EPOCH = 50


@contextmanager
def _prepare(kind: str, setting: Setting) -> Iterator[Sides]:
    steps = 4 if setting.tiny else STEPS_PER_EPOCH
    compared = {OURS: ("keepstep", kind), IN_MEMORY: ("keepstep", "arrays"), KERAS: ("keras", "batches")}
    with ExitStack() as stack:
        sides = {}
        for name, side in compared.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            variables = {names.CHECKPOINT_DIR: str(folder)}
            sides[name] = stack.enter_context(
                measuring("loading_script.py", *side, steps, workers=1, folder=folder, variables=variables)
            )
        yield sides


LOAD_BATCHES, LOAD_EXAMPLES = (
    Case(
        f"load-{kind}",
        f"fit on {what} that takes as long as a step",
        partial(_prepare, kind),
        [Target(RATE, "at least", 0.9, IN_MEMORY), Target(RATE, "at least", 1.0, KERAS)],
    )
    for kind, what in (("batches", "a PyDataset"), ("examples", "an indexable object"))
)
