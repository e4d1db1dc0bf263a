"""The demo, and what it leaves in status and in Prometheus."""

import json
import re
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from urllib.parse import urlencode

import pytest

from tests.e2e.elastic import sizes
from tests.kubectl import TEST_LABEL, condition
from tests.waiting import eventually

KEEPSTEP = Path(sys.executable).with_name("keepstep")
PROMETHEUS = "/api/v1/namespaces/keepstep-system/services/prometheus:9090/proxy/api/v1"
JOB = 'training_job="fashion",training_namespace="default"'


@pytest.fixture(scope="module")
def demo(kubectl):
    command = [KEEPSTEP, "demo", "--keep"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout, kubectl.status("fashion")


def query(kubectl, expression):
    return json.loads(kubectl("get", "--raw", f"{PROMETHEUS}/query?{urlencode({'query': expression})}"))[
        "data"
    ]["result"]


def since_start(status):
    began = datetime.fromisoformat(status["attempts"][0]["startTime"])
    return f"{int((datetime.now(began.tzinfo) - began).total_seconds())}s"


def test_the_example_loses_a_node_takes_it_back_and_ends_as_a_calm_run(kubectl, demo):
    output, status = demo
    accuracy = float(status["progress"]["metrics"]["val_accuracy"])
    assert (status["phase"], status["preemptions"], status["failures"]) == ("Succeeded", 1, 0)
    assert (sizes(status)[-3:], kubectl.status("fashion-calm")["restarts"]) == ([2, 1, 2], 0)
    assert accuracy >= 0.85
    assert f"Test accuracy  {accuracy:.4f}\nSteps lost     0\n" in output
    assert 0 < float(re.search(r"Pauses +([\d.]+) s", output)[1]) < 120
    assert re.search(r"step \d+/940 .* 1 worker\n", output)
    assert re.search(r"in a browser: http://127.0.0.1:\d+/jobs/default/fashion#key=", output)

    (checksum,) = set(re.findall(r"^(?:Checksum|Calm run) +(\w{64})", output, re.M))
    for pod in (*kubectl.pods("fashion"), *kubectl.pods("fashion-calm")):
        assert f"Checksum {checksum}" in kubectl("logs", pod)
    assert condition(status, "Exact")["status"] == "True"
    assert not any(each["spec"].get("unschedulable") for each in kubectl.get("nodes")["items"])

    loss, restarts = status["progress"]["metrics"]["loss"], str(status["restarts"])
    row = kubectl("get", "tj", "fashion", "--no-headers").split()
    assert row[:7] == ["fashion", "Succeeded", "2", "940", loss, "940", restarts]
    for pod in kubectl.pods("fashion").values():
        assert pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}


def test_the_operator_is_a_pod_under_the_charts_service_account(kubectl, demo):
    pods = kubectl.get("pods", "-n", "keepstep-system")["items"]
    operators = [
        pod for pod in pods if "keepstep_operator" in pod["spec"]["containers"][0].get("command", [])
    ]
    (name,) = {pod["spec"]["serviceAccountName"] for pod in operators}
    account = kubectl.get("serviceaccount", "-n", "keepstep-system", name)
    assert account["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm"
    logs = "".join(kubectl("logs", "-n", "keepstep-system", pod["metadata"]["name"]) for pod in operators)
    lines = map(json.loads, logs.splitlines())
    assert any(line.get("job") == "fashion" and "Training finished" in line["message"] for line in lines)


def test_prometheus_shows_the_step_rising_across_the_restart(kubectl, demo):
    status = demo[1]
    resumed = status["attempts"][-1]["resumedStep"]
    series = query(kubectl, f'keepstep_step{{{JOB},role="worker",index="0"}}[{since_start(status)}]')
    assert len(series) == 1, "the leader keeps its pod"
    steps = [int(value) for _, value in sorted(sample for each in series for sample in each["values"])]
    assert steps == sorted(steps)
    assert any(0 < step <= resumed for step in steps)
    assert steps[-1] > resumed


def test_prometheus_has_every_metric(kubectl, demo):
    window = since_start(demo[1])

    def reporting(selector):
        found = query(kubectl, f"max by (role, index) (max_over_time(keepstep_{selector}[{window}])) > 0")
        return {f"{each['metric']['role']}-{each['metric']['index']}" for each in found}

    for name in ("step_duration_seconds_count", "examples_total"):
        assert reporting(f"{name}{{{JOB}}}") == {"worker-0", "worker-1"}
    assert reporting(f'metric{{{JOB},name="loss"}}') == {"worker-0", "worker-1"}
    # In an elastic job, only the leader's agent must commit or restore.
    for name in ("checkpoint_step", "checkpoint_timestamp_seconds"):
        assert "worker-0" in reporting(f"{name}{{{JOB}}}")
    counted = {cause: str(count) for cause, count in demo[1]["restartsByCause"].items()}
    assert (counted["Evicted"], set(counted)) == ("1", {"Evicted", "Resized"})

    def restarts():
        found = query(kubectl, f"keepstep_restarts_total{{{JOB}}} > 0")
        return {each["metric"]["cause"]: each["value"][1] for each in found}

    eventually(lambda: restarts() == counted, every=1, explain=restarts)


def test_the_demo_leaves_a_users_job_of_its_name_alone(kubectl, demo):
    kubectl("label", "trainingjob", "fashion", "keepstep.dev/demo-", f"{TEST_LABEL}=true")
    result = subprocess.run([KEEPSTEP, "demo"], capture_output=True, text=True, timeout=900)
    assert (result.returncode, "delete that first" in result.stderr) == (1, True)
    assert kubectl.status("fashion")["phase"] == "Succeeded"
