"""What the library promises in a job, on each back end alike: with real agents and launchers."""

# ruff: noqa: F811

import json
from dataclasses import replace

import pytest

from keepstep.protocol.folder import HISTORY
from keepstep.protocol.names import PROCESSES
from tests import fork_server
from tests.integration.frameworks.marks import quick_in_torch
from tests.integration.pod.conftest import new_pod, on_volume  # noqa: F401
from tests.integration.pod.job import Job, new_job  # noqa: F401
from tests.integration.pod.places import go_on, job_that_waits, reach
from tests.integration.pod.pod import variables_for
from tests.workers import SCRIPTS, run_workers

SCRIPT = "any_framework.py"


@quick_in_torch
def test_a_survivor_keeps_its_process_through_a_kill_and_a_join(new_job, framework):
    # Wide enough for the workers to swap slices, through NCCL if they can.
    job = new_job(2, script=SCRIPT, framework=framework, width=20_000)
    survivor = job.process_of(1)
    job.kill_in("loss_of", 0)
    job.start(1)
    job.join(2, 1, 2)
    assert job.process_of(1) == survivor
    assert ((job.pods[2].path / "warmed").exists(), job.pods[2].current.released.exists()) == (True, True)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_no_step_is_done_again_for_a_leader_that_has_logged_more_in_earlier_steps(new_job, framework):
    job = new_job(2, script=SCRIPT, framework=framework, asks="true")
    survivor = job.process_of(1)
    job.until(0, lambda report: "of the leader" in report.metrics)
    job.kill_in("a step without logs", 0)
    job.start(1)
    assert job.process_of(1) == survivor
    lines = map(json.loads, (job.pods[1].current.restored / HISTORY).read_text().splitlines())
    logged = [each["step"] for each in lines if "of the leader" in each["metrics"]]
    assert logged == list(range(5, job.report(1).resumed_step, 5))
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_survivor_that_is_a_step_behind_restores_into_its_living_loop(new_job, framework):
    job = new_job(3, script=SCRIPT, framework=framework)
    before = job.process_of(1), job.process_of(2)
    job.kill_in("the middle of a vote", 0)
    assert job.report(2).step == job.report(1).step + 1
    job.start(1, 2)
    assert (job.process_of(1), job.process_of(2)) == before
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.parametrize("variables", [None, {PROCESSES: "2"}])
def test_a_survivor_waits_for_a_member_in_vain_and_then_restores_without_writing(new_job, variables):
    job = new_job(1, script=SCRIPT, variables=variables, framework="torch")
    job.add(1, joins=False).launcher.kill()
    job.assign(0, 1)
    job.members.remove(1)
    job.until(0, lambda report: report.activity == "Starting")
    # The checkpoint that it has saved shares these, and a process for another GPU may be reading that.
    shared = {each: each.stat().st_mtime_ns for each in job.pods[0].path.glob(".library*/stages/*")}
    job.start(0)
    assert shared
    assert shared == {each: each.stat().st_mtime_ns for each in shared}
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.usefixtures("new_job")
def test_a_survivor_keeps_its_process_when_a_peer_dies_in_the_last_step_of_a_stage(new_pod, tmp_path):
    given = {"framework": "torch", "epochs": 2, "stages": 2}
    job = Job(new_pod, tmp_path, SCRIPT, **given)
    (job.add(0, joins=False).path / "die").write_text("step 9")
    job.add(1, joins=False)
    job.assign(0, 1)
    job.kill_in("step 9", 0)
    survivor = job.process_of(1)
    job.assign(1)
    assert job.process_of(1) == survivor
    report = job.pods[1].ended()[1]
    assert (report.outcome, report.resumed_step) == ("Finished", 10)
    result = json.loads((job.pods[1].path / "result").read_text())
    assert result == run_workers(SCRIPT, tmp_path / "calm", 1, **given).result


@quick_in_torch
@pytest.mark.usefixtures("new_job")
def test_a_survivor_outlives_losses_in_the_scripts_own_code_and_stores_the_model(
    new_pod, tmp_path, framework
):
    places = ["the code before stage 0", "the code before stage 1", "the code after the export"]
    job = job_that_waits(new_pod, tmp_path, SCRIPT, 2, places, epochs=1, framework=framework, stages=2)
    survivor = job.process_of(1)
    for place, members in zip(places, [(1, 0), (0, 1), (1,)], strict=True):
        reach(job, place)
        job.assign(*members)
        job.until(1, lambda report: report.shards)
        assert job.process_of(1) == survivor
        go_on(job, place)
    report = job.pods[1].ended()[1]
    assert (report.outcome, report.inexact, "model" in report.outputs) == ("Finished", "", True)
    result = json.loads((job.pods[1].path / "result").read_text())
    assert result == run_workers(SCRIPT, tmp_path / "calm", 1, framework=framework, stages=2, epochs=1).result


@pytest.mark.slow
@pytest.mark.usefixtures("new_job")
def test_an_error_of_a_script_that_is_parked_fails_the_next_attempt(new_pod, tmp_path):
    place = "the code after the export"
    job = job_that_waits(new_pod, tmp_path, SCRIPT, 1, [place], epochs=1, framework="torch", raises="true")
    reach(job, place)
    job.stop(0)
    job.until(0, lambda report: report.outcome)
    go_on(job, place)
    job.assign(0)
    job.until(0, lambda report: report.outcome)
    assert (job.report(0).outcome, "a mistake in the last" in job.report(0).log_tail) == ("Failed", True)


@pytest.mark.slow
@pytest.mark.usefixtures("new_job")
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_process_for_each_gpu_outlives_a_stop_between_two_stages(new_pod, tmp_path, framework):
    place, given = "the code before stage 1", {"framework": framework, "stages": 2}
    job = job_that_waits(new_pod, tmp_path, SCRIPT, 2, [place], epochs=1, variables={PROCESSES: "2"}, **given)
    reach(job, place)
    job.assign(1)
    job.until(1, lambda report: report.activity == "Idle")
    go_on(job, place)
    report = job.pods[1].ended()[1]
    assert (report.outcome, job.pods[1].current.released.exists()) == ("Finished", True)
    result = json.loads((job.pods[1].path / "result").read_text())
    assert result == run_workers(SCRIPT, tmp_path / "calm", 1, epochs=1, **given).result


@pytest.mark.slow
def test_a_newcomer_that_leaves_its_loop_while_it_warms_up_starts_again(new_job):
    job = new_job(1, script=SCRIPT, framework="torch", leaves="true")
    job.join(1, 0, 1)
    assert ((job.pods[1].path / "warmed").exists(), (job.pods[1].path / "result").exists()) == (True, False)
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_a_job_shrinks_on_notice_and_loses_a_peer_after_the_sum(new_job, framework):
    job = new_job(3, script=SCRIPT, framework=framework)
    survivor = job.process_of(2)
    job.start(2, 1)
    job.kill_in("the loop", 1)
    job.start(2)
    assert job.process_of(2) == survivor
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_the_next_attempts_script_waits_in_init_while_this_one_trains(new_job, framework):
    told = {"may_stay": True, "may_hand_over": True}
    shards = "2" if framework == "tensorflow" else ""  # which its `value_and_grad` needs
    job = new_job(2, script=SCRIPT, told=told, framework=framework, shards=shards)
    for pod in job.pods.values():
        pod.assign("Start", members={"worker": job.members}, successor=2, **told)
    for index in job.members:
        job.until(index, lambda report: report.ready)
    job.start(0, 1)
    assert all(each.current.released.exists() for each in job.pods.values())
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_workers_with_a_process_for_each_gpu_shrink_and_grow(new_job, framework):
    job = new_job(2, script=SCRIPT, variables={PROCESSES: "2"}, framework=framework)
    job.kill_in("loss_of", 0)
    job.start(1)
    job.join(2, 1, 2)
    assert job.pods[1].current.released.exists()
    results, calm = job.finish()
    assert results == calm


@pytest.mark.slow
def test_distributed_data_parallel_tells_a_lost_peer_from_a_failure(new_job):
    job = new_job(2, script=SCRIPT, told={"may_stay": True}, framework="torch", shards="", ddp="true")
    job.kill_in("loss_of", 1)
    assert job.report(0).outcome == "PeerLost"


@quick_in_torch
@pytest.mark.parametrize("state", ["Weights", pytest.param("All", marks=pytest.mark.slow)])
def test_a_warm_start_begins_with_another_runs_weights(new_pod, on_volume, framework, state):
    def train(location, **variables):
        pod = new_pod(location, 1, env=variables)
        given = {"FRAMEWORK": framework, "EPOCHS": "1"}
        pod.env |= {f"KEEPSTEP_PARAM_{name}": value for name, value in given.items()} | variables
        code, report = pod.launch(*fork_server.command(SCRIPTS / SCRIPT, 0, framework)).ended()
        assert code == 0, report.log_tail
        lines = dict(line.partition(" ")[::2] for line in pod.folder.log.read_text().splitlines())
        return json.loads(lines["FIRST"]), json.loads(lines["RESULT"])

    _, source = train(on_volume)
    start = {"KEEPSTEP_WARM_START_STATE": state, "KEEPSTEP_WARM_START_CHECKPOINT": "Latest"}
    first, result = train(
        replace(on_volume, url=f"{on_volume.url}-2"), **start, **variables_for(on_volume, "SOURCE_")
    )
    assert first == {"step": 0, "weights": source["weights"]}
    assert len(result["history"]["loss"]) == {"Weights": 1, "All": 2}[state]
