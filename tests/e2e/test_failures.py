"""A job that cannot succeed says so, and says why."""

import pytest

from tests.e2e.jobs import script_job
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


def test_a_script_that_raises_ends_failed_with_its_traceback(kubectl):
    text = "$(HOME) $$ 'é' \"x\""
    kubectl.apply(script_job("raises", RAISES, backoffLimit=1, parameters={"text": text}))
    status = kubectl.until_phase("raises", "Failed")
    kubectl("wait", "--for=condition=Failed", "tj/raises", "--timeout=5s")
    assert (status["failures"], status["preemptions"]) == (2, 0)
    for number, attempt in enumerate(status["attempts"], start=1):
        assert (attempt["cause"], attempt["pod"], attempt["exitCode"]) == (
            "Error",
            f"raises-worker-1-{number}",
            1,
        )
        assert "Traceback (most recent call last)" in attempt["logTail"]
        assert f"ValueError: {text}" in attempt["logTail"]
    assert "ValueError" in condition(status, "Failed")["message"]
    eventually(lambda: {pod["status"]["phase"] for pod in kubectl.pods("raises").values()} == {"Failed"})
    assert "Traceback" in kubectl("logs", "raises-worker-1-2")


def test_an_invalid_manifest_is_refused_at_apply(kubectl):
    result = kubectl.attempt("apply", "-f", "-", stdin=training_job("invalid", role={"replicas": 0}))
    assert result.returncode != 0
    assert "spec.roles.worker.replicas" in result.stderr


@pytest.mark.parametrize("launcher", ["Auto", pytest.param("None", marks=pytest.mark.slow)])
def test_a_script_that_exits_0_on_sigterm_has_not_succeeded(kubectl, launcher):
    name = f"trap-{launcher.lower()}"
    script = 'trap "exit 0" TERM; [ $KEEPSTEP_ATTEMPT = 2 ] && exit 0; echo trapped; sleep 600 & wait'
    kubectl.apply(training_job(name, {"command": ["bash", "-c", script]}, {"replicas": 1}, launcher=launcher))
    eventually(lambda: "trapped" in kubectl.attempt("logs", f"{name}-worker-0-1").stdout, every=0.5)
    kubectl.evict(f"{name}-worker-0-1")
    status = kubectl.until_phase(name, "Succeeded")
    assert (status["attempt"], status["attempts"][0]["cause"]) == (2, "Evicted")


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
