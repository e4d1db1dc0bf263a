"""A job that 0.2.0 started keeps that release's agent and library, and today's operator carries it on."""

import subprocess
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from keepstep_client import assets, local
from keepstep_client.local import images
from tests.e2e import operators
from tests.e2e.jobs import causes, hurry, outcome, tiny_job, until_training

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500), pytest.mark.usefixtures("native", "tidy")]

COMMIT = "4767335be57db4cedf7681043843ee06a777b21f"
PACKAGES = ("operator/keepstep_operator", "worker_image/keepstep", "worker_image/keepstep_agent")
WORKER = replace(images.WORKER, name="keepstep/worker:0.2.0")


@contextmanager
def released(folder):
    """Its three packages, in today's base images and chart."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, *PACKAGES], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    original = assets.path
    with operators.reinstalled_afterwards(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(assets, "path", lambda name: folder / name if name in PACKAGES else original(name))
        patch.setattr(images, "STANDARD", (*(x for x in images.STANDARD if x is not images.WORKER), WORKER))
        local.up(lambda _: None)
        yield


def job(name, **more):
    return tiny_job(name, {"steps": 3000, **more}, {"image": WORKER.name}, backoffLimit=0)


def test_it_goes_through_an_eviction_with_the_bits_of_a_calm_run(kubectl, tmp_path):
    with released(tmp_path):
        old = operators.image(kubectl)
        kubectl.apply(job("calm"))
        kubectl.until_phase("calm", "Succeeded")
        kubectl.apply(job("carried", pace=0.3))
        assert "members" not in until_training(kubectl, "carried", 1)["attempts"][0]
    assert operators.image(kubectl) != old
    operators.until_all_ready(kubectl)
    operators.leader(kubectl)

    kubectl.evict("carried-worker-0-1")
    until_training(kubectl, "carried", 2)
    hurry(kubectl, "carried")
    status = kubectl.until_phase("carried", "Succeeded")
    assert (causes(status), status["agentImage"]) == (["Evicted", None], old)
    assert (status["attempts"][0]["lostSteps"], status["attempts"][1]["strategy"]) == (0, "Handover")
    assert outcome(kubectl, "carried") == outcome(kubectl, "calm")
