"""Parameter servers and an evaluator, in pods."""

import pytest

from tests.e2e.jobs import script_job
from tests.kubectl import condition
from tests.waiting import eventually
from tests.workers import SCRIPTS, result_in

EPOCHS, STEPS = 30, 30 * 63


def job_with_servers(name, workers, ps):
    script = (SCRIPTS / "asynchronous.py").read_text()
    job = script_job(
        name,
        script,
        parameters={"epochs": str(EPOCHS)},
        checkpoints={"everySteps": 400},
        backoffLimit=0,
    )
    template = job["spec"]["roles"]["worker"]["template"]
    counts = {"chief": 1, "worker": workers, "ps": ps, "evaluator": 1}
    job["spec"]["roles"] = {role: {"replicas": count, "template": template} for role, count in counts.items()}
    return job


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "ps", "victim"), [(1, 1, "ps-0"), (3, 2, "chief-0")])
def test_asynchronous_training_loses_no_step_to_an_eviction(kubectl, workers, ps, victim):
    name = f"lose-{victim}"
    kubectl.apply(job_with_servers(name, workers, ps))
    eventually(
        lambda: "Epoch 1/" in kubectl.attempt("logs", f"{name}-chief-0-1").stdout, seconds=300, every=0.2
    )
    kubectl.evict(f"{name}-{victim}-1")
    status = kubectl.until(name, lambda status: status["phase"] == "Succeeded", seconds=480)

    first, second = status["attempts"]
    assert (first["cause"], first["lostSteps"], 0 < second["resumedStep"] < STEPS) == ("Evicted", 0, True)
    result = result_in(kubectl("logs", f"{name}-chief-0-2"))
    assert result["iterations"] == status["checkpoint"]["step"] == STEPS
    assert result["history"]["seen"] == [1000] * EPOCHS
    assert (condition(status, "Exact")["status"], "/models/" in status["model"]["url"]) == ("False", True)
    assert f"Scored step {STEPS} - " in kubectl("logs", f"{name}-evaluator-0-1"), "and it was never restarted"
    eventually(
        lambda: all(pod["status"]["phase"] != "Running" for pod in kubectl.pods(name).values()), seconds=90
    )
