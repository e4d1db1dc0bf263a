"""The best checkpoint, what is stored beside the checkpoints, and the condition Exact."""

import pytest

from keepstep.protocol.records import Report
from keepstep_operator.planning.reports import parse_report
from tests.unit.operator.builders import World, job

W0, W1, E1 = "demo-worker-0-1", "demo-worker-1-1", "demo-evaluator-0-1"
RUN = "s3://bucket/prefix/ns/demo-12345678"


def best(step, value, metric="auc"):
    return Report(
        resumed_step=0,
        best_checkpoint=f"000001-{step:012d}",
        best_metric=metric,
        best_value=value,
        best_goal="Maximize",
    )


def test_the_best_of_trainers_and_evaluator_outlives_a_restart():
    world = World(job(others={"evaluator": {}})).start()
    world.run(E1)
    world.reports = {W0: best(10, "0.7"), E1: best(20, "0.9")}
    world.wait(10)
    world.remove(W0)
    world.start().reports = {"demo-worker-0-2": best(30, "0.8")}
    world.wait(10)
    found = world.status.best_checkpoint
    assert (found.step, found.value, found.url) == (20, "0.9", f"{RUN}/checkpoints/000001-000000000020")
    world.reports = {"demo-worker-0-2": best(40, "0.1", metric="recall")}
    world.wait(10)
    assert world.status.best_checkpoint.step == 40


def test_the_newest_model_is_linked():
    world = World().start()
    for number in (2, 1):
        world.reports[W0] = Report(resumed_step=0, outputs={"model": f"models/000001-{number:012d}"})
        world.step()
    assert world.status.model.url == f"{RUN}/models/000001-000000000002"


def test_exact_follows_the_leader_and_warns_once():
    world = World().start()
    world.reports = {W0: Report(resumed_step=0), W1: Report(resumed_step=0, inexact="")}
    world.step()
    assert "Exact" not in [each.type for each in world.status.conditions]
    world.reports[W0] = Report(resumed_step=0, inexact="")
    world.step()
    assert world.condition("Exact").status == "True"
    for step in (1, 2):
        world.reports[W0] = Report(resumed_step=0, step=step, inexact="The workers changed.")
        world.wait(10)
    assert (world.condition("Exact").status, world.condition("Exact").message) == (
        "False",
        "The workers changed.",
    )
    assert [event.reason for event in world.events if event.warning] == ["Inexact"]


@pytest.mark.parametrize("value", ["nan", "inf", "high", "1" * 99])
def test_a_best_value_must_be_a_finite_number(value):
    assert parse_report(best(1, value).to_json()).best_checkpoint is None


def test_reported_texts_are_bounded_and_paths_stay_within_the_run():
    outputs = {"model": "models/../../other", "log": "logs/a/b.log"}
    report = parse_report(Report(inexact="x" * 5000, outputs=outputs).to_json())
    assert (len(report.inexact), report.outputs) == (600, {"log": "logs/a/b.log"})
