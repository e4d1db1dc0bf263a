"""An elastic job's pods through losses and joins, with the test as their operator."""

# ruff: noqa: F811

import json
import os
import signal
import time
from dataclasses import replace
from pathlib import Path

import pytest

from keepstep._core.cluster.stop_votes import ANSWER_SECONDS
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import HISTORY, write_text
from keepstep.protocol.records import NEEDS_LIBRARY
from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import require_manifest
from tests.integration.pod.job import ELASTIC, Job, new_job  # noqa: F401
from tests.integration.pod.pod import variables_for
from tests.isolation import isolated  # noqa: F401


def epochs_in(table):
    return [int(row.partition(",")[0]) for row in table.read_text().splitlines()[1:]]


@pytest.mark.slow
@pytest.mark.parametrize("data", ["dataset", "arrays", "function", "generator"])
def test_survivors_keep_their_process_and_all_end_with_the_bits_of_a_calm_run(new_job, data):
    job = new_job(2, data=data)
    survivor = job.process_of(1)
    job.start(1)
    job.join(0, 1, 0)
    assert job.process_of(1) == survivor
    # Only the leader's agent brings the checkpoint.
    assert [job.pods[each].current.restored.exists() for each in (1, 0)] == [True, False]
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "data", "places"),
    [
        ("hooks", "arrays", ("validation", "on_epoch_end", "on_train_batch_end")),
        ("hooks", "uneven", ("an epoch's first step",)),
        ("steps", "dataset", ("loss_of", "the loop")),
        ("steps", "function", ("loss_of",)),
        ("generators", "arrays", ("a validation that cannot be repeated",)),
        ("test hooks", "dataset", ("on_test_batch_end",)),
        ("test hooks", "uneven", ("on_test_batch_end", "on_test_batch_end")),
        ("steps, evaluating", "dataset", ("before evaluate", "validation", "a reducer")),
        ("fit, evaluating", "arrays", ("validation",)),
    ],
)
def test_a_survivor_keeps_its_process_and_its_steps_wherever_a_peer_dies(new_job, by, data, places):
    job = new_job(len(places) + 1, by=by, data=data)
    survivor = job.process_of(job.members[-1])
    for leader, place in enumerate(places):
        job.kill_in(place, leader)
        job.start(*job.members)
    assert job.process_of(job.members[0]) == survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.usefixtures("new_job")
@pytest.mark.parametrize("data", ["dataset", "uneven", "generator"])
def test_a_survivor_takes_the_first_step_alone_if_a_peer_dies_before_it(new_pod, tmp_path, data):
    job = Job(new_pod, tmp_path, by="hooks", data=data)
    (job.add(0, joins=False).path / "die").write_text("an epoch's first step")
    job.add(1, joins=False)
    job.assign(0, 1)
    survivor = job.process_of(1)
    job.kill_in("an epoch's first step", 0)
    job.start(1)
    assert (job.process_of(1), job.report(1).resumed_step) == (survivor, 1)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_survivors_that_a_loss_has_left_a_step_apart_go_on_from_the_later_step(new_job):
    job = new_job(3, by="hooks", before="logs")
    before = job.process_of(1), job.process_of(2)
    job.kill_in("the middle of a sum", 0)
    assert job.report(2).step == job.report(1).step + 1
    job.start(1, 2)
    assert (job.process_of(1), job.process_of(2)) == before
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_no_step_is_lost_with_a_worker_that_has_saved_at_a_stop_and_not_yet_stored(new_job):
    job = new_job(2, script="any_framework.py", framework="torch")
    survivor = job.process_of(1)
    os.kill(agent := job.pods[0].agent.pid, signal.SIGSTOP)
    for index in job.members:
        job.pods[index].assign("Stop", successor=2, **ELASTIC)
    job.until(0, lambda report: report.outcome)
    for process in (job.pods[0].launcher.pid, job.process_of(0), agent):
        os.kill(process, signal.SIGKILL)
    job.members.remove(0)
    job.start(1)
    assert job.process_of(1) == survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_survivor_saves_on_notice_only_once_the_stop_could_have_come(new_job, on_volume):
    job = new_job(2, script="any_framework.py", framework="torch")
    job.pods[1].assign("Start", members={"worker": [0, 1]}, successor=2, **ELASTIC)
    noticed = time.time()
    job.pods[0].launcher.terminate()
    stored = CheckpointId.parse(job.until(1, lambda report: report.checkpoint))
    assert require_manifest(open_store(on_volume), stored.folder).time > noticed + ANSWER_SECONDS
    assert job.report(1).outcome is None
    job.start(1)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_newcomer_gets_a_checkpoint_that_the_store_does_not_have_yet(new_job, on_volume):
    job = new_job(1, script="any_framework.py", framework="torch")
    survivor = job.process_of(0)
    job.add(1, joins=True)
    job.until(1, lambda report: report.ready)
    os.kill(agent := job.pods[0].agent.pid, signal.SIGSTOP)
    job.pods[0].assign("Stop", successor=2, **ELASTIC)
    job.until(0, lambda report: report.outcome)
    checkpoint = CheckpointId(1, job.report(0).offered_step)
    (obstacle := Path(on_volume.mount, "ns/run", checkpoint.folder)).parent.mkdir(exist_ok=True)
    obstacle.touch()
    os.kill(agent, signal.SIGCONT)
    job.start(0, 1)
    assert (job.process_of(0), job.report(1).resumed_step) == (survivor, checkpoint.step)
    assert job.report(0).checkpoint != str(checkpoint)
    obstacle.unlink()
    job.until(0, lambda report: report.checkpoint)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.parametrize("absent", [0, 2])
def test_survivors_and_newcomers_outlive_an_attempt_to_which_a_member_never_comes(new_job, absent):
    job = new_job(3)
    job.add(3, joins=True)
    job.until(3, lambda report: report.ready)
    others = [each for each in range(4) if each != absent]
    before = list(map(job.process_of, others))
    os.kill(job.pods[absent].launcher.pid, signal.SIGSTOP)
    job.kill(absent)
    job.assign(0, 1, 2, 3)
    job.members.remove(absent)
    for each in others:
        job.until(each, lambda report: report.activity == "Starting")
    job.start(*others)
    os.kill(job.pods[absent].launcher.pid, signal.SIGKILL)
    assert list(map(job.process_of, others)) == before
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.parametrize("data", ["arrays", "dataset", "generator"])
def test_a_survivor_whose_step_has_begun_restores_the_checkpoint_before_it_to_meet_a_newcomer(new_job, data):
    job = new_job(2, by="hooks", data=data, every_steps=5)
    survivor = job.process_of(1)
    job.add(2, joins=True)
    job.until(2, lambda report: report.ready)
    job.kill_in("an epoch's first step", 0)
    job.start(1, 2)
    assert job.process_of(1) == survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_survivor_does_the_end_of_an_epoch_again_in_which_the_leader_may_have_logged(new_job, tmp_path):
    job = new_job(2, before="logs", data="dataset")
    survivor = job.process_of(1)
    job.kill_in("on_epoch_end", 0)
    job.start(1)
    assert job.process_of(1) == survivor
    results, calm = job.finish()
    assert results == calm
    assert epochs_in(tmp_path / "log.csv") == list(range(len(results[0]["history"]["loss"])))


@pytest.mark.slow
def test_a_worker_that_leads_for_the_second_time_writes_no_row_twice(new_job, tmp_path):
    job = new_job(2, before="logs")
    for leader in (0, 1):
        job.until(leader, lambda report: report.step > (report.resumed_step or 0) + 10)
        job.start(1 - leader, leader)
    results, calm = job.finish()
    assert results == calm
    assert epochs_in(tmp_path / "log.csv") == list(range(len(results[0]["history"]["loss"])))


@pytest.mark.slow
def test_hooks_that_ask_for_the_leader_as_an_epoch_begins_cost_a_newcomer_nothing_later(new_job):
    job = new_job(1, before="announces", by="hooks")
    job.join(1, 0, 1)
    newcomer = job.process_of(1)
    job.kill_in("validation", 0)
    job.start(1)
    assert job.process_of(1) == newcomer
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_survivor_starts_again_if_a_restore_cannot_undo_its_callbacks(new_job):
    job = new_job(2, before="draws")
    survivor = job.process_of(1)
    job.kill_in("on_epoch_end", 0)
    job.assign(1)
    job.until(1, lambda report: report.outcome == "Stopped" and report.starts_again)
    job.start(1)
    assert job.process_of(1) != survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_worker_that_may_lack_the_leaders_logs_takes_them_from_the_checkpoint_before_it_leads(new_job):
    job = new_job(2, before="logs", by="hooks")  # with batch hooks, the history is not shared meanwhile
    job.until(0, lambda report: "of the leader" in report.metrics)
    for index in job.members:  # the leader saves, and is lost only then
        job.pods[index].assign("Stop", successor=2, **ELASTIC)
    job.until(0, lambda report: report.outcome)
    job.start(1)
    job.start(1)
    history = (job.pods[1].current.restored / HISTORY).read_text().splitlines()
    logged = [each for each in (json.loads(line)["metrics"] for line in history) if "of the leader" in each]
    assert logged[0] == {"of the leader": 0}


@pytest.mark.slow
def test_a_newcomer_with_other_data_is_noticed(new_job):
    job = new_job(1, before="other data")
    job.join(1, 0, 1)
    assert "the workers hold different data" in job.report(0).inexact


@pytest.mark.slow
def test_a_newcomer_that_has_warmed_up_with_other_shards_starts_again_alone(new_job):
    job = new_job(1)
    survivor = job.process_of(0)
    job.add(1, joins=True, default_shards=8)
    job.until(1, lambda report: report.ready)
    job.start(0, 1)
    assert job.process_of(0) == survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_the_leader_is_killed_and_the_others_exchange_slices_in_another_order(new_job):
    job = new_job(1, width=20_000)
    job.join(2, 0, 2)
    job.join(1, 0, 2, 1)
    job.kill(0)
    job.start(2, 1)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_newcomer_stays_warm_while_the_others_restart_without_it_and_may_then_lead(new_job):
    job = new_job(1)
    newcomer = job.add(1, joins=True)
    job.until(1, lambda report: report.ready)
    process = job.process_of(1)
    job.start(0)
    newcomer.assign("Prepare", successor=3, joins=True, **ELASTIC)
    job.until(1, lambda report: report.ready and report.successor == 3)
    job.start(1)
    assert job.process_of(1) == process
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_frozen_worker_is_a_hang(new_job):
    job = new_job(2, by="hooks", told={**ELASTIC, "progress_deadline_seconds": 10})
    frozen = job.process_of(1)
    # In a step, since the preparation of an evaluation has a far longer limit.
    write_text(job.pods[1].path / "die", "an epoch's first step, by freezing")
    job.until(0, lambda report: report.hang)
    os.kill(frozen, signal.SIGKILL)


@pytest.mark.slow
@pytest.mark.parametrize(("before", "warms_up"), [("", True), ("evaluate", False)])
def test_a_newcomer_joins_a_job_with_a_warm_start(new_job, new_pod, on_volume, tmp_path, before, warms_up):
    new_job(1).finish()
    start = {"KEEPSTEP_WARM_START_STATE": "Weights", "KEEPSTEP_WARM_START_CHECKPOINT": "Latest"}
    store, env = replace(on_volume, url=f"{on_volume.url}-2"), start | variables_for(on_volume, "SOURCE_")
    (folder := tmp_path / "tuned").mkdir()

    def warm_pod(**options):
        (pod := new_pod(store, env=env, **options)).env.update(start)
        return pod

    job = Job(warm_pod, folder, before=before)
    job.add(0, joins=False)
    job.start(0)
    job.add(1, joins=True)
    job.until(1, lambda report: report.ready)
    assert (job.pods[1].path / "has begun").exists() == warms_up
    newcomer = job.process_of(1)
    job.start(0, 1)
    assert job.process_of(1) == newcomer
    (first, second), (without_warm_start, _) = job.finish()
    assert first == second
    assert first["history"]["loss"][0] != without_warm_start["history"]["loss"][0]


@pytest.mark.slow
def test_a_newcomer_catches_up_with_a_later_stage(new_job):
    job = new_job(1, before="stage")
    job.until(0, lambda report: report.step > 3)
    job.join(1, 0, 1)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_script_that_has_built_on_not_leading_starts_again_when_it_is_to_lead(new_job):
    job = new_job(3, before="is_leader")
    before = [job.process_of(each) for each in (1, 2)]
    job.start(1, 2)
    assert [job.process_of(each) == was for each, was in zip((1, 2), before, strict=True)] == [False, True]
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_newcomer_that_crashes_is_never_ready_and_says_why(new_job):
    job = new_job(1, before="crash")
    pod = job.add(1, joins=True)
    pod.assign("Prepare", successor=2, joins=True, default_shards=4)
    code, report = pod.ended()
    assert (code, report.outcome, "too little on this machine" in report.log_tail) == (1, "Failed", True)
    assert job.report(0).outcome is None


@pytest.mark.parametrize("script", ["pass", "open(folder.mirrored / 'state.json', 'w').write('{}')"])
def test_a_script_without_the_library_cannot_succeed(new_pod, script):
    pod = new_pod(action="Prepare")
    pod.assign("Start", default_shards=2)
    report = pod.launch_code(script).ended()[1]
    assert (report.outcome, NEEDS_LIBRARY in report.log_tail) == ("Failed", True)


@pytest.mark.slow
def test_a_survivor_traces_nothing_again(new_job):
    def traces_after_an_epoch():
        step = job.report(1).step
        job.until(1, lambda report: report.step > step + 6)
        return len((job.pods[1].path / "traces").read_text())

    job = new_job(2)
    before = traces_after_an_epoch()
    job.kill(0)
    job.start(1)
    alone = traces_after_an_epoch()
    job.join(2, 1, 2)
    assert traces_after_an_epoch() == alone == before > 0
