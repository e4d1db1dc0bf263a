"""What the commands show, from the statuses that the planners really write."""

import csv
import io
import json
import math

import pytest
from rich.console import Console

from keepstep.protocol.records import Activity, Report
from keepstep_client import JobStatus, SweepStatus
from keepstep_client.diagnose.fixes import likely_fixes
from keepstep_client.following import Moment
from keepstep_client.text import duration
from keepstep_client.views import chart, description, leaderboard, lists, watching
from tests.unit.operator import builders
from tests.unit.operator.elastic_world import ElasticWorld
from tests.unit.operator.planning.restart.test_kills import full, kill
from tests.unit.operator.sweep_world import SweepWorld


def status_of(world):
    return JobStatus({"kind": "TrainingJob", **world.job.to_api()})


def train(world, resumed, step, seconds):
    began = world.now.timestamp()
    world.wait(seconds)
    world.reports[f"demo-worker-0-{world.status.attempt}"] = Report(
        activity=Activity.TRAINING,
        resumed_step=resumed,
        step=step,
        total_steps=1000,
        metrics={"loss": "0.25"},
        first_step_time=began,
        last_step_time=world.now.timestamp(),
    )
    world.wait(11)


@pytest.fixture
def preempted():
    world = builders.World(builders.job(1, restartStrategy="Recreate")).start()
    train(world, 0, 400, 40)
    world.delete("demo-worker-0-1", "EvictionByEvictionAPI")
    world.start()
    train(world, 390, 600, 20)
    return status_of(world)


def failed(**ending):
    world = builders.World(builders.job(1, backoffLimit=0)).start()
    world.exit("demo-worker-0-1", **ending)
    world.step()
    world.wait(100)
    return status_of(world)


def test_describe_has_the_timeline_and_the_goodput(preempted):
    text = description.describe(preempted, [])
    first, second = (line.split() for line in text.partition("Attempts:\n")[2].splitlines()[1:3])
    assert {"0-400", "10", "Evicted:"} <= set(first)
    assert "390-600" in second
    assert "went to training" in text
    assert "Likely fix" not in text


def test_a_list_has_one_word_in_each_column(preempted):
    header, row = map(str.split, lists.of_jobs([preempted], namespaces=True, headless=False).splitlines())
    shown = dict(zip(header, row, strict=True))
    assert [shown[each] for each in ("NAMESPACE", "STEP", "LOSS", "RESTARTS")] == [
        "ns",
        "600/1000",
        "0.25",
        "1",
    ]


@pytest.mark.parametrize("width", [40, 100])
def test_watch_draws_progress_eta_the_curve_and_the_restart(preempted, width):
    losses = [(step, 1 / step) for step in range(10, 601, 10)] + [(55, math.nan)]
    console = Console(file=io.StringIO(), width=width)
    console.print(watching.picture(Moment(preempted, 600, 1000, preempted.metrics, 5, losses), width))
    text = " ".join(console.file.getvalue().split())
    for words in ("step 600/1000", "1m20s", "loss 0.25", "━", "█", "│", "after step 400, 10 steps lost"):
        assert words in text


def test_piped_watch_tells_each_piece_of_news_once(preempted):
    news, moment = watching.News(), Moment(preempted, 600, 1000, {}, None, [])
    assert [line.split()[0] for line in news.of(moment)] == ["Attempt", "step", "Running:"]
    assert list(news.of(moment)) == []


def test_piped_watch_tells_a_restart_again_when_its_cause_is_corrected():
    victim, news = kill(world := full()), watching.News()

    def told():
        return [x for x in news.of(Moment(status_of(world.train(1)), None, None, {}, None, [])) if "-0 " in x]

    assert "was killed" in told()[0]
    world.exit(victim, 137, reason="OOMKilled")
    assert "ran out of memory" in told()[0]


WHY_SHORT = "2 of 3 workers train. worker-0: Insufficient nvidia.com/gpu."


@pytest.fixture
def shrunk():
    """It has had its three workers for 40 s, and then lost one."""
    world = ElasticWorld(3, 1).train_on(0, 1, 2).train(40)
    world.evict(0)
    world.follow_restart().unschedulable(world.pod(0))
    return world.train(1).train(20)


def test_an_elastic_job_shows_its_size_now_and_over_time_and_why_it_is_no_larger(shrunk):
    job = status_of(shrunk)
    assert lists.of_jobs([job], namespaces=False, headless=True).split()[2] == "2/3"
    console, described = Console(file=io.StringIO(), width=100), description.describe(job, [])
    console.print(watching.picture(Moment(job, 600, 1000, {}, None, []), 100))
    for text in (console.file.getvalue(), described):
        assert (text.count(WHY_SHORT), text.count("3 for 40s → 2 for ")) == (1, 1)
    header, *rows = described.partition("Attempts:\n")[2].splitlines()[:3]
    assert [row[header.index("WORKERS")] for row in rows] == ["3", "2"]
    for words in ("1 to 3 worker", "of machine time, had 67% and trained on 67%", "grows by itself"):
        assert words in described


def test_piped_watch_tells_each_size_once(shrunk):
    news = watching.News()

    def told():
        return [x for x in news.of(Moment(status_of(shrunk), None, None, {}, None, [])) if " of 3 " in x]

    assert (told(), told()) == ([WHY_SHORT], [])
    shrunk.arrive(0)
    shrunk.follow_restart().train(1)
    assert told() == ["3 of 3 workers train."]


def test_a_sweeps_trials_are_as_elastic_as_its_template():
    world = SweepWorld()
    world.sweep.spec.template.spec.roles.worker.min_replicas = 1
    world.step()
    assert {JobStatus(each.to_api()).min_workers for each in world.settle().jobs.values()} == {1}


def test_a_note_shows_in_watch_when_it_appears_and_in_describe():
    world, news = builders.World(builders.job(1)).start(), watching.News()

    def told(text):
        world.reports["demo-worker-0-1"] = Report(resumed_step=0, notes={"Objective/auc": text})
        world.step()
        return [line for line in news.of(Moment(status_of(world), None, None, {}, None, [])) if "auc" in line]

    assert (told("No [auc]."), told("No [auc].")) == (["Note: No [auc]."], [])
    job, console = status_of(world), Console(file=io.StringIO())
    console.print(watching.picture(Moment(job, None, None, {}, None, []), 80))
    assert "Note: No [auc]." in console.file.getvalue()
    assert "No [auc]." in description.describe(job, []).partition("Notes:")[2]
    assert told("") == ["No longer holds: No [auc]."]


@pytest.mark.parametrize(
    ("refusal", "message", "fix"),
    [
        ("CannotResume", "Cannot resume: the loss changed.", "no longer fits"),
        ("GpuNotVisible", "None.", "doctor"),
    ],
)
def test_a_scripts_refusal_gets_its_own_fix(refusal, message, fix):
    job = failed(code=1, outcome="Failed", script_refusal=refusal, script_refusal_message=message)
    assert fix in likely_fixes(job)[0]


@pytest.mark.parametrize(
    ("ending", "fix"),
    [
        ({"code": 137, "reason": "OOMKilled"}, "Raise the trainer's memory limit"),
        ({"code": 1, "message": "ModuleNotFoundError: No module named 'pandas'"}, "The image lacks pandas."),
        ({"code": 1, "message": "ResourceExhaustedError: OOM {0}"}, "Lower the batch size"),
        ({"code": 1, "message": "KeyError: 3"}, "`keepstep logs demo`"),
    ],
)
def test_a_failure_gets_its_likely_fix(ending, fix):
    assert fix in description.describe(failed(**ending), []).partition("Likely fix:")[2]


def test_an_input_that_has_changed_is_not_blamed_on_the_store():
    world = builders.World().start()
    world.reports["demo-worker-0-1"] = Report(refusal="InputUnavailable", storage_error="It has changed.")
    world.step()
    (fix,) = likely_fixes(status_of(world))
    assert "put back what has changed" in fix


def test_a_job_without_room_and_one_that_nobody_took_get_theirs():
    world = builders.World()
    assert "No operator has taken" in likely_fixes(status_of(world))[0]
    world.step()
    world.unschedulable(*world.pods)
    world.wait(11)
    assert "No node has room" in likely_fixes(status_of(world))[0]


@pytest.mark.parametrize(
    ("inexact", "wait", "is_advised"), [("", 60, True), ("", 3, False), (None, 60, False)]
)
def test_a_long_pause_of_a_script_with_the_library_leads_to_an_elastic_job(inexact, wait, is_advised):
    world = builders.World(builders.job(2, restartStrategy="Recreate")).start()
    began = world.now.timestamp()
    for attempt, now in ((1, began), (2, began + wait)):
        for index in (0, 1):
            world.reports[f"demo-worker-{index}-{attempt}"] = Report(
                activity=Activity.TRAINING,
                step=attempt,
                inexact=inexact,
                first_step_time=now,
                last_step_time=now,
            )
        world.step()
        if attempt == 1:
            world.delete("demo-worker-1-1", "EvictionByEvictionAPI")
            world.step()
            world.delete("demo-worker-0-1")
            world.start()
    assert ("--min-workers" in description.describe(status_of(world), [])) == is_advised


def test_a_notice_that_is_too_short_is_shown_with_its_cure():
    world = builders.World().start()
    world.reports["demo-worker-0-1"] = Report(resumed_step=0, commit_seconds=44)
    world.step()
    text = description.describe(status_of(world), [])
    assert "NoticeTooShort" in text
    assert "terminationGracePeriodSeconds" in text.partition("Likely fix:")[2]


def test_what_a_script_prints_cannot_steer_the_terminal():
    job = failed(code=1, message="oops")
    job.raw["status"]["attempts"][0]["logTail"] = "\x1b]0;title\x07 [bold]"
    text = description.describe(job, [])
    assert "[bold]" in text
    assert not {"\x1b", "\x07"} & set(text)


@pytest.mark.parametrize(("seconds", "text"), [(0, "0s"), (59.6, "1m"), (3605, "1h"), (90061, "1d1h")])
def test_a_duration_has_its_two_largest_units(seconds, text):
    assert duration(seconds) == text


def test_a_sparkline_ends_where_its_trial_did():
    assert chart.sparkline([(10, 3), (20, 2), (30, 1)], 6, 60, 1, 3) == "█▅▁"


TEXTS = ["=1+1", 'a,"b"\nc', "-0.5", "@x"]


@pytest.fixture
def sweep():
    world = SweepWorld(
        {"state": {"values": TEXTS}}, objective={"metric": "acc", "goal": "Maximize"}, parallelism=4
    )
    world.settle()
    for number, value in enumerate((0.5, 0.9, math.nan, 0.7), 1):
        world.log(f"search-{number}", value)
        world.jobs[f"search-{number}"].status.progress.curves = {"acc": f"5=0.1 10={value}"}
    return SweepStatus({"kind": "TrainingSweep", **world.settle().sweep.to_api()})


def test_the_leaderboard_has_the_best_first_and_failures_last(sweep):
    rows = leaderboard.as_text(sweep).splitlines()[3:7]
    assert [row.split()[0] for row in rows] == ["search-2", "search-4", "search-1", "search-3"]
    assert rows[0].endswith("█")


def test_in_csv_a_text_stays_a_text_and_a_number_a_number(sweep):
    rows = list(csv.DictReader(io.StringIO(leaderboard.as_csv(sweep), newline="")))
    assert [each["parameters.state"] for each in rows] == ['a,"b"\nc', "'@x", "'=1+1", "-0.5"]
    assert (rows[0]["state"], rows[0]["value"], rows[0]["curve"]) == ("Succeeded", "0.9", "5=0.1 10=0.9")


def test_the_leaderboard_says_what_casts_doubt_on_the_winner():
    sweep = SweepStatus({"kind": "TrainingSweep", **SweepWorld().finish().sweep.to_api()})
    assert "Note: Trials that differ in rate" in leaderboard.as_text(sweep)
    assert leaderboard.as_data(sweep)["notes"][0]["subject"] == "rate"


def test_json_has_no_nan(sweep):
    data = json.loads(json.dumps(leaderboard.as_data(sweep), allow_nan=False))
    assert (data["best"], data["trials"][-1]["curve"][-1]) == ("search-2", {"step": 10, "value": None})
