"""A large table's gradient is summed and applied by its rows, which changes no bit."""

import signal
from functools import partial

import pytest

from tests.workers import run_workers

pytestmark = pytest.mark.slow


def train(folder, workers, kinds, shards=0, **options):
    return run_workers("tables.py", folder, workers, kinds=kinds, shards=shards, **options)


@pytest.mark.parametrize(
    ("workers", "devices", "shards", "kinds"),
    [
        # From three replicas on, the order of the additions matters.
        (3, 1, 0, "several"),
        (1, 3, 0, "own_step"),
        (1, 1, 3, "own_clipping xla clipped loss_scaling loop"),
    ],
)
def test_rows_give_the_bits_of_dense_gradients(tmp_path, workers, devices, shards, kinds):
    both = " ".join(f"{each} dense_{each}" for each in kinds.split())
    ended = train(tmp_path, workers, both, shards, devices=devices)
    result = ended.result
    assert all(f"] {each} was summed in rows" in ended.output for each in kinds.split())
    assert f"] {kinds.split()[0]} reads the whole table" not in ended.output
    assert f"] dense_{kinds.split()[0]} reads the whole table" in ended.output
    assert {x: result[x] for x in kinds.split()} == {x: result[f"dense_{x}"] for x in kinds.split()}


def test_with_shards_they_give_the_same_on_any_number_of_workers(tmp_path):
    train_both = partial(train, kinds="adagrad loop", shards=5)
    stopped = train_both(tmp_path / "run", 3, cue=(1, signal.SIGTERM, 9))
    assert "Stopped at step 10" in stopped.output, stopped.output
    assert train_both(tmp_path / "run", 1).result == train_both(tmp_path / "calm", 1, devices=2).result
