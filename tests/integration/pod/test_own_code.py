"""A worker changes its attempt while the script does things of its own."""

# ruff: noqa: F811

import re
import signal

import pytest

from keepstep.protocol.names import FRAMEWORK, PROCESSES, PYTORCH
from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest
from tests.integration.pod.job import ELASTIC, new_job  # noqa: F401
from tests.integration.pod.places import go_on, job_that_waits, reach, starts_of, stop_in
from tests.isolation import isolated  # noqa: F401

BEGINNING, STEP, END = "the beginning", "a step", "the end"
# A script that is killed for lack of an answer fails its test by the time that this takes.
TOLD = {**ELASTIC, "grace_seconds": 3600}
WAITS = re.compile(r'followers.py", line \d+ in wait')


@pytest.fixture
def job_with(new_job, new_pod, tmp_path):
    def make(habit, workers, *places, **given):
        return job_that_waits(
            new_pod,
            tmp_path,
            "own_code.py",
            workers,
            places,
            told=TOLD,
            framework="torch",
            habit=habit,
            **given,
        )

    return make


def test_a_new_leader_stores_an_export_that_the_old_one_has_not(job_with):
    job = job_with("exports in a step", 2)
    job.kill_in("its export", 0)
    job.assign(1)
    report = job.pods[1].ended()[1]
    assert (report.outcome, "model" in report.outputs, starts_of(job, 1)) == ("Finished", True, 1)


@pytest.mark.slow
def test_so_does_a_worker_that_has_come_to_it_alone_and_does_not_lead(job_with):
    job = job_with("exports a step ahead of a peer", 3)
    job.kill_in("a vote", 0)
    assert [job.report(each).step for each in (1, 2)] == [7, 8]
    job.assign(1, 2)
    reports = [job.pods[each].ended()[1] for each in (1, 2)]
    assert [(each.outcome, "model" in each.outputs) for each in reports] == [
        ("Finished", False),
        ("Finished", True),
    ]


@pytest.mark.slow
def test_a_survivor_stores_the_export_before_a_step_from_which_a_new_script_goes_on(job_with, on_volume):
    job = job_with("exports in a step, and knows its size", 2)
    job.kill_in("its export", 0)
    job.assign(1)
    report = job.pods[1].ended()[1]
    assert (report.outcome, report.resumed_step, starts_of(job, 1)) == ("Finished", 8, 2)
    manifest = read_manifest(open_store(on_volume), "models/000001-000000000001")
    assert [each.path for each in manifest.files] == ["model.safetensors"]


@pytest.mark.slow
def test_a_leader_that_catches_up_does_not_put_an_earlier_export_over_the_last(job_with):
    job = job_with("exports twice", 1, STEP)
    reach(job, STEP)
    job.add(1, joins=False)
    stop_in(job, STEP, 1)
    assert "model" in job.report(0).outputs
    report = job.pods[1].ended()[1]
    assert (report.outcome, "model" in report.outputs) == ("Finished", False)


@pytest.mark.slow
def test_a_child_that_is_forked_while_the_workers_meet_does_not_keep_their_port(job_with):
    job = job_with("forks", 2, BEGINNING, STEP)
    reach(job, BEGINNING)
    job.kill(1)
    (launcher := job.add(2, joins=False).launcher).send_signal(signal.SIGSTOP)
    job.assign(0, 2)
    job.until(0, lambda _: job.is_listening(0))
    go_on(job, BEGINNING)
    job.until(0, lambda _: (job.pods[0].path / "has forked").exists())
    launcher.send_signal(signal.SIGCONT)
    reach(job, STEP)
    stop_in(job, STEP, 0, 2)
    assert (job.pods[0].ended()[1].outcome, starts_of(job, 0)) == ("Finished", 1)


@pytest.mark.slow
def test_a_script_that_waits_for_its_own_process_group_starts_again(job_with):
    job = job_with("makes a group at once", 2, BEGINNING, variables={FRAMEWORK: PYTORCH})
    reach(job, BEGINNING)
    job.kill(0)
    job.assign(1)
    assert (job.pods[1].ended()[1].outcome, starts_of(job, 1)) == ("Finished", 2)


@pytest.mark.slow
def test_so_does_one_that_makes_it_after_a_loss(job_with):
    job = job_with("makes a group later", 2, BEGINNING, variables={FRAMEWORK: PYTORCH})
    reach(job, BEGINNING)
    job.kill(0)
    job.assign(1)
    job.until(1, lambda report: report.shards)
    go_on(job, BEGINNING)
    job.until(1, lambda report: report.outcome == "Stopped" and report.starts_again)
    job.assign(1)
    assert (job.pods[1].ended()[1].outcome, starts_of(job, 1)) == ("Finished", 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habit", "variables", "starts"),
    [("holds on to a loop", None, 1), ("ends its first process", {PROCESSES: "2"}, 2)],
)
def test_a_stop_after_the_last_stage_is_answered(job_with, habit, variables, starts):
    job = job_with(habit, 1, END, variables=variables)
    reach(job, END)
    if variables:  # until the first process has nothing left to do but wait for the second
        stacks = job.pods[0].current.samples
        job.until(0, lambda _: any(WAITS.search(each.read_text()) for each in stacks.glob("[0-9]*")))
    job.assign(0)
    go_on(job, END)
    assert (job.pods[0].ended()[1].outcome, starts_of(job, 0)) == ("Finished", starts)
