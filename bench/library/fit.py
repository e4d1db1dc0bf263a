"""Steps per second of `fit` on two workers."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.case import OURS, Case, Setting, Sides, Target
from bench.library.workers import measuring
from keepstep.protocol import names

DEFAULT, TUNED = "tf_keras", "tf_keras tuned"
UNSHARDED, SHARDED, FOUR_SHARDS = "no shards", "with shards", "4 shards a worker"
WORKERS = 2
RATE = "steps/s"
STEPS_PER_EPOCH = {"mlp": 300, "cnn": 50, "embedding-adagrad": 30, "embedding-adam": 5}
STEPS_PER_EXECUTION = 50


class Side(NamedTuple):
    keras: str = "keras"
    per_call: int = 1
    shards: int = 0


AGAINST_TF_KERAS = {OURS: Side(), DEFAULT: Side("tf_keras"), TUNED: Side("tf_keras", STEPS_PER_EXECUTION)}
BY_SHARDS = {OURS: Side(shards=WORKERS), FOUR_SHARDS: Side(shards=4 * WORKERS), UNSHARDED: Side()}
WITH_A_TABLE = {OURS: Side(), SHARDED: Side(shards=WORKERS), DEFAULT: Side("tf_keras")}


@contextmanager
def _prepare(model: str, compared: Mapping[str, Side], setting: Setting) -> Iterator[Sides]:
    steps = 4 if setting.tiny else STEPS_PER_EPOCH[model]
    with ExitStack() as stack:
        sides = {}
        for name, side in compared.items():
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            arguments = (side.keras, model, steps, min(side.per_call, steps), side.shards)
            variables = {names.CHECKPOINT_DIR: str(folder)}
            sides[name] = stack.enter_context(
                measuring("fit_script.py", *arguments, workers=WORKERS, folder=folder, variables=variables)
            )
        yield sides


FIT_MLP = Case(
    "fit-mlp",
    "fit on two workers, a 10-layer MLP",
    partial(_prepare, "mlp", AGAINST_TF_KERAS),
    [Target(RATE, "at least", 1.8, DEFAULT), Target(RATE, "at least", 1.0, TUNED)],
)
FIT_CNN = Case(
    "fit-cnn",
    "fit on two workers, a CNN",
    partial(_prepare, "cnn", AGAINST_TF_KERAS),
    [Target(RATE, "at least", 0.97, peer) for peer in (DEFAULT, TUNED)],
)
SHARDS_MLP, SHARDS_CNN = (
    Case(
        f"shards-{model}",
        f"fit on two workers with one shard each, the {model.upper()}",
        partial(_prepare, model, BY_SHARDS),
        [Target(RATE, "at least", 0.9, UNSHARDED)],
    )
    for model in ("mlp", "cnn")
)
EMBEDDINGS = [
    Case(
        f"embedding-{optimizer.lower()}",
        f"fit on two workers, an embedding of a million rows with {optimizer}",
        partial(_prepare, f"embedding-{optimizer.lower()}", WITH_A_TABLE),
        [Target(RATE, "at least", 1.0, DEFAULT, side) for side in (OURS, SHARDED)],
    )
    for optimizer in ("Adagrad", "Adam")
]
