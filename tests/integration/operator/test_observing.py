"""What the operator learns from nodes and events, what it does at a job's end, and what it tells."""

import time
from dataclasses import replace

import pytest

from tests.integration.operator.agents import TRAINING
from tests.integration.operator.sites import trainer
from tests.kubectl import condition, training_job
from tests.repeats import repeats
from tests.waiting import eventually

FINISHED = {"terminated": {"exitCode": 0, "message": '{"outcome": "Finished"}'}}


def post_event(site, pod, reason, message, time, **more):
    subject = {"kind": "Pod", **{key: pod["metadata"][key] for key in ("name", "namespace", "uid")}}
    event = {"apiVersion": "v1", "kind": "Event", "metadata": {"generateName": "event-"}, "type": "Warning"}
    event |= {"involvedObject": subject, "reason": reason, "message": message, "lastTimestamp": time, **more}
    site("create", "-f", "-", stdin=event)


@pytest.mark.slow
def test_a_missing_secret_is_named_and_a_lost_node_noticed_under_a_pending_pod(site):
    node = site.namespace
    site.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
    site.operator()
    site.apply(training_job("job", pod={"nodeName": node}))
    pod, began = eventually(lambda: site.pods("job").get("job-worker-0-1")), time.monotonic()
    post_event(site, pod, "FailedAttachVolume", "earlier", "2026-01-01T00:00:00Z")
    post_event(site, pod, "FailedMount", 'secret "keys" not found' + "." * 5000, "2026-01-01T00:00:01Z")
    post_event(site, pod, "FailedScheduling", "no longer true", "2026-01-01T00:00:02Z")

    status = site.until(
        "job", lambda status: condition(status, "Running")["reason"] == "FailedMount", seconds=30
    )
    print(f"Named after {time.monotonic() - began:.1f} s")
    assert 'secret "keys" not found' in condition(status, "Running")["message"]
    assert len(condition(status, "Running")["message"]) < 1000

    site.set_status("node", node, conditions=[{"type": "Ready", "status": "Unknown"}])
    site.until("job", lambda status: status["attempts"][0].get("cause") == "NodeLost", seconds=30)
    site("delete", "node", node)


def test_status_follows_what_an_autoscaler_says_of_a_pending_pod(served):
    served.apply(training_job("job", role={"replicas": 1}))
    pod = eventually(lambda: served.pods("job").get("job-worker-0-1"))
    full = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "No GPU."}
    served.set_status("pod", "job-worker-0-1", conditions=[full])
    said = [
        (
            "karpenter",
            "Nominated",
            "Pod should schedule on: nodeclaim/a",
            "An autoscaler promised a node at 00:00 UTC",
        ),
        (
            "karpenter",
            "FailedScheduling",
            "Failed to schedule pod, no offering",
            "The autoscaler brings no node",
        ),
        (
            "cluster-autoscaler",
            "TriggeredScaleUp",
            "pod triggered scale-up",
            "An autoscaler promised a node at 00:00 UTC",
        ),
    ]
    for second, (source, reason, message, meaning) in enumerate(said):
        post_event(served, pod, reason, message, f"2026-01-01T00:00:0{second}Z", source={"component": source})
        # Neither another scheduler's complaint nor a late event of the past takes its place.
        post_event(served, pod, "FailedScheduling", "0/2 nodes are available", "2026-01-01T00:01:00Z")
        post_event(served, pod, "NotTriggerScaleUp", "long ago", "2025-01-01T00:00:00Z")
        wanted = f"worker-0: {meaning} ({message}). No GPU."
        served.until(
            "job", lambda status, wanted=wanted: condition(status, "Running")["message"] == wanted, 30
        )


@pytest.mark.parametrize("how", ["to a shutdown", *repeats("which was deleted")])
def test_a_node_that_shuts_down_or_is_deleted_is_lost_at_once_and_for_free(served, how):
    # The job is still restarting when the test ends, so no other test may share its name.
    job = node = how.split()[-1]
    served.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}})
    served.apply(training_job(job, pod={"nodeName": node}, backoffLimit=0))
    served.run_pods(job)
    if how == "to a shutdown":
        stopping = {"type": "Ready", "status": "False", "message": "node is shutting down"}
        served.set_status("node", node, conditions=[stopping])
    else:
        served("delete", "node", node)
    first = served.until(job, lambda status: status["attempts"][0].get("cause"), seconds=30)["attempts"][0]
    assert (first["cause"], first["message"].endswith(how)) == ("NodeLost", True)
    served("delete", "node", node, "--ignore-not-found")


def test_a_job_from_start_to_expiry_with_its_logs_and_metrics(site):
    site("delete", "clusterrolebinding", f"keepstep-operator-nodes-{site.namespace}")
    operator, job = site.operator(), training_job("job")
    job["spec"]["roles"]["worker"]["template"]["spec"]["containers"].append({"name": "mesh", "image": "mesh"})
    site.apply(job)
    site.run_pods("job").answer = replace(TRAINING, first_step_time=time.time(), last_step_time=time.time())
    eventually(lambda: operator.metric("keepstep_goodput_seconds", training_job="job", use="training"))
    for use in ("queued", "starting", "saving", "lost"):
        assert operator.metric("keepstep_goodput_seconds", training_namespace=site.namespace, use=use) >= 0
    assert operator.metric("keepstep_operator_reconcile_duration_seconds_count") > 0
    assert operator.metric("keepstep_operator_queue_depth") is not None
    assert operator.records(job="job", namespace=site.namespace, attempt=1, reason="Started", level="info")
    assert len([each for each in operator.records() if "nodes" in each["message"]]) == 1

    for name in site.pods("job"):
        site.set_status("pod", name, containerStatuses=[{**trainer(), "name": "mesh"}, trainer(FINISHED)])
    site.until_phase("job", "Succeeded")
    eventually(lambda: all("activeDeadlineSeconds" in pod["spec"] for pod in site.pods("job").values()))
    site("patch", "tj", "job", "--type=merge", "-p", '{"spec": {"ttlSecondsAfterFinished": 0}}')
    eventually(lambda: not site.get("tj")["items"] and 'training_job="job"' not in operator.metrics())
    assert operator.metric("keepstep_operator_errors_total", kind="api") == 0
