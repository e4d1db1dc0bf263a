"""An interrupted run ends with the bits of an uninterrupted one. Two real workers, no cluster."""

import json
import signal

import pytest

from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.workers import run_workers

pytestmark = pytest.mark.slow


def latest(folder):
    return saved_checkpoints(folder)[-1]


def stored(folder):
    return {file.name: file.read_bytes() for file in latest(folder).iterdir()}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    ended = run_workers("tiny.py", folder, 2)
    assert ended.result == ended.of("worker-1")
    return ended.result, stored(folder)


def test_the_history_has_each_epoch_and_step_once(calm):
    result, files = calm
    entries = [json.loads(line) for line in files["history.jsonl"].splitlines()]
    assert [entry["step"] for entry in entries] == [7, 14, 21, 21, *range(22, 42)]
    assert sorted(result["history"]) == ["accuracy", "loss", "val_accuracy", "val_loss"]
    assert result["history"]["loss"] == [entry["metrics"]["loss"] for entry in entries[:3]]


def test_stops_and_a_crash_all_along_the_way_change_nothing(calm, tmp_path):
    def interrupt(signals, **options):
        return run_workers("tiny.py", tmp_path, 2, signals=signals, **options).code

    # A worker learns of a signal when its step ends, and tells the others in the next one.
    assert interrupt("1:3:SIGTERM") == EXIT_STOPPED
    assert latest(tmp_path).name == "4"

    # In validation, and on the leader, so that worker 1 saves.
    assert interrupt("0:4:SIGTERM") == EXIT_STOPPED
    assert latest(tmp_path).name == "7"
    assert json.loads(stored(tmp_path)["run.json"])["stages"][0]["pending_logs"]

    # In the second stage, whose optimizer a new process has not built yet.
    assert interrupt("1:29:SIGKILL", every_steps=5) == 128 + signal.SIGKILL
    assert latest(tmp_path).name == "25"

    # Worker 1 saves again, and must store the losses that the leader logged.
    assert interrupt("0:4:SIGTERM") == EXIT_STOPPED
    assert latest(tmp_path).name == "29"

    ended = run_workers("tiny.py", tmp_path, 2)
    assert ended.result == ended.of("worker-1") == calm[0]
    assert stored(tmp_path) == calm[1]


def test_a_finished_run_continues_to_a_greater_length(calm, tmp_path):
    assert run_workers("tiny.py", tmp_path, 2, steps=8).result != calm[0]
    assert run_workers("tiny.py", tmp_path, 2).result == calm[0]
    assert stored(tmp_path) == calm[1]


@pytest.mark.parametrize("workers", [1, 3])
def test_other_worker_counts_resume_exactly(workers, tmp_path):
    expected = run_workers("tiny.py", tmp_path / "calm", workers).result
    ended = run_workers("tiny.py", tmp_path / "run", workers, signals=f"{workers - 1}:12:SIGTERM")
    assert ended.code == EXIT_STOPPED
    assert run_workers("tiny.py", tmp_path / "run", workers).result == expected
