"""What the library promises, on each back end alike."""

import json
import signal
import subprocess
import sys
from functools import cache, partial

import pytest

from keepstep.protocol.folder import HISTORY, saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.integration.frameworks.marks import quick_in_torch
from tests.workers import SCRIPTS, run_workers

KILLED = 128 + signal.SIGKILL
LOAD = """
import sys, numpy as np
from frameworks.with_{} import loaded
x = np.random.default_rng(0).normal(size=(70, 5)).astype("float32")
for path, best in {}:
    print(np.square(loaded(path, best)(x) - x[:, :1] - x[:, 1:2] * x[:, 2:3]).mean())
"""


@pytest.fixture(scope="module")
def train(framework):
    return partial(run_workers, "any_framework.py", framework=framework, epochs=3, stages=2, objective="loss")


@pytest.fixture(scope="module")
def calm(train, tmp_path_factory):
    folder = tmp_path_factory.mktemp("calm")
    return cache(lambda: (train(folder, 1), folder))


def record_in(folder):
    return json.loads((saved_checkpoints(folder)[-1] / "run.json").read_text())


def history_in(folder):
    return list(map(json.loads, (saved_checkpoints(folder)[-1] / HISTORY).read_text().splitlines()))


def test_it_learns_and_imports_no_other_framework(calm, framework):
    ended, folder = calm()
    assert ended.code == 0, ended.output
    errors = [each["metrics"]["held_out"] for each in history_in(folder)]
    assert (len(errors), errors[-1] < 0.8 * errors[0], record_in(folder)["inexact"]) == (6, True, None)
    imported = next(line for line in ended.output.splitlines() if "IMPORTED" in line).split()[2:]
    # TensorFlow itself imports JAX where that is installed.
    assert set(imported) - ({"jax"} if framework == "tensorflow" else set()) == {framework}


@quick_in_torch
def test_stops_kills_and_other_sizes_in_both_stages_change_no_bit(train, calm, tmp_path):
    def interrupt(workers, *cue):
        ended = train(tmp_path, workers, cue=cue)
        return ended.code, saved_checkpoints(tmp_path)[-1].name, ended.output

    # A worker tells the others in the step after its signal.
    assert (found := interrupt(3, 0, signal.SIGTERM, 7))[:2] == (EXIT_STOPPED, "8"), found[2]
    # The survivor finishes the step that is under way, although no save is due.
    assert (found := interrupt(2, 0, signal.SIGKILL, 21))[:2] == (KILLED, "22"), found[2]
    ended = train(tmp_path, 1)
    assert (ended.result, history_in(tmp_path)) == (calm()[0].result, history_in(calm()[1]))
    assert record_in(tmp_path)["inexact"] is None


@quick_in_torch
@pytest.mark.parametrize(
    ("place", "cue", "step"),
    [("stop", (0, signal.SIGTERM, 2), "3"), ("save_if_due", None, "5"), ("stop_if_voted", None, "5")],
)
def test_no_step_is_lost_with_a_leader_that_dies_right_after_a_steps_last_sum(
    tmp_path, framework, place, cue, step
):
    ended = run_workers(
        "dies_after_a_step.py", tmp_path, 2, cue=cue, framework=framework, epochs=1, place=place
    )
    assert [each.name for each in saved_checkpoints(tmp_path)][-1:] == [step], ended.output
    # There it has voted that it has a doubt, and not said which.
    assert bool(record_in(tmp_path)["inexact"]) == (place == "stop_if_voted")


@pytest.mark.slow
def test_the_export_the_latest_and_the_best_checkpoint_load(calm, framework):
    folder = calm()[1]
    logged = [each["metrics"] for each in history_in(folder)]
    best = min(logged, key=lambda each: each["loss"])
    assert best is not logged[-1]
    paths = [(str(folder / "model"), False), (str(folder), False), (str(folder), True)]
    command = [sys.executable, "-c", LOAD.format(framework, paths)]
    errors = subprocess.run(command, cwd=SCRIPTS, check=True, stdout=subprocess.PIPE).stdout.split()
    expected = [each["held_out"] for each in (logged[-1], logged[-1], best)]
    assert list(map(float, errors)) == pytest.approx(expected, rel=1e-2)


@quick_in_torch
def test_an_evaluator_scores_each_checkpoint_and_ends_with_the_trainers_state(train, calm, tmp_path):
    ended = train(tmp_path, 1, every_steps=10, evaluator=True)
    assert ended.of("evaluator-0")["weights"] == calm()[0].result["weights"]
    logged = {each["step"]: each["metrics"]["held_out"] for each in history_in(tmp_path)}
    for step in (10, 20, 30):
        assert f"Scored step {step} - held_out: {logged[step]:.4f}" in ended.output


@quick_in_torch
def test_weights_that_are_not_finite_are_never_saved(train, tmp_path):
    ended = train(tmp_path, 1, every_steps=1, poison=3)
    assert (ended.code, "Training has diverged by step 4" in ended.output) == (1, True)
    assert saved_checkpoints(tmp_path)[-1].name == "3"


@quick_in_torch
def test_a_run_goes_on_for_longer_but_not_with_another_model(train, tmp_path):
    assert train(tmp_path / "short", 1, stages=1, epochs=1).code == 0
    refused = train(tmp_path / "short", 1, stages=1, width=9)
    assert (refused.code, "Cannot resume" in refused.output) == (1, True), refused.output
    assert train(tmp_path / "short", 1, stages=1).result == train(tmp_path / "long", 1, stages=1).result
