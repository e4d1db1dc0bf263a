"""`Exact` is derived from all workers, and never turns True again."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.exactness import Exactness
from keepstep._core.machine import Machine, processor
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Options


def worker(threads=2, on="node", **platform):
    return Machine({"TensorFlow": "2", **processor(), **platform}, threads, on)


def on_gpu(on="node", libraries="nccl 2.27", model="H100"):
    return Machine({"GPU": model, "NVIDIA libraries": libraries}, 2, on)


def doubt_after(*attempts, sums=None, setup=(), shards=None):
    """Each attempt is its workers' accounts of their machines, which one process cannot have for real."""
    run_record, digests = RunRecord(0, setup=dict(setup)), iter(sums or ["same"] * len(attempts))
    for workers in attempts:
        collective = SimpleNamespace(
            size=len(workers),
            replicas=len(workers),
            devices=1,
            shards=shards,
            is_asynchronous=False,
            uses_nccl="GPU" in workers[0].platform,
            digest_of_a_sum=lambda: next(digests),
            exchange=lambda _, workers=workers: [json.dumps(each).encode() for each in workers],
        )
        progress = ProgressReporter(None)
        notes = Notes(progress, prints=False)
        Exactness(run_record, Options(deterministic=True), workers[0], collective, progress, notes)
    return run_record.inexact


def test_the_same_kind_of_machines_leave_no_doubt():
    assert doubt_after([worker(), worker(4)], [worker(on="other"), worker(4)]) is None
    assert doubt_after([on_gpu(each) for each in "aab"], [on_gpu(each) for each in "xxa"]) is None


@pytest.mark.parametrize("name", ["processor", "vector instructions", "TensorFlow"])
def test_mixed_machines_are_a_doubt_from_the_start(name):
    assert f"The workers differ in their {name}" in doubt_after([worker(), worker(**{name: "other"})])


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        ([worker(2), worker(4)], [worker(4), worker(2)], "threads of each worker from [2, 4] to [4, 2]"),
        ([on_gpu()] * 2, [on_gpu(libraries="nccl 2.28")] * 2, "NVIDIA libraries from nccl 2.27 to nccl 2.28"),
        ([*map(on_gpu, "aab")], [*map(on_gpu, "abb")], "machine of each worker from [0, 0, 1] to [0, 1, 1]"),
    ],
)
def test_a_change_stays_a_doubt_when_it_is_undone(before, now, words):
    assert words in doubt_after(before, now, before)


def test_with_shards_the_number_of_workers_and_their_nodes_leave_no_doubt():
    assert doubt_after([on_gpu()], [*map(on_gpu, "aab")], [*map(on_gpu, "xy")], shards=4) is None


@pytest.mark.parametrize(
    ("member", "newcomer", "beside", "in_its_place"),
    [
        (on_gpu(), on_gpu(model="A100"), "worker 0 has H100, and worker 1 has A100", "from H100 to A100"),
        (worker(), worker(processor="Other"), "worker 1 has Other", "to Other with 2 threads"),
        (worker(), worker(4), "differ in their hardware", "with 4 threads."),
    ],
)
def test_with_shards_a_newcomer_on_other_hardware_is_a_doubt_for_good(member, newcomer, beside, in_its_place):
    assert beside in doubt_after([member], [member, newcomer], [member], shards=4)
    assert in_its_place in doubt_after([member], [newcomer], [member], shards=4)


@pytest.mark.parametrize(
    ("workers", "doubt"), [(2, None), (3, "At step 0 the run changed its order of sums from 1 to 2.")]
)
def test_a_run_of_a_release_that_packed_its_sums_otherwise(workers, doubt):
    assert doubt_after([worker()] * workers, setup={"number of workers": str(workers)}) == doubt


def test_the_order_of_nccls_sums_is_measured():
    assert "order of NCCL's sums from a to b" in doubt_after([on_gpu()] * 3, [on_gpu()] * 3, sums="ab")


def test_a_doubt_outlasts_its_stage_and_its_process(restart):
    def reported(doubt):
        session = restart()
        for _ in range(2):
            for _ in session.loop.steps(1, {"v": np.zeros(1)}):
                session.exactness.doubt(doubt)
                doubt = ""
        return session.progress.current.inexact

    assert [reported("Why."), reported("")] == ["Why.", "Why."]
