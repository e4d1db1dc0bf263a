"""Checkpoints of scripts that never import keepstep, warm starts, and runs that outlive their jobs."""

import os
import uuid

import pytest
from typer.testing import CliRunner

from keepstep_client.commands.checkpoints import app
from tests.e2e.jobs import ONE, script_job
from tests.kubectl import condition, training_job
from tests.waiting import eventually
from tests.workers import SCRIPTS, result_in

# Adds one to the number in its checkpoint. Its files are as private as they can be.
COUNTS = """
import os, time, zipfile
os.umask(0o077)
os.setuid(int(os.environ.get("KEEPSTEP_PARAM_BECOME", os.getuid())))
folder = os.environ["KEEPSTEP_CHECKPOINT_DIR"] + "/private"
os.makedirs(folder, exist_ok=True)
path = folder + "/count.keras"
count = int(zipfile.ZipFile(path).read("count")) + 1 if os.path.exists(path) else 1
with zipfile.ZipFile(path, "w") as file:
    file.writestr("count", str(count))
print("count", count, flush=True)
time.sleep(float(os.environ.get("KEEPSTEP_PARAM_HANG", 0)) if count == 1 else 0)
"""


def evict_when_it_says(kubectl, job, words):
    kubectl.until_logged(f"{job}-worker-0-1", words)
    kubectl.evict(f"{job}-worker-0-1")
    status = kubectl.until_phase(job, "Succeeded")
    assert (status["attempt"], status["failures"]) == (2, 0)
    return status


@pytest.mark.slow
@pytest.mark.parametrize(
    ("saver", "workers", "entrypoint"),
    [("CheckpointManager", 2, False), ("BackupAndRestore", 1, True), ("ModelCheckpoint", 1, False)],
)
def test_a_stock_script_is_evicted(kubectl, saver, workers, entrypoint):
    name, command = saver.lower(), ["python", "-c", (SCRIPTS / "stock.py").read_text()]
    container = {"command": None, "args": command} if entrypoint else {"command": command}
    pod = {"terminationGracePeriodSeconds": 4}
    kubectl.apply(training_job(name, container, {"replicas": workers}, pod, parameters={"saver": saver}))
    evict_when_it_says(kubectl, name, "hanging")
    for index in range(workers):
        assert result_in(kubectl("logs", f"{name}-worker-{index}-2")) == {"ran": [2], "steps": 3}


@pytest.mark.parametrize(
    ("declared", "user"),
    # The first is like an image's own user: neither root nor the agent's.
    [(0, 1234), pytest.param(0, 0, marks=pytest.mark.slow), pytest.param(1000, 1000, marks=pytest.mark.slow)],
)
def test_private_files_are_saved_and_restored(kubectl, declared, user):
    name, pod = f"user-{user}", {"securityContext": {"runAsUser": declared}}
    kubectl.apply(
        script_job(name, COUNTS, role=ONE, pod=pod, parameters={"hang": "600", "become": str(user)})
    )
    evict_when_it_says(kubectl, name, "count 1")
    assert "count 2" in kubectl("logs", f"{name}-worker-0-2")


@pytest.mark.slow
def test_what_the_agent_cannot_read_is_an_error(kubectl):
    pod = {"securityContext": {"runAsUser": 0}, "terminationGracePeriodSeconds": 1}
    kubectl.apply(
        script_job("unreadable", COUNTS, role=ONE, pod=pod, launcher="None", parameters={"hang": "600"})
    )
    kubectl.until(
        "unreadable", lambda status: "runAsUser" in condition(status, "Checkpointing").get("message", "")
    )


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["Auto", "None"])
def test_a_mistyped_warm_start_fails_the_job(kubectl, launcher):
    name = f"typo-{launcher.lower()}"
    kubectl.apply(script_job(name, COUNTS, launcher=launcher, warmStart={"run": "no-such-run"}))
    failed = condition(kubectl.until_phase(name, "Failed"), "Failed")
    assert (failed["reason"], "default/no-such-run" in failed["message"]) == ("WarmStartFailed", True)
    eventually(
        lambda: all(pod["status"]["phase"] == "Failed" for pod in kubectl.pods(name).values()), every=0.5
    )


@pytest.mark.slow
def test_a_run_outlives_its_job_for_warm_starts_later_jobs_and_the_command(kubectl, tmp_path):
    def keepstep(*arguments):
        env = {**kubectl.env, **dict.fromkeys(name for name in os.environ if name.startswith("AWS_"))}
        return CliRunner().invoke(app, arguments, env=env, catch_exceptions=False).stdout

    base = f"base-{uuid.uuid4().hex[:6]}"
    kubectl.apply(script_job("tuned", COUNTS, role=ONE, warmStart={"job": base}))
    kubectl.apply(script_job(base, COUNTS, role=ONE))
    tuned, status = kubectl.until_phase("tuned", "Succeeded"), kubectl.status(base)
    assert (tuned["warmStartedFrom"], kubectl("logs", "tuned-worker-0-1")) == (
        status["checkpoint"],
        "count 2\n",
    )
    assert "sound" in keepstep("verify", base)

    kubectl("delete", "trainingjob", base)
    run = status["run"]["url"].rpartition("/")[2]
    kubectl.apply(script_job("continued", COUNTS, role=ONE, checkpoints={"run": run}))
    assert kubectl.until_phase("continued", "Succeeded")["attempts"][0]["resumedStep"] == 1
    assert len(keepstep("list", base).splitlines()) == 3
    keepstep("pull", status["checkpoint"]["url"], str(tmp_path / "out"))
    assert (tmp_path / "out/private/count.keras").exists()


@pytest.mark.slow
def test_a_volume_is_storage_too(kubectl, tmp_path):
    # A node's own folder, which is the same for both attempts only on one node.
    volume = {"name": "runs", "hostPath": {"path": str(tmp_path / "runs"), "type": "DirectoryOrCreate"}}
    opens_it = {
        "name": "open",
        "image": "keepstep/operator:dev",
        "command": ["chmod", "777", "/runs"],
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": "runs", "mountPath": "/runs"}],
    }
    node = kubectl.get("nodes")["items"][0]["metadata"]["name"]
    pod = {"volumes": [volume], "nodeName": node, "initContainers": [opens_it]}
    checkpoints = {"storage": {"volumeName": "runs"}}
    kubectl.apply(
        script_job(
            "on-volume", COUNTS, role=ONE, pod=pod, checkpoints=checkpoints, parameters={"hang": "600"}
        )
    )
    status = evict_when_it_says(kubectl, "on-volume", "count 1")
    assert status["checkpoint"]["url"].startswith("volume://runs/default/on-volume-")
    assert "count 2" in kubectl("logs", "on-volume-worker-0-2")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["Auto", "None"])
def test_stock_servers_and_a_stock_evaluator_are_stopped_when_the_chief_is_done(kubectl, launcher):
    name = f"servers-{launcher.lower()}"
    script = "import os, time; print('up'); time.sleep(15 if os.getenv('KEEPSTEP_ROLE') == 'chief' else 600)"
    job = script_job(name, script, role=ONE, pod={"terminationGracePeriodSeconds": 3}, launcher=launcher)
    roles = job["spec"]["roles"]
    roles.update(chief=roles["worker"], ps=roles["worker"], evaluator={**roles["worker"], "waitSeconds": 2})
    kubectl.apply(job)
    assert (
        "evaluator was not done" in condition(kubectl.until_phase(name, "Succeeded"), "Succeeded")["message"]
    )
    eventually(
        lambda: all(pod["status"]["phase"] != "Running" for pod in kubectl.pods(name).values()), every=0.5
    )
    assert [kubectl("logs", pod) for pod in kubectl.pods(name)] == ["up\n"] * 4
