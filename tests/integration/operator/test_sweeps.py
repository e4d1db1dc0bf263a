"""Sweeps under the real operator, with its own rights. The tests end the trials' pods."""

import json

import pytest

from keepstep.protocol.records import Outcome, Report
from tests.command import Keepstep
from tests.integration.operator.sites import trainer
from tests.kubectl import condition, training_job
from tests.sweeps import states, training_sweep
from tests.waiting import eventually


@pytest.fixture
def site(new_site):
    return new_site("storage.url=s3://bucket", "storage.secretName=s3")


def until(site, holds):
    def status():
        return site.get("tsw", "search").get("status", {})

    return eventually(lambda: holds(now := status()) and now, every=0.2, explain=status)


def finish(site, job, value):
    checkpoint = "000001-000000000010"
    report = Report(
        outcome=Outcome.FINISHED,
        resumed_step=0,
        step=10,
        checkpoint=checkpoint,
        best_checkpoint=checkpoint,
        best_metric="val_loss",
        best_value=value,
    )
    site.run_pods(job, replicas=1)
    ended = trainer({"terminated": {"exitCode": 0, "message": report.to_json()}})
    site.set_status("pod", f"{job}-worker-0-1", phase="Succeeded", containerStatuses=[ended])


def test_a_sweep_outlasts_its_operator_and_its_trials(site):
    operator, keepstep = site.operator(), Keepstep(site.env)
    site.apply(training_sweep("search", parallelism=2), training_job("next", warmStart={"sweep": "search"}))
    until(site, lambda status: states(status) == ["Running"] * 2)
    finish(site, "search-2", "0.25")
    until(site, lambda status: states(status) == ["Running", "Succeeded", "Running"])
    uid = site.get("tj", "search-3")["metadata"]["uid"]

    operator.process.terminate()
    operator.process.wait()
    site("delete", "tj", "search-1", "search-2")
    operator = site.operator()
    until(site, lambda status: states(status) == ["Deleted", "Succeeded", "Running"])
    assert condition(site.status("next"), "Running")["reason"] == "AwaitingSource"
    finish(site, "search-3", "0.5")

    assert keepstep("wait", "sweep/search") == "trainingsweep.keepstep.dev/search Succeeded\n"
    assert [each["metadata"]["uid"] for each in site.get("tj", "-l", "keepstep.dev/sweep")["items"]] == [uid]
    eventually(lambda: operator.metric("keepstep_sweep_phase", training_sweep="search", phase="Succeeded"))
    best = site.get("tsw", "search")["status"]["best"]
    row = site("get", "tsw", "-o", "wide", "--no-headers")
    for shown in (
        "Succeeded",
        "search-2",
        "0.25",
        json.dumps({"rate": "2"}, separators=",:"),
        best["checkpoint"]["url"],
    ):
        assert shown in row
    assert keepstep("sweep", "list", "--no-headers").split()[:5] == [
        "search",
        "Succeeded",
        "3/3",
        "search-2",
        "0.25",
    ]
    assert (
        keepstep("sweep", "show", "search", "-o", "csv")
        .splitlines()[1]
        .startswith("search-2,Succeeded,0.25,10,2,")
    )
    source = site.until("next", lambda status: "warmStartSource" in status)["warmStartSource"]
    assert f"{source['url']}/checkpoints/{source['checkpoint']}" == best["checkpoint"]["url"]


@pytest.mark.slow
def test_suspend_and_resume_reach_the_trials(site):
    site.operator()
    keepstep = Keepstep(site.env)
    site.apply(training_sweep("search", parallelism=2))
    until(site, lambda status: states(status) == ["Running"] * 2)
    keepstep("suspend", "sweep/search")
    keepstep("wait", "sweep/search", "--for=suspended", "--timeout=1m")
    assert site.get("pods")["items"] == []
    keepstep("resume", "sweep/search")
    eventually(lambda: len(site.get("pods")["items"]) == 2)


def test_a_job_that_has_a_trials_name_is_left_alone(site):
    site.operator()
    site.apply(training_job("search-1", suspend=True), training_sweep("search", parallelism=2))
    status = until(
        site, lambda status: status and condition(status, "Running")["reason"] == "CreationRefused"
    )
    assert "search-1 already exists" in condition(status, "Running")["message"]
    assert site.get("tj", "search-1")["spec"]["suspend"]
    until(site, lambda status: states(status) == ["Pending", "Running"])
    site("delete", "tj", "search-1")
    until(site, lambda status: states(status) == ["Running"] * 2)
