"""What the browser is told, from the statuses that the planners really write."""

import json
import math
from dataclasses import replace

import pytest

from bench.page.staging import sample
from keepstep.protocol.records import Report
from keepstep_client import JobStatus
from keepstep_client.following import Moment, from_status
from keepstep_client.logs import LogLine
from keepstep_client.ui.documents import jobs
from keepstep_client.ui.sources import logs
from keepstep_client.ui.sources.progress import Progress, advanced
from keepstep_client.views.timeline import timeline_of
from tests.released import surface
from tests.unit.client.test_views import preempted, status_of  # noqa: F401
from tests.unit.operator import builders
from tests.unit.operator.elastic_world import ElasticWorld

RELEASED = surface.released("operator_restarts")


def timeline(world, report=None):
    return timeline_of(status_of(world), world.now.timestamp(), report)


def test_an_elastic_job_has_a_loss_a_join_and_a_pause_for_each():
    world = ElasticWorld(3, 1).train_on(0, 1, 2).train(40)
    world.evict(0)
    world.follow_restart().unschedulable(world.pod(0))
    world.train(1).train(20).arrive(0)
    found = timeline(world.follow_restart().train(2).train(20))
    assert [each.workers for each in found.spans] == [3, 2, 3]
    assert [(each.kind, each.label) for each in found.events] == [
        ("loss", "Evicted"),
        ("join", "1 worker joined"),
    ]
    assert [each.end - each.start for each in found.pauses] == [1, 2]
    assert [each.step for each in found.events] == [each.resumed_step for each in found.spans[1:]]


def test_steps_that_were_done_again_belong_to_the_later_attempt(preempted):  # noqa: F811
    first, second = (found := timeline_of(preempted, 0)).spans
    assert (first.last_step, first.kept_step, second.resumed_step) == (400, 390, 390)
    assert [each.label for each in found.events] == ["Evicted, 10 steps lost", "Replaced"]


def test_a_job_that_waits_is_in_a_pause_but_one_that_hands_over_is_not():
    world = ElasticWorld(2, 1).train_on(0, 1).train(40)
    world.evict(1)
    assert ("handoverUntil" in world.job.to_api()["status"], timeline(world).pauses) == (True, [])
    world.follow_restart().wait(30)
    (pause,) = timeline(world).pauses
    assert (pause.end - pause.start, pause.end) == (30, world.now.timestamp())


def test_an_agents_report_moves_only_its_own_attempt_on():
    world = ElasticWorld(2, 1).train_on(0, 1).train(40)
    (before,) = timeline(world).spans
    report = Report(attempt=1, step=99_000, first_step_time=before.start, last_step_time=before.end + 5)
    assert timeline(world, report).spans == [
        replace(before, end=before.end + 5, last_step=99_000, kept_step=99_000)
    ]
    assert timeline(world, replace(report, attempt=7)).spans == [before]


def test_a_plain_script_has_workers_but_no_steps():
    world = builders.World(builders.job(2)).start()
    world.wait(60)
    (span,) = timeline(world).spans
    assert (span.workers, span.last_step, span.end) == (2, None, world.now.timestamp())


@pytest.mark.parametrize("moment", RELEASED)
def test_the_jobs_of_0_2_0_are_shown(moment):
    job = JobStatus(RELEASED[moment]["cluster"]["job"])
    shown = json.loads(json.dumps(jobs.details(from_status(job), {}, 2e9), allow_nan=False))
    assert [each["cause"] for each in shown["attempts"]] == [each.cause for each in job.attempts]
    assert {each["workers"] for each in shown["timeline"]["spans"]} == {job.workers}


def test_a_live_curve_gets_a_point_for_each_new_value_and_loses_those_that_are_done_again():
    job, progress = status_of(builders.World(builders.job(1))), Progress()
    for step, loss, score in ((10, 3, 0.5), (20, 2, 0.5), (30, math.nan, 0.7), (35, math.nan, 0.7)):
        progress = advanced(progress, Moment(job, step, 100, {"loss": loss, "score": score}, None, []))
    shown = jobs.details(progress.moment, progress.curves, 0)
    assert shown["curves"] == [
        {"name": "loss", "steps": [20, 30], "values": [2, "NaN"]},
        {"name": "score", "steps": [30], "values": [0.7]},
    ]
    progress = advanced(progress, Moment(job, 25, 100, {"loss": 1.5, "score": 0.7}, None, []))
    assert progress.curves == {"loss": {20: 2, 25: 1.5}, "score": {}}


def test_a_failed_scripts_last_words_have_no_colour_codes():
    job = sample("failed") | {"metadata": builders.job(1).to_api()["metadata"]}
    job["status"]["attempts"][-1]["logTail"] = "old\n" * 20 + "\x1b[1mValueError\x1b[0m: <b>\n"
    assert jobs.details(from_status(JobStatus(job)), {}, 0)["lastWords"] == "old\n" * 11 + "ValueError: <b>"


def test_a_log_keeps_its_end_as_a_terminal_would_leave_it():
    texts = ["\x1b[32mgreen\x1b[0m\t<b>", " 10%\r 50%\r100%\r", "x" * 5000]
    tail = logs.Tail(LogLine("worker-0", 1, each) for each in [*["old"] * logs.MOST_LINES, *texts])
    lines = [each["text"] for each in tail.document()["lines"]]
    assert lines[-3:] == ["green   <b>", "100%", "x" * logs.LONGEST_LINE + "…"]
    assert (len(lines), tail.document()["isCut"]) == (logs.MOST_LINES, True)
