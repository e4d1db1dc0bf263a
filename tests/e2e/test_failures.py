"""A job that cannot succeed says so, and says why."""

import pytest

from tests.e2e.disruptions import signal_script, stopped
from tests.e2e.jobs import ONE, block, causes, hurry, script_job, shell_job, tiny_job, until_training
from tests.e2e.store import Store
from tests.kubectl import condition, training_job
from tests.waiting import eventually

RAISES = """
import keepstep, tensorflow as tf
run = keepstep.init()
with run.strategy.scope():
    weight = tf.Variable(0.0)
for step, _ in run.steps(100, state={"weight": weight}):
    if step == 5 and run.rank == 1:
        raise ValueError(run.parameters["text"])
"""
TRAPS = 'trap "exit 0" TERM; [ $KEEPSTEP_ATTEMPT = 2 ] && exit 0; echo trapped; sleep 600 & wait'


@pytest.mark.slow
def test_a_script_that_raises_ends_failed_with_its_traceback(kubectl):
    text = "$(HOME) $$ 'é' \"x\""
    kubectl.apply(script_job("raises", RAISES, backoffLimit=1, parameters={"text": text}))
    status = kubectl.until_phase("raises", "Failed")
    kubectl("wait", "--for=condition=Failed", "tj/raises", "--timeout=5s")
    assert (status["failures"], status["preemptions"]) == (2, 0)
    assert status["attempts"][1]["strategy"] == "InPlace"
    for attempt in status["attempts"]:
        assert (attempt["cause"], attempt["pod"], attempt["exitCode"]) == ("Error", "raises-worker-1-1", 1)
        assert "Traceback (most recent call last)" in attempt["logTail"]
        assert f"ValueError: {text}" in attempt["logTail"]
    assert "ValueError" in condition(status, "Failed")["message"]
    eventually(lambda: {pod["status"]["phase"] for pod in kubectl.pods("raises").values()} == {"Failed"})
    assert "Traceback" in kubectl("logs", "raises-worker-1-1")


def test_an_invalid_manifest_is_refused_at_apply(kubectl):
    result = kubectl.attempt("apply", "-f", "-", stdin=training_job("invalid", role={"replicas": 0}))
    assert result.returncode != 0
    assert "spec.roles.worker.replicas" in result.stderr


@pytest.mark.parametrize("launcher", ["Auto", pytest.param("None", marks=pytest.mark.slow)])
def test_a_script_that_exits_0_on_sigterm_has_not_succeeded(kubectl, launcher):
    name = f"trap-{launcher.lower()}"
    kubectl.apply(shell_job(name, TRAPS, role=ONE, launcher=launcher))
    kubectl.until_logged(f"{name}-worker-0-1", "trapped")
    kubectl.evict(f"{name}-worker-0-1")
    assert causes(kubectl.until_phase(name, "Succeeded")) == ["Evicted", None]


@pytest.mark.slow
def test_nor_has_it_when_that_happens_while_no_operator_runs(kubectl):
    launchers = {"unseen-auto": "Auto", "unseen-none": "None"}
    for name, launcher in launchers.items():
        kubectl.apply(shell_job(name, TRAPS, role=ONE, launcher=launcher, backoffLimit=0))
    for name in launchers:
        kubectl.until_logged(f"{name}-worker-0-1", "trapped")
    with stopped(kubectl, "operator"):
        for name in launchers:
            kubectl.evict(f"{name}-worker-0-1")
        eventually(lambda: not any(map(kubectl.pods, launchers)), every=0.5)
    for name in launchers:
        status = kubectl.until_phase(name, "Succeeded")
        # The eviction's mark went with the pod.
        assert (causes(status), status["preemptions"]) == (["Deleted", None], 1)


@pytest.mark.slow
def test_a_worker_that_hangs_or_freezes_is_restarted_and_leaves_its_stacks(kubectl):
    kubectl.apply(tiny_job("stuck", {"pace": 1, "steps": 300}, progressDeadlineSeconds=20))
    until_training(kubectl, "stuck", 1)
    block(kubectl, "stuck-worker-1-1")
    until_training(kubectl, "stuck", 2)
    signal_script(kubectl, "stuck-worker-1-2", "STOP")
    until_training(kubectl, "stuck", 3)
    hurry(kubectl, "stuck")
    status = kubectl.until_phase("stuck", "Succeeded")
    assert (causes(status), status["failures"]) == (["Hung", "PeerLost", None], 2)

    hung, frozen = (attempt["stacksUrl"] for attempt in status["attempts"][:2])
    with Store(kubectl) as store:
        waiting, culprit = (store.read(f"{hung}/worker-{index}.txt") for index in (0, 1))
        assert ('File "<string>"' in waiting, "in on_pass" in waiting, "in on_pass" in culprit) == (
            True,
            False,
            True,
        )
        assert 'File "<string>"' in store.read(f"{frozen}/worker-1.txt")


@pytest.mark.slow
def test_without_a_deadline_a_job_that_hangs_is_restarted_for_free(kubectl):
    kubectl.apply(tiny_job("idle", {"pace": 1, "steps": 300}, backoffLimit=0))
    until_training(kubectl, "idle", 1)
    block(kubectl, "idle-worker-1-1")
    kubectl.until("idle", lambda status: status["attempt"] == 2, seconds=400)
    until_training(kubectl, "idle", 2)
    hurry(kubectl, "idle")
    status = kubectl.until_phase("idle", "Succeeded")
    assert (causes(status), status["failures"]) == (["Hung", None], 0)
    with Store(kubectl) as store:
        assert "in on_pass" in store.read(f"{status['attempts'][0]['stacksUrl']}/worker-1.txt")


def test_a_missing_secret_is_named(kubectl):
    storage = {"url": "s3://bucket", "endpoint": "http://127.0.0.1:1", "secretName": "absent"}
    kubectl.apply(script_job("no-secret", "pass", role={"replicas": 1}, checkpoints={"storage": storage}))
    status = kubectl.until(
        "no-secret", lambda status: '"absent" not found' in condition(status, "Running")["message"]
    )
    assert status["phase"] == "Pending"


@pytest.mark.slow
def test_an_image_without_python_is_told_about_the_launcher(kubectl):
    container = {"command": ["/bin/true"], "env": [{"name": "PATH", "value": "/nowhere"}]}
    kubectl.apply(training_job("no-python", container, {"replicas": 1}, backoffLimit=0))
    kubectl.until("no-python", lambda status: "spec.launcher" in condition(status, "Running")["message"])
