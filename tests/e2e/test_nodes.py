"""A node that refuses, sheds or loses a job's pod costs the job none of its retries."""

import time

import pytest

from tests.e2e.disruptions import SPARE_NODE, cut_off, drained, outranked
from tests.e2e.jobs import (
    ONE,
    SPREAD,
    WAITS_ONCE,
    causes,
    pods_on,
    script_job,
    seconds,
    shell_job,
    tiny_job,
    until_training,
    with_chief,
)
from tests.kubectl import condition
from tests.waiting import eventually
from tests.workers import SCRIPTS

pytestmark = pytest.mark.usefixtures("native", "tidy")


def led_from_the_spare_node(job):
    def on(operator):
        return {
            "matchExpressions": [
                {"key": "kubernetes.io/hostname", "operator": operator, "values": [SPARE_NODE]}
            ]
        }

    prefers = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": on("In")}]}
    avoids = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on("NotIn")]}}
    return with_chief(job, {"affinity": {"nodeAffinity": prefers}}, {"affinity": {"nodeAffinity": avoids}})


def test_a_pod_that_the_kubelet_rejects_is_free(kubectl):
    pod = {"nodeName": SPARE_NODE}
    kubectl.apply(shell_job("rejected", "true", role={**ONE, "gpus": 3}, pod=pod, backoffLimit=0))
    first = kubectl.until("rejected", lambda status: status["attempt"] > 1)["attempts"][0]
    assert (first["cause"], "nvidia.com/gpu" in first["message"]) == ("Rejected", True)
    kubectl.patch("rejected", roles={"worker": {"gpus": 1}})
    assert kubectl.until_phase("rejected", "Succeeded")["failures"] == 0


@pytest.mark.slow
def test_a_pod_that_the_scheduler_preempts_is_free(kubectl):
    pod = {"terminationGracePeriodSeconds": 3}
    # Each worker holds all the GPUs of its node.
    kubectl.apply(shell_job("outranked", WAITS_ONCE, role={"gpus": 2}, pod=pod, backoffLimit=0))
    kubectl.until_phase("outranked", "Running")
    (victim,) = pods_on(kubectl, "outranked", SPARE_NODE)
    with outranked(kubectl, SPARE_NODE):
        kubectl.until("outranked", lambda status: condition(status, "Running")["reason"] == "Unschedulable")
    status = kubectl.until_phase("outranked", "Succeeded")
    assert (causes(status), status["preemptions"], status["failures"]) == (["Preempted", None], 1, 0)
    assert status["attempts"][0]["pod"] == victim


@pytest.mark.slow
def test_a_drain_is_one_preemption(kubectl):
    kubectl.apply(shell_job("drained", WAITS_ONCE, role={"replicas": 4}, pod=SPREAD, backoffLimit=0))
    kubectl.until_phase("drained", "Running")
    victims = pods_on(kubectl, "drained", SPARE_NODE)
    with drained(kubectl, SPARE_NODE):
        status = kubectl.until_phase("drained", "Succeeded")
    assert (causes(status), status["preemptions"], len(victims)) == (["Evicted", None], 1, 2)
    assert status["attempts"][0]["pod"] in victims


@pytest.mark.slow
def test_a_vanished_node_costs_under_90_s_and_its_return_nothing(kubectl):
    never_ready = {"readinessProbe": {"tcpSocket": {"port": 1}}}
    jobs = {
        "library": tiny_job("library", {"steps": 10**6, "pace": 0.5}, backoffLimit=0),
        "unready": shell_job("unready", "echo up; sleep 900", never_ready, backoffLimit=0),
        "stock": script_job("stock", (SCRIPTS / "heartbeat.py").read_text(), backoffLimit=0),
    }
    kubectl.apply(*map(led_from_the_spare_node, jobs.values()))
    until_training(kubectl, "library", 1)
    kubectl.until_logged("unready-chief-0-1", "up")
    kubectl.until("stock", lambda status: "checkpoint" in status)
    assert [pods_on(kubectl, name, SPARE_NODE) for name in jobs] == [[f"{name}-chief-0-1"] for name in jobs]

    with cut_off(kubectl, SPARE_NODE):
        cut_at = time.time()
        first_step = until_training(kubectl, "library", 2)["attempts"][1]["firstStepTime"]
        costs = {"library": seconds(first_step) - cut_at}
        for name in ("unready", "stock"):
            started = kubectl.until(
                name, lambda status: status["attempt"] > 1 and status["phase"] == "Running"
            )
            costs[name] = seconds(started["attempts"][1]["startTime"]) - cut_at
    print("Seconds from the cut to the next step, or without the library to the start:", costs)
    assert max(costs.values()) < 90

    # Until its kubelet ends it, the old chief uploads what it has saved meanwhile.
    eventually(lambda: all(len(kubectl.pods(name)) == 2 for name in jobs), seconds=180, every=1)
    for name in jobs:
        status = kubectl.status(name)
        assert (status["phase"], causes(status), status["failures"]) == ("Running", ["NodeLost", None], 0)
        assert status["attempts"][0]["pod"] == f"{name}-chief-0-1"
    kubectl.evict("stock-worker-0-2")
    kubectl.until_logged("stock-chief-0-3", "restored 2")
