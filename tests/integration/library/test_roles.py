"""Another number of workers, an evaluator, and parameter servers, as real processes."""

import json
import signal

import pytest

import keepstep
from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.workers import run_workers


def latest(folder):
    return int(saved_checkpoints(folder)[-1].name)


def test_a_run_resumes_on_other_workers_with_no_example_skipped_or_repeated(tmp_path):
    assert run_workers("counting.py", tmp_path, 3, cue=(0, signal.SIGTERM, 6)).code == EXIT_STOPPED
    assert latest(tmp_path) == 7
    ended = run_workers("counting.py", tmp_path, 2)
    assert ended.result["visits"] == [3] * 23
    assert "At step 7 the run changed its number of workers from 3 to 2" in ended.output
    assert "has not been logged" not in ended.output
    assert keepstep.load(tmp_path / "model").get_weights()[0].ravel() == pytest.approx([3] * 23)


def test_an_evaluator_scores_every_checkpoint_however_late_it_comes(tmp_path):
    # Only the trainers run at first.
    absent = run_workers(
        "counting.py", tmp_path, 1, every_steps=2, variables={"KEEPSTEP_HAS_EVALUATOR": "true"}
    )
    steps = sorted({*range(2, 21, 2), 5, 15})
    assert [int(each.name) for each in saved_checkpoints(tmp_path)] == steps

    for _ in range(2):  # the second evaluator finds nothing to score, and must still end
        ended = run_workers("counting.py", tmp_path, 1, evaluator=True)
        assert ended.of("evaluator-0") == {**absent.result, "leads": False}
    scores = {int(each.stem): json.loads(each.read_text())["metrics"] for each in tmp_path.glob("scores/*")}
    visits = {step: 23 * (step // 5) + 5 * (step % 5) for step in steps}
    assert {step: {name: float(x) for name, x in each.items()} for step, each in scores.items()} == {
        step: pytest.approx({"val_loss": 2300 - visits[step]} if step <= 15 else {"counter": step - 15})
        for step in steps
    }


@pytest.mark.slow
def test_an_evaluator_keeps_up_with_a_run(tmp_path):
    ended = run_workers("counting.py", tmp_path, 2, every_steps=4, evaluator=True)
    assert ended.of("evaluator-0")["visits"] == [3] * 23
    assert sorted(int(each.stem) for each in tmp_path.glob("scores/*")) == [4, 5, 8, 10, 12, 15, 16, 20]


def run_with_servers(folder, **parameters):
    return run_workers("asynchronous.py", folder, 3, every_steps=48, ps=2, **parameters)


def assert_complete(ended, folder):
    result = ended.of("chief-0")
    assert result["iterations"] == latest(folder) == 4 * 63
    assert (result["history"]["seen"], result["history"]["val_seen"]) == ([1000] * 4, [99] * 4)
    assert result["evaluated"] == {
        "loss": pytest.approx(result["direct"], rel=1e-3),
        "seen": 1000,
        "rows": 1000,
    }
    assert result["direct"] < 0.1
    assert [each.split("/device")[0] for each in result["devices"]] == [
        f"/job:ps/replica:0/task:{n}" for n in (0, 1)
    ]
    assert "Training with parameter servers is asynchronous" in ended.output
    assert sorted(each.name for each in (folder / "model").glob("[!.]*")) == ["model.keras", "saved_model"]


def test_parameter_servers_count_every_step_through_the_loss_of_one(tmp_path):
    assert "ps-1 was killed by SIGKILL" in run_with_servers(tmp_path, kill="150:ps-1:SIGKILL").output
    assert 96 <= latest(tmp_path) <= 174
    assert_complete(run_with_servers(tmp_path), tmp_path)


@pytest.mark.slow
def test_parameter_servers_count_every_step_through_the_loss_of_the_chief(tmp_path):
    assert run_with_servers(tmp_path, kill="70:chief-0:SIGTERM").code == EXIT_STOPPED
    assert latest(tmp_path) == 111, "the round after the signal"
    assert run_with_servers(tmp_path, kill="200:chief-0:SIGKILL").code == 128 + signal.SIGKILL
    assert_complete(run_with_servers(tmp_path), tmp_path)
