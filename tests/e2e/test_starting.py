"""What keeps a job from starting is named, and the job starts once that has passed."""

import time

import pytest

from tests.e2e.disruptions import SPARE_NODE
from tests.e2e.jobs import ONE, causes, script_job, shell_job
from tests.kubectl import condition
from tests.waiting import eventually

pytestmark = pytest.mark.usefixtures("tidy")

SUMS_THE_RANKS = """
import os, tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
ranks = strategy.run(lambda: tf.constant(float(os.environ["KEEPSTEP_RANK"])))
print("sum", int(strategy.reduce("SUM", ranks, None)), "of", strategy.num_replicas_in_sync)
"""


def quota(name, pods, *scopes):
    spec = {"hard": {"pods": str(pods)}, "scopes": scopes}
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": spec}


def until_placed(kubectl, job, count):
    eventually(
        lambda: sum("nodeName" in pod["spec"] for pod in kubectl.pods(job).values()) == count, every=0.5
    )


@pytest.mark.slow
def test_an_obstacle_is_named_within_30_s_and_an_edit_removes_it(kubectl):
    secret = {
        "container": {"volumeMounts": [{"name": "key", "mountPath": "/key"}]},
        "pod": {"volumes": [{"name": "key", "secret": {"secretName": "absent"}}]},
    }
    mistakes = {
        "bad-image": ({"container": {"image": "127.0.0.1:1/absent"}}, "127.0.0.1:1/absent"),
        "no-volume": (secret, 'secret "absent" not found'),
        "no-gpu": ({"role": {**ONE, "gpus": 3}}, "Insufficient nvidia.com/gpu"),
    }
    applied_at = time.monotonic()
    for name, (mistake, _) in mistakes.items():
        kubectl.apply(shell_job(name, "true", **{"role": ONE, **mistake}, backoffLimit=0))
    for name, (_, words) in mistakes.items():
        status = kubectl.until(
            name, lambda status, words=words: words in condition(status, "Running")["message"]
        )
        assert status["phase"] == "Pending"
    assert time.monotonic() - applied_at < 30

    kubectl.apply(*(shell_job(name, "true", role=ONE, backoffLimit=0) for name in mistakes))
    for name in mistakes:
        assert causes(kubectl.until_phase(name, "Succeeded")) == ["SpecChanged", None]


@pytest.mark.slow
def test_two_jobs_that_each_hold_half_of_the_gpus_or_of_a_quota_both_finish(kubectl, elsewhere, native):
    three, with_gpus = {"replicas": 3}, {"replicas": 3, "gpus": 1}
    # A taint and a second quota hold each first job to two pods, until its rival has the other two.
    tolerant = {"tolerations": [{"key": "held", "operator": "Exists"}]}
    counted = {"activeDeadlineSeconds": 3600}
    jobs = [
        (kubectl, "first", {"role": with_gpus}, None),
        (kubectl, "rival", {"role": with_gpus, "pod": tolerant}, None),
        # One quota after the other: pods that are created together can leave two quotas miscounted.
        (elsewhere, "first", {"role": three, "pod": counted}, quota("held", 2, "Terminating")),
        (elsewhere, "rival", {"role": three}, quota("room", 4)),
    ]
    kubectl("taint", "node", SPARE_NODE, "held:NoSchedule")
    try:
        for where, name, options, limit in jobs:
            if limit:
                where.apply(limit)
                where("wait", "--for=jsonpath={.status.used.pods}", "quota", limit["metadata"]["name"])
            where.apply(shell_job(name, "true", backoffLimit=0, **options))
            until_placed(where, name, 2)
    finally:
        kubectl("taint", "node", SPARE_NODE, "held-")
    elsewhere("delete", "quota", "held")

    for where in (kubectl, elsewhere):
        ended = [where.until_phase(name, "Succeeded") for name in ("first", "rival")]
        assert {cause for status in ended for cause in causes(status)} == {"Unschedulable", None}


@pytest.mark.slow
def test_a_late_worker_a_failing_probe_and_a_dead_proxy_cost_no_retry(kubectl):
    index = {"fieldRef": {"fieldPath": "metadata.labels['keepstep.dev/index']"}}
    delay = {
        "name": "delay",
        "image": "keepstep/worker:dev",
        "command": ["bash", "-c", "[ $INDEX = 0 ] || sleep 90"],
        "env": [{"name": "INDEX", "valueFrom": index}],
    }
    container = {
        "readinessProbe": {"tcpSocket": {"port": 1}},
        "env": [{"name": "https_proxy", "value": "http://127.0.0.1:1"}],
    }
    launchers = {"late-auto": "Auto", "late-none": "None"}
    for name, launcher in launchers.items():
        pod = {"initContainers": [delay]}
        kubectl.apply(script_job(name, SUMS_THE_RANKS, container, pod=pod, launcher=launcher, backoffLimit=0))
    for name in launchers:
        assert causes(kubectl.until_phase(name, "Succeeded")) == [None]
        assert "sum 1 of 2" in kubectl("logs", f"{name}-worker-0-1")


@pytest.mark.slow
def test_tensorflow_accepts_twelve_workers(kubectl):
    kubectl.apply(script_job("twelve", SUMS_THE_RANKS, role={"replicas": 12}, backoffLimit=0))
    kubectl.until("twelve", lambda status: status["phase"] == "Succeeded", seconds=540)
    assert all("sum 66 of 12" in kubectl("logs", f"twelve-worker-{index}-1") for index in range(12))
