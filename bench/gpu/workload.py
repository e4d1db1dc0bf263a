"""What the two frameworks' scripts share: their arguments, their data and their clock."""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import keepstep

BATCH_SIZES = {"resnet50": 256, "gpt2": 16}
VOCABULARY, CONTEXT, CLASSES = 50257, 1024, 1000
WARM_UP, SAVE_EVERY = 5, 25


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", choices=BATCH_SIZES)
    parser.add_argument("--plain", action="store_true", help="without Keepstep")
    parser.add_argument("--deterministic", action="store_true")
    parser.add_argument("--shards", type=int)
    parser.add_argument("--saves", action="store_true")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--steps", type=int, default=SAVE_EVERY)
    parser.add_argument("--wait", action="store_true", help="for a line of input, once all is imported")
    given = parser.parse_args()
    given.batch_size = given.batch_size or BATCH_SIZES[given.model]
    if os.environ.get("KEEPSTEP_TEST_NCCL"):  # so that NCCL takes workers on one GPU for several hosts
        os.environ["NCCL_HOSTID"] = str(os.getpid())
    if given.wait:
        sys.stdin.readline()
    return given


def init(framework: Any, given: argparse.Namespace) -> keepstep.Run:
    options = {"checkpoints": given.saves, "checkpoint_every_steps": SAVE_EVERY}
    return keepstep.init(
        framework=framework, shards=given.shards, deterministic=given.deterministic, **options
    )


def data(given: argparse.Namespace) -> tuple[Any, Any]:
    rng, rows = np.random.default_rng(0), 2 * given.batch_size
    if given.model == "resnet50":
        return rng.integers(256, size=(rows, 224, 224, 3), dtype=np.uint8), rng.integers(CLASSES, size=rows)
    tokens = rng.integers(VOCABULARY, size=(rows, CONTEXT + 1))
    return tokens[:, :-1].copy(), tokens[:, 1:].copy()


def plain_batches(given: argparse.Namespace) -> Iterator[tuple[int, Any]]:
    x, y = data(given)
    for step in range(given.steps):
        rows = np.random.permutation(len(x))[: given.batch_size]
        yield step, (x[rows], y[rows])


def train(
    steps: Iterator[tuple[int, Any]], one_step: Callable[[Any], float], given: argparse.Namespace
) -> None:
    """`one_step` returns the loss, and so waits for the GPU as a script that logs it does."""
    times = []
    for _, batch in steps:
        times.append(time.perf_counter())
        one_step(batch)
    gaps = np.diff([*times, time.perf_counter()])
    if given.wait:
        usual = statistics.median(gaps[WARM_UP : SAVE_EVERY - 1])
        figures = {"step, ms": 1000 * usual}
        if given.saves:
            first, later, *_, last = gaps[SAVE_EVERY - 1 :: SAVE_EVERY] - usual
            figures |= {"first save, s": first, "later save, s": later, "last save, s": last}
        print(json.dumps(figures))
