"""Jobs on their node's network, all on one node."""

import pytest

from keepstep_client import Client
from keepstep_client.following import ask_agent
from tests.e2e.jobs import (
    ONE,
    causes,
    current_pods,
    hurry,
    outcome,
    script_job,
    shell_job,
    tiny_job,
    until_training,
)
from tests.kubectl import condition
from tests.waiting import eventually

pytestmark = pytest.mark.usefixtures("tidy")

LENGTH = {"epochs": 40, "steps": 400}
OPTIONS = {"checkpoints": {"everySteps": 10**6}, "backoffLimit": 0}


@pytest.fixture(scope="module")
def on_one_host(kubectl):
    node = next(each for each in kubectl.get("nodes")["items"] if not each["spec"].get("taints"))
    return {"hostNetwork": True, "nodeSelector": {"kubernetes.io/hostname": node["metadata"]["name"]}}


@pytest.mark.slow
def test_two_jobs_train_through_an_eviction_to_the_bits_of_a_calm_run(kubectl, on_one_host, monkeypatch):
    monkeypatch.setenv("PATH", kubectl.env["PATH"])
    kubectl.apply(tiny_job("calm", LENGTH, **OPTIONS))
    kubectl.until_phase("calm", "Succeeded")
    calm = outcome(kubectl, "calm")

    # With the launcher, peers go by address, and a replacement starts beside its predecessor.
    launchers = {"host-auto": "Auto", "host-none": "None"}
    pod = {**on_one_host, "terminationGracePeriodSeconds": 120}
    for name, launcher in launchers.items():
        kubectl.apply(tiny_job(name, {**LENGTH, "pace": 1}, pod=pod, launcher=launcher, **OPTIONS))
    for name in launchers:
        until_training(kubectl, name, 1)
    for name in launchers:
        kubectl.evict(f"{name}-worker-1-1")
        until_training(kubectl, name, 2)
    addresses = [each["status"] for name in launchers for each in current_pods(kubectl, name).values()]
    assert [each["podIP"] for each in addresses] == [addresses[0]["hostIP"]] * 4
    watched = Client(kubeconfig=kubectl.env["KUBECONFIG"]).job("host-auto")
    eventually(lambda: ask_agent(watched._kubectl, watched.status()))

    for name in launchers:
        hurry(kubectl, name)
    for name, strategy in zip(launchers, ("Handover", "Recreate"), strict=True):
        first, second = kubectl.until_phase(name, "Succeeded")["attempts"]
        assert (first["cause"], first["lostSteps"], second["strategy"]) == ("Evicted", 0, strategy)
        assert second["resumedStep"] > 0
        assert outcome(kubectl, name) == calm


MEET = """
import json, os, socket, time
config = json.loads(os.environ["TF_CONFIG"])
addresses = [each.split(":") for each in config["cluster"]["worker"]]
own, other = addresses.pop(config["task"]["index"]), addresses[0]
with socket.create_server(("", int(own[1]))) as server:
    while socket.socket().connect_ex((other[0], int(other[1]))):
        time.sleep(0.1)
    server.accept()
"""


@pytest.mark.slow
def test_workers_reach_each_other_and_the_store(kubectl, on_one_host):
    launchers = {"meet-auto": "Auto", "meet-none": "None"}
    for name, launcher in launchers.items():
        kubectl.apply(script_job(name, MEET, pod=on_one_host, launcher=launcher, backoffLimit=0))
    for name in launchers:
        assert condition(kubectl.until_phase(name, "Succeeded"), "Checkpointing")["status"] == "True"


SQUAT = """
import socket, sys, time
if sys.argv[1] == "1":
    server = socket.create_server(("", int(sys.argv[2])))
open("/tmp/listens", "w").close()
time.sleep(900)
"""


@pytest.mark.slow
def test_a_port_that_something_else_has_is_left_to_it(kubectl, on_one_host):
    def of_pod(path):
        return {"fieldRef": {"fieldPath": f"metadata.{path}"}}

    squatter = {
        "name": "squatter",
        "image": "keepstep/operator:dev",
        "restartPolicy": "Always",
        "command": ["python", "-c", SQUAT, "$(ATTEMPT)", "$(PORT)"],
        "env": [
            {"name": "ATTEMPT", "valueFrom": of_pod("labels['keepstep.dev/attempt']")},
            {"name": "PORT", "valueFrom": of_pod("annotations['prometheus.io/port']")},
        ],
        "startupProbe": {
            "exec": {"command": ["test", "-e", "/tmp/listens"]},
            "periodSeconds": 1,
            "failureThreshold": 60,
        },
    }
    pod = {**on_one_host, "initContainers": [squatter], "terminationGracePeriodSeconds": 1}
    kubectl.apply(shell_job("squatted", "true", role=ONE, pod=pod, backoffLimit=0))
    assert causes(kubectl.until_phase("squatted", "Succeeded")) == ["Rejected", None]
