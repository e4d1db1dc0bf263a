"""An elastic job's pods change at chosen places in a script of two stages."""

# ruff: noqa: F811

import json
import os
import signal

import pytest

from keepstep.protocol.folder import HISTORY
from tests.integration.pod.job import new_job  # noqa: F401
from tests.integration.pod.places import go_on, job_that_waits, reach, starts_of, stop_in
from tests.isolation import isolated  # noqa: F401

pytestmark = pytest.mark.slow

BEFORE, BETWEEN, AFTER = (f"the code {where} the stages" for where in ("before", "between", "after"))
PLACES = [
    "batch 1 of epoch 1 of stage 1",
    "the validation of epoch 3 of stage 1",
    BETWEEN,
    "the last batch of epoch 0 of stage 2",
    "the validation of epoch 2 of stage 2",
    AFTER,
]


@pytest.fixture
def waiting_job(new_job, new_pod, tmp_path):
    def make(workers, *places, **given):
        return job_that_waits(new_pod, tmp_path, "fine_tunes.py", workers, places, **given)

    return make


def lose_the_leaders_uploads(job, validation, *, after_a_stop_in):
    """From that validation on. A stop just before it stores its step without it."""
    if after_a_stop_in:
        reach(job, after_a_stop_in)
        stop_in(job, after_a_stop_in, 0, 1)
        job.until(0, lambda report: report.checkpoint)
    reach(job, validation)
    os.kill(job.pods[0].agent.pid, signal.SIGKILL)
    go_on(job, validation)


def ends_as_a_calm_run(job):
    job.until(job.members[0], lambda report: report.step)
    results, calm = job.finish()
    assert results == calm
    for history in (results[0]["head"], results[0]["history"]):
        assert history["seen_once"] == history["val_seen_once"] == [35] * 4
    assert results[0]["head"]["learning_rate"] == pytest.approx([0.1, 0.1, 0.01, 0.001])


@pytest.mark.parametrize("first", ["grows", "shrinks"])
def test_a_resize_at_any_place_moves_nothing(waiting_job, first):
    job = waiting_job(1 + (first == "shrinks"), *PLACES)
    for place in PLACES:
        reach(job, place)
        if len(job.members) == 2:
            stop_in(job, place, job.members[1])
        else:
            job.add(newcomer := len(job.pods), joins=True)
            job.until(newcomer, lambda report: report.ready)
            stop_in(job, place, *job.members, newcomer)
    ends_as_a_calm_run(job)
    assert {starts_of(job, each) for each in job.pods} == {1}


def test_the_leader_dies_between_two_stages_and_the_next_one_after_the_last(waiting_job):
    job = waiting_job(3, BETWEEN, AFTER)
    for place, step in ((BETWEEN, 12), (AFTER, 24)):
        reach(job, place)
        job.until(job.members[0], lambda report, end=f"{step:012}": (report.checkpoint or "").endswith(end))
        job.kill(job.members[0])
        stop_in(job, place, *job.members)
    ends_as_a_calm_run(job)
    assert job.report(2).resumed_step == 24
    assert starts_of(job, 2) == 1


@pytest.mark.parametrize(
    "places",
    [
        ("the preparation of stage 1", "batch 0 of epoch 0 of stage 1"),
        ("the validation of no epoch", "the preparation of stage 2", "batch 0 of epoch 0 of stage 2"),
        (BEFORE, BETWEEN, "the last batch of epoch 3 of stage 2"),
    ],
    ids=["first stage", "second stage", "own code and last step"],
)
def test_a_survivor_that_finds_its_leader_gone_outside_the_steps_keeps_its_process(waiting_job, places):
    job = waiting_job(len(places) + 1, *places)
    for place in places:
        reach(job, place)
        job.until(
            job.members[0], lambda report: report.step != 12 or report.checkpoint or report.resumed_step
        )
        job.kill(job.members[0])
        go_on(job, place)
        for each in job.members:
            job.until(each, lambda report: report.outcome == "PeerLost")
        job.assign(*job.members)
    ends_as_a_calm_run(job)
    assert starts_of(job, job.members[0]) == 1


@pytest.mark.parametrize("last_stop", [None, "the last batch of epoch 3 of stage 1"])
def test_a_survivor_saves_the_end_of_a_stage_that_the_leader_has_not_stored(waiting_job, last_stop):
    validation = "the validation of epoch 3 of stage 1"
    job = waiting_job(2, *filter(None, (last_stop, validation, BETWEEN)))
    lose_the_leaders_uploads(job, validation, after_a_stop_in=last_stop)
    reach(job, BETWEEN)
    job.kill(0)
    job.assign(1)
    job.until(1, lambda report: (report.activity, report.resumed_step) == ("Idle", 12))
    stored = (job.pods[1].current.restored / HISTORY).read_text().splitlines()
    assert [json.loads(each).get("epoch") for each in stored] == [None, 0, 1, 2, 3]
    job.add(2, joins=False)
    stop_in(job, BETWEEN, 1, 2)
    ends_as_a_calm_run(job)
    assert starts_of(job, 1) == 1


@pytest.mark.parametrize("lost_in", ["batch 0", "batch 1"])
def test_the_best_is_not_lost_with_a_leader_whose_attempt_began_before_its_validation(waiting_job, lost_in):
    stop, validation = (f"the {each} of epoch 1 of stage 1" for each in ("last batch", "validation"))
    job = waiting_job(2, stop, validation, loss := f"{lost_in} of epoch 2 of stage 1", objective="luck")
    lose_the_leaders_uploads(job, validation, after_a_stop_in=stop)
    reach(job, loss)
    job.kill(0)
    go_on(job, loss)
    job.assign(1)
    report = job.pods[1].ended()[1]
    assert (report.outcome, report.best_checkpoint[-3:], report.best_value) == ("Finished", "006", "1.0")


def test_survivors_regroup_twice_while_their_script_is_busy_and_then_evaluate_together(waiting_job, tmp_path):
    job = waiting_job(3, BETWEEN, evaluation := "the validation of no epoch")
    reach(job, BETWEEN)
    for members in ((1, 0, 2), (2, 1)):
        job.assign(*members)
        for each in members:
            job.until(each, lambda report: (report.activity, report.resumed_step) == ("Idle", 12))
    assert len(list(tmp_path.glob("store/**/checkpoints/*/manifest.json"))) == 1
    go_on(job, BETWEEN)
    reach(job, evaluation)
    assert [(job.pods[each].path / "evaluating workers").read_text() for each in (2, 1)] == ["2", "2"]
    go_on(job, evaluation)
    ends_as_a_calm_run(job)
    assert (starts_of(job, 1), starts_of(job, 2)) == (1, 1)


def test_after_a_full_stop_only_the_leader_downloads_the_checkpoint(waiting_job):
    job = waiting_job(1, PLACES[0], AFTER)
    reach(job, PLACES[0])
    for index in (1, 2, 3):
        job.add(index, joins=False)
    stop_in(job, PLACES[0], 3, 1, 2)
    reach(job, AFTER)
    assert [job.pods[each].current.restored.exists() for each in job.members] == [True, False, False]
    go_on(job, AFTER)
    ends_as_a_calm_run(job)


def test_a_newcomer_with_another_processor_trains_and_the_run_stays_inexact_without_it(waiting_job, tmp_path):
    job = waiting_job(1, PLACES[0], PLACES[3])
    reach(job, PLACES[0])
    (tmp_path / "proc of 1").mkdir()
    (tmp_path / "proc of 1/cpuinfo").write_text("model name\t: Other Chip\n")
    job.add(1, joins=True)
    job.until(1, lambda report: report.ready)
    stop_in(job, PLACES[0], 0, 1)
    reach(job, PLACES[3])
    (reason,) = {job.report(each).inexact for each in job.members}
    assert reason.startswith("The workers differ in their processor: worker 0 has ")
    assert reason.endswith("and worker 1 has Other Chip.")
    stop_in(job, PLACES[3], 0)
    report = job.pods[0].ended()[1]
    assert (report.outcome, report.inexact) == ("Finished", reason)
