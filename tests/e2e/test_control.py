"""What a user does to a job costs it neither a step nor a retry."""

import pytest

from tests.e2e.jobs import ONE, causes, hurry, script_job, tiny_job, until_training
from tests.e2e.store import Store
from tests.kubectl import condition
from tests.waiting import eventually

pytestmark = pytest.mark.usefixtures("tidy")

SAVES = """
import os, zipfile
with zipfile.ZipFile(os.environ["KEEPSTEP_CHECKPOINT_DIR"] + "/model.keras", "w") as file:
    file.writestr("weights", "1")
"""


@pytest.mark.slow
def test_suspending_scaling_and_editing_each_go_on_from_a_fresh_checkpoint(kubectl):
    never = {"everySteps": 10**6}
    kubectl.apply(tiny_job("steered", {"steps": 600, "pace": 0.3}, checkpoints=never, backoffLimit=0))
    until_training(kubectl, "steered", 1)
    kubectl.patch("steered", suspend=True)
    suspended = kubectl.until_phase("steered", "Suspended")
    assert (kubectl.pods("steered"), suspended["checkpoint"]["step"]) == ({}, suspended["progress"]["step"])
    kubectl.patch("steered", suspend=False)
    until_training(kubectl, "steered", 2)
    kubectl("scale", "trainingjob/steered", "--replicas=3")
    until_training(kubectl, "steered", 3)
    kubectl.patch("steered", parameters={"steps": "400"})
    until_training(kubectl, "steered", 4)
    hurry(kubectl, "steered")

    status = kubectl.until_phase("steered", "Succeeded")
    assert causes(status) == ["Suspended", "SpecChanged", "SpecChanged", None]
    ended, resumed = status["attempts"][:-1], status["attempts"][1:]
    assert [each["lastStep"] for each in ended] == [each["resumedStep"] for each in resumed]
    assert (status["checkpoint"]["step"], len(kubectl.pods("steered"))) == (21 + 400, 3)
    assert condition(status, "Exact")["status"] == "False", "the number of workers has changed"


@pytest.mark.slow
def test_a_finished_job_expires_with_its_pods_and_without_its_checkpoint(kubectl):
    kubectl.apply(script_job("expires", SAVES, role=ONE))
    checkpoint = kubectl.until_phase("expires", "Succeeded")["checkpoint"]["url"]
    kubectl.patch("expires", ttlSecondsAfterFinished=1)
    kubectl("wait", "--for=delete", "trainingjob/expires", "--timeout=60s")
    eventually(lambda: not kubectl.pods("expires"), every=0.5)
    with Store(kubectl) as store:
        assert store.names(checkpoint) == ["manifest.json", "mirror/model.keras"]
