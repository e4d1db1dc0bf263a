"""The operator's process against a real API server. With no kubelet, the tests write the pods' status."""

import json

import pytest

from tests.integration.operator.agents import Agent
from tests.integration.operator.sites import Operator, trainer
from tests.kubectl import condition, training_job
from tests.proxy import serving
from tests.waiting import eventually


@pytest.fixture(scope="module")
def operator(kubectl):
    operator = Operator(kubectl.env)
    operator.start()
    yield operator
    operator.process.terminate()
    try:
        assert operator.process.wait(timeout=20) == 0
    finally:
        operator.kill()


@pytest.fixture
def agent():
    with serving(Agent()) as agent:
        yield agent


def run_pods(kubectl, job, attempt, agent):
    names = [f"{job}-worker-{index}-{attempt}" for index in range(2)]
    eventually(lambda: set(names) <= set(kubectl.pods(job)))
    for name in names:
        kubectl.set_status("pod", name, phase="Running", podIP=agent.ip, containerStatuses=[trainer()])
    kubectl.until(job, lambda status: "startTime" in status["attempts"][-1])


def test_a_pod_lost_while_the_operator_is_down_is_one_free_restart(kubectl, operator, agent):
    kubectl.apply(training_job("lost", backoffLimit=0))
    run_pods(kubectl, "lost", 1, agent)
    assert kubectl.get("service", "lost")["spec"]["clusterIP"] == "None"
    operator.kill()
    kubectl("delete", "pod", "lost-worker-1-1")
    operator.start()

    status = kubectl.until("lost", lambda status: status["attempt"] == 2)
    assert (status["preemptions"], status["failures"], status["attempts"][0]["cause"]) == (1, 0, "Deleted")
    eventually(lambda: len(kubectl.pods("lost")) == 3)
    assert (
        "Stop"
        in kubectl.pods("lost")["lost-worker-0-1"]["metadata"]["annotations"]["keepstep.dev/assignment"]
    )
    assert [event["reason"] for event in kubectl.events("lost")].count("Restarting") == 1
    series = 'keepstep_restarts_total{cause="Deleted",training_job="lost",training_namespace="default"} 1.0'
    assert series in operator.metrics()
    assert kubectl("get", "tj", "lost").split()[:8] == [
        "NAME",
        "PHASE",
        "WORKERS",
        "STEP",
        "LOSS",
        "CHECKPOINT",
        "RESTARTS",
        "AGE",
    ]

    assert "finalizers" not in kubectl.get("tj", "lost")["metadata"]
    kubectl("delete", "tj", "lost")
    eventually(lambda: 'training_job="lost"' not in operator.metrics())


@pytest.mark.slow
def test_a_new_operator_leaves_a_running_job_alone(kubectl, operator, agent):
    kubectl.apply(training_job("steady"))
    run_pods(kubectl, "steady", 1, agent)
    kubectl.until("steady", lambda status: condition(status, "Progressing").get("status") == "True")
    before = kubectl.get("tj", "steady"), kubectl.pods("steady")
    operator.kill()
    operator.start()
    # Once a later job has its pods, the new operator has been through the earlier one.
    kubectl.apply(training_job("later"))
    eventually(lambda: len(kubectl.pods("later")) == 2)
    assert (kubectl.get("tj", "steady"), kubectl.pods("steady")) == before


def test_a_typo_in_the_template_is_named_and_correcting_it_recovers(kubectl, operator, agent):
    kubectl.apply(training_job("typo", {"workingDirr": "/w"}))
    kubectl.until("typo", lambda status: "workingDirr" in condition(status, "Running")["message"])
    kubectl.apply(training_job("typo", {"workingDir": "/w"}))
    run_pods(kubectl, "typo", 2, agent)
    assert kubectl.status("typo")["failures"] == 0


def test_someone_elses_service_is_named_and_left_alone(kubectl, operator):
    kubectl("create", "service", "clusterip", "taken", "--tcp=80")
    kubectl.apply(training_job("taken"))
    kubectl.until(
        "taken", lambda status: "Service taken already exists" in condition(status, "Running")["message"]
    )
    assert kubectl.pods("taken") == {}
    kubectl("delete", "service", "taken")
    eventually(lambda: len(kubectl.pods("taken")) == 2)


def test_what_the_operator_adds_passes_restricted_pod_security(kubectl, operator):
    kubectl("create", "namespace", "strict")
    kubectl("label", "namespace", "strict", "pod-security.kubernetes.io/enforce=restricted")
    context = {
        "runAsNonRoot": True,
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    for job in (training_job("lax"), training_job("tight", {"securityContext": context})):
        kubectl("apply", "-n", "strict", "-f", "-", stdin=job)
    eventually(lambda: "violates PodSecurity" in kubectl("get", "-n", "strict", "tj", "lax", "-o", "json"))
    eventually(lambda: len(kubectl.get("-n", "strict", "pods")["items"]) == 2)


@pytest.mark.slow
def test_a_warm_start_waits_for_its_job_and_then_no_longer_needs_it(kubectl, operator, agent):
    storage = {"url": "s3://bucket", "webIdentity": {"roleArn": "arn"}, "caConfigMapName": "ca"}
    for job in (training_job("tune", warmStart={"job": "base"}), training_job("base")):
        # This API server lacks the admission plug-in that fills it in.
        job["spec"]["roles"]["worker"]["template"]["spec"]["serviceAccountName"] = "default"
        job["spec"]["checkpoints"] = {"storage": storage, "run": job["metadata"]["name"]}
        kubectl.apply(job)
    run_pods(kubectl, "base", 1, agent)
    kubectl.until("tune", lambda status: condition(status, "Running")["reason"] == "AwaitingSource")
    assert kubectl.pods("tune") == {}
    ended = {"terminated": {"exitCode": 0, "message": '{"outcome": "Finished"}'}}
    for name, pod in kubectl.pods("base").items():
        status = {"containerStatuses": [{**pod["status"]["containerStatuses"][0], "state": ended}]}
        kubectl(
            "patch", "pod", name, "--subresource=status", "--type=merge", "-p", json.dumps({"status": status})
        )
    kubectl.until("tune", lambda status: "warmStartSource" in status)
    kubectl("delete", "tj", "base")
    run_pods(kubectl, "tune", 1, agent)
    (agent,) = kubectl.pods("tune")["tune-worker-0-1"]["spec"]["initContainers"]
    assert {"name": "SOURCE_KEEPSTEP_RUN_URL", "value": "s3://bucket/default/base"} in agent["env"]
