"""The whole promise on real processes, with NumPy for a framework."""

import json
import re
import signal
from functools import partial

import pytest

from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.workers import run_workers

train = partial(run_workers, "numpy_only.py", forked=False)


def stored(folder):
    return {file.name: file.read_bytes() for file in saved_checkpoints(folder)[-1].iterdir()}


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    ended = train(folder, 2)
    assert ended.result == ended.of("worker-1")
    return ended.result, stored(folder)


def test_it_learns_without_a_framework(calm):
    result, files = calm
    assert (result["frameworks"], len(result["losses"])) == ([], 15)
    assert result["losses"][-1] < result["losses"][0] / 2
    assert json.loads(files["run.json"])["inexact"] is None


def test_stops_and_a_kill_in_both_stages_change_no_byte(calm, tmp_path):
    def interrupt(*cue, **options):
        return train(tmp_path, 2, cue=cue, **options).code, saved_checkpoints(tmp_path)[-1].name

    # A worker tells the others in the step after its signal. For the leader, worker 1 saves.
    assert interrupt(0, signal.SIGTERM, 3) == (EXIT_STOPPED, "4")
    assert interrupt(1, signal.SIGKILL, 11, every_steps=5) == (128 + signal.SIGKILL, "10")
    assert (train(tmp_path, 2).result, stored(tmp_path)) == calm


def test_an_evaluator_scores_each_checkpoint_and_ends_with_the_trainers_state(calm, tmp_path):
    ended = train(tmp_path, 2, every_steps=5, evaluator=True)
    assert ended.of("evaluator-0") == calm[0]
    assert [f"Scored step {step} " in ended.output for step in (5, 6, 10, 15)] == [True] * 4


def test_a_long_history_is_shared_bit_by_bit_and_not_all_at_the_stop(tmp_path):
    train = partial(run_workers, "long_history.py", workers=2, forked=False)
    calm = train(tmp_path / "calm").result
    stopped = train(tmp_path / "run", cue=(0, signal.SIGTERM, 17))
    assert "Stopped at step 18; worker 1 saved it" in stopped.output
    assert max(map(int, re.findall("COMPARED ([0-9]+)", stopped.output))) == 1200
    assert (train(tmp_path / "run").result, calm["entries"]) == (calm, 6000)
    assert stored(tmp_path / "run") == stored(tmp_path / "calm")
