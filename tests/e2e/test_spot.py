"""Spot machines with no spare: an autoscaler brings the next one minutes later, or the node just goes."""

from contextlib import ExitStack

import pytest

from tests.e2e.autoscaler import CLUSTER_AUTOSCALER, KARPENTER, Autoscaler
from tests.e2e.jobs import (
    ONE,
    causes,
    hurry,
    outcome,
    seconds,
    shell_job,
    tiny_job,
    until_training,
    with_chief,
)
from tests.e2e.machines import GPUS, ON_THE_POOL, POOL, Machine
from tests.kubectl import condition
from tests.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("native", "tidy")]

LENGTH = {"epochs": 200, "steps": 20}
# Only the save at a stop can keep steps from being lost.
OPTIONS = {"checkpoints": {"everySteps": 10**6}, "backoffLimit": 0}
GKE_SPOT = {"cloud.google.com/gke-spot": "true"}
# It takes the spot machine while there is one.
PREFERS_THE_POOL = {
    "tolerations": ON_THE_POOL["tolerations"],
    "affinity": {
        "nodeAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 100, "preference": {"matchExpressions": [{"key": POOL, "operator": "Exists"}]}}
            ]
        }
    },
}


@pytest.fixture(scope="module")
def calm(kubectl):
    kubectl.apply(tiny_job("calm", LENGTH, **OPTIONS))
    kubectl.until_phase("calm", "Succeeded")
    return outcome(kubectl, "calm")


@pytest.fixture
def machine(kubectl):
    with ExitStack() as stack:
        machine = Machine(kubectl, GKE_SPOT)
        stack.callback(machine.remove)
        yield machine.boot()


def node_of(kubectl, pod):
    return kubectl.get("pod", pod)["spec"]["nodeName"]


@pytest.mark.parametrize(
    "kind",
    [KARPENTER, CLUSTER_AUTOSCALER],
    ids=lambda kind: kind.component,
)
def test_a_job_that_loses_a_node_keeps_the_other_trains_through_the_notice_and_resumes(kubectl, calm, kind):
    pod = {**ON_THE_POOL, "terminationGracePeriodSeconds": 40}
    role = {"replicas": 2, "gpus": GPUS}
    with Autoscaler(kubectl, kind, limit=2).running() as autoscaler:
        kubectl.apply(tiny_job("spot", {**LENGTH, "pace": 0.2}, role=role, pod=pod, **OPTIONS))
        until_training(kubectl, "spot", 1)
        # Longer than the notice and a job's patience together.
        autoscaler.boot_seconds = 150
        autoscaler.interrupt(node_of(kubectl, "spot-worker-0-1"))
        # With the pool at its limit, only the promise of a node keeps the job from making room for this one.
        kubectl.apply(shell_job("rival", "true", role={**ONE, "gpus": GPUS}, pod=ON_THE_POOL))
        waiting = kubectl.until(
            "spot", lambda status: condition(status, "Running")["reason"] == "Unschedulable"
        )
        assert "An autoscaler promised a node" in condition(waiting, "Running")["message"]

        status = until_training(kubectl, "spot", 2)
        assert (status["attempt"], status["keptPods"], autoscaler.removed) == (2, ["spot-worker-1-1"], [])
        hurry(kubectl, "spot")
        status = kubectl.until_phase("spot", "Succeeded")
        assert outcome(kubectl, "spot") == calm
        kubectl.until_phase("rival", "Succeeded")
        eventually(lambda: len(autoscaler.removed) == 2, seconds=120, every=1)

    assert (causes(status), status["attempts"][0]["lostSteps"]) == (["Evicted", None], 0)
    first = status["attempts"][0]
    assert seconds(first["lastStepTime"]) - seconds(first["endTime"]) > 20, (
        "it did not use its 40 s of notice"
    )


def test_two_jobs_that_block_each_other_on_a_pool_at_its_limit_both_finish(kubectl):
    def placed(job):
        return sum("nodeName" in pod["spec"] for pod in kubectl.pods(job).values())

    role = {"replicas": 2, "gpus": GPUS}
    with Autoscaler(kubectl, KARPENTER, limit=1).running() as autoscaler:
        kubectl.apply(shell_job("first", "true", role=role, pod=ON_THE_POOL, backoffLimit=0))
        eventually(lambda: placed("first") == 1, seconds=120, every=1)
        # The scheduler serves a higher priority first, so the second node goes to the second job.
        urgent = {
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": "ahead"},
        }
        kubectl.apply({**urgent, "value": 1, "preemptionPolicy": "Never"})
        pod = {**ON_THE_POOL, "priorityClassName": "ahead"}
        kubectl.apply(shell_job("second", "true", role=role, pod=pod, backoffLimit=0))
        eventually(lambda: len(kubectl.pods("second")) == 2, every=1)
        autoscaler.limit = 2
        eventually(lambda: (placed("first"), placed("second")) == (1, 1), seconds=120, every=1)
        ended = [kubectl.until_phase(name, "Succeeded") for name in ("first", "second")]
    # The one that made room may lose a node too, if the autoscaler takes that away just as it comes back.
    assert sorted(causes(status).count("Unschedulable") for status in ended) == [0, 1]
    assert {cause for status in ended for cause in causes(status)} <= {"Unschedulable", "NodeLost", None}


def two_jobs_on(kubectl, machine):
    """Of one, the leader is there. The other has no worker elsewhere that could save for it."""
    paced = {**LENGTH, "pace": 0.2}
    kubectl.apply(with_chief(tiny_job("pair", paced, **OPTIONS), chief_pod=PREFERS_THE_POOL))
    kubectl.apply(tiny_job("single", paced, role=ONE, pod=PREFERS_THE_POOL, **OPTIONS))
    for name, pod in (("pair", "pair-chief-0-1"), ("single", "single-worker-0-1")):
        until_training(kubectl, name, 1)
        assert node_of(kubectl, pod) == machine.name


def assert_free_and_saved(kubectl, name):
    status = until_training(kubectl, name, 2)
    first, second = status["attempts"]
    assert (status["preemptions"], status["failures"], first["lostSteps"]) == (1, 0, 0)
    assert second["resumedStep"] == first["lastStep"] > 0
    return status


def test_a_node_shutdown_as_on_gke_is_free_and_the_save_fits_its_15_s(kubectl, calm, machine):
    two_jobs_on(kubectl, machine)
    slow = tiny_job("slow", {**LENGTH, "pace": 8}, role=ONE, pod=ON_THE_POOL, checkpoints={"everySteps": 1})
    kubectl.apply(slow)
    warned = kubectl.until("slow", lambda status: condition(status, "NoticeTooShort"))
    assert "its spot node gives worker-0 15 s" in condition(warned, "NoticeTooShort")["message"]

    machine.shut_down()
    assert assert_free_and_saved(kubectl, "pair")["keptPods"] == ["pair-worker-0-1"]
    assert_free_and_saved(kubectl, "single")
    assert kubectl.until("slow", lambda status: status["preemptions"])["failures"] == 0
    hurry(kubectl, "pair")
    kubectl.until_phase("pair", "Succeeded")
    assert outcome(kubectl, "pair") == calm


def test_a_deleted_node_is_free_and_its_pods_save(kubectl, machine):
    two_jobs_on(kubectl, machine)
    kubectl("delete", "node", machine.name)
    for name in ("pair", "single"):
        assert "which was deleted" in assert_free_and_saved(kubectl, name)["attempts"][0]["message"]


def test_a_node_that_is_deleted_after_its_machine_is_gone_is_free(kubectl, machine):
    two_jobs_on(kubectl, machine)
    machine.power_off()
    kubectl("delete", "node", machine.name)
    assert causes(assert_free_and_saved(kubectl, "pair")) == ["NodeLost", None]
    assert causes(until_training(kubectl, "single", 2)) == ["NodeLost", None]
