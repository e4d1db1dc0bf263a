"""One bad job stalls no other, and its user is told."""

import json
import time

import pytest

from keepstep_operator.runtime.reconcile.queue import WORKERS
from tests.kubectl import training_job
from tests.waiting import eventually


def trouble(site, job):
    events = eventually(lambda: [each for each in site.events(job) if each["reason"] == "ReconcileError"])
    (event,) = events
    assert event["type"] == "Warning"
    return event["message"]


def seconds_to_pods(site, name):
    began = time.monotonic()
    site.apply(training_job(name))
    eventually(lambda: len(site.pods(name)) == 2)
    return time.monotonic() - began


def test_jobs_and_pods_that_cannot_be_handled(site):
    for name in ("invalid", "unplannable", "garbled"):
        site.apply(training_job(name))
    site.set_status("tj", "invalid", updateTime="0000-01-01T00:00:00Z")
    site.set_status("tj", "unplannable", attempt=1)
    operator = site.operator()
    site.run_pods("garbled")
    site("annotate", "pod", "garbled-worker-0-1", "--overwrite", "keepstep.dev/assignment=" + "[" * 50000)
    # As JSON each of these takes six bytes, so the pod is a line of 6 MB in the watch.
    site.set_status("pod", "garbled-worker-1-1", message="<" * 10**6)

    assert "until status.updateTime is corrected" in trouble(site, "invalid")
    assert "cannot handle this job" in trouble(site, "unplannable")
    assert "Pod garbled-worker-0-1 cannot be read" in trouble(site, "garbled")
    seconds_to_pods(site, "sound")
    assert site.status("garbled")["restarts"] == 0
    assert "Traceback" in operator.records(job="unplannable")[0]["exception"]
    assert operator.metric("keepstep_operator_errors_total", kind="job") >= 3
    assert operator.metric("keepstep_operator_errors_total", kind="watch") == 0

    site.set_status("tj", "invalid", updateTime=None)
    eventually(lambda: len(site.pods("invalid")) == 2)
    site("delete", "pod", "garbled-worker-0-1")
    site.until("garbled", lambda status: status["restarts"] == 1, seconds=30)


@pytest.mark.slow
def test_more_jobs_behind_a_slow_webhook_than_there_are_workers(kubectl, new_site):
    kubectl("create", "namespace", "slow")
    site = new_site("namespaces={slow,brisk}", namespace="brisk")
    proxy = site.proxy()
    proxy.spoil("delay", "POST", ["/slow/pods"])
    jobs = [training_job(f"slow-{number}") for number in range(3 * WORKERS)]
    site(
        "create",
        "-n",
        "slow",
        "-f",
        "-",
        stdin=json.dumps({"kind": "List", "apiVersion": "v1", "items": jobs}),
    )
    operator = site.operator(proxy)
    eventually(lambda: len(proxy.spoiled) >= WORKERS)
    seconds_to_pods(site, "sound")
    # No worker was freed by a request that had timed out.
    assert operator.metric("keepstep_operator_errors_total", kind="job") == 0
    site("delete", "-n", "slow", "tj", "--all", "--wait=false")


@pytest.mark.slow
def test_a_job_of_a_thousand_pods(site):
    operator = site.operator()
    site.apply(training_job("huge", role={"replicas": 1000}))
    eventually(lambda: site.attempt("get", "pod", "huge-worker-9-1").returncode == 0)
    began, seconds = time.monotonic(), seconds_to_pods(site, "small")
    eventually(lambda: site.attempt("get", "pod", "huge-worker-999-1").returncode == 0, seconds=400, every=1)
    print(f"The small job took {seconds:.1f} s, and the huge one {time.monotonic() - began:.1f} s")
    assert seconds < 10
    assert not operator.records(reason="SteppedDown")
    operator.kill()
    site("delete", "--raw", f"/api/v1/namespaces/{site.namespace}/pods")
