"""Scripts that were written for Kubeflow, or for another framework."""

import re
from functools import partial

import pytest
import yaml

from keepstep_client import assets, local
from tests import pretrained
from tests.command import Keepstep
from tests.e2e.elastic import by_index, sizes, until_size
from tests.e2e.jobs import SPREAD, causes, current_pods
from tests.e2e.store import Store
from tests.kubectl import TEST_LABEL, condition

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture(scope="module")
def all_images(cluster):
    """Together, since `up` removes those that it is not asked for."""
    local.up(print, jax=True, torch=True, horovod=True)


def example(path, name, **parameters):
    job = yaml.safe_load(assets.path(f"examples/{path}").read_text())
    job["metadata"] = {"name": name, "labels": {TEST_LABEL: "true"}}
    job["spec"] |= {"parameters": {key: str(each) for key, each in parameters.items()}, "backoffLimit": 0}
    return job


def final_logs(kubectl, name):
    kubectl.until(name, lambda status: status["phase"] == "Succeeded", seconds=480)
    return "".join(kubectl("logs", pod) for pod in current_pods(kubectl, name))


def evict_after_a_save(kubectl, name, victim, step):
    """Returns the logs of the attempt that has finished, and the step at which its processes resumed."""

    def has_stored(status):
        return int(status.get("checkpoint", {}).get("url", "-0").rpartition("-")[2]) >= step

    kubectl.until(name, has_stored, seconds=480)
    kubectl.evict(f"{name}-{victim}-1")
    logs = final_logs(kubectl, name)
    assert causes(kubectl.status(name)) == ["Evicted", None]
    (resumed,) = set(re.findall("Resuming at step ([0-9]+)", logs))
    return logs, int(resumed)


@pytest.mark.slow
def test_a_converted_tfjob_runs_unmodified(kubectl):
    keepstep = Keepstep(kubectl.env)
    kubectl.apply(keepstep("convert", assets.path("examples/tfjob.yaml")))
    kubectl("label", "trainingjob", "legacy", f"{TEST_LABEL}=true")
    assert kubectl.until_phase("legacy", "Succeeded")["attempt"] == 1
    assert "[chief-0/1] 2 replicas learnt 3.0" in keepstep("logs", "legacy", "chief")


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_an_evicted_jax_job_ends_with_the_bits_of_an_uninterrupted_one(kubectl):
    def start(name, **parameters):
        kubectl.apply(example("jax-flax/job.yaml", name, steps=700, **parameters))

    logs = partial(final_logs, kubectl)
    start("jax-calm")
    calm = re.findall("Final state: .*", logs("jax-calm"))
    start("jax-evicted", pause="0.05")
    kubectl.until_logged("jax-evicted-worker-0-1", "Step 200:")
    kubectl.evict("jax-evicted-worker-1-1")

    evicted = logs("jax-evicted")
    assert (re.findall("Final state: .*", evicted), len(calm)) == (calm, 2)
    assert causes(kubectl.status("jax-evicted")) == ["Evicted", None]
    (resumed,) = set(re.findall("Resuming at step ([0-9]+)", evicted))
    assert 200 < int(resumed) < 700


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
@pytest.mark.parametrize(
    ("path", "victim", "saved", "steps", "pause"),
    [
        ("torch/ddp.yaml", "worker-1", 200, 700, 0.05),
        ("torch/hugging-face.yaml", "worker-0", 50, 150, 0.3),
        ("jax-flax/orbax.yaml", "worker-1", 200, 700, 0.05),
        ("tensorflow-2.15/horovod.yaml", "worker-1", 200, 700, 0.05),
    ],
    ids=["torchrun", "trainer", "orbax", "horovod"],
)
def test_an_evicted_example_ends_as_an_uninterrupted_one(kubectl, path, victim, saved, steps, pause):
    kubectl.apply(example(path, "calm", steps=steps))
    calm = re.findall("Final state: [0-9a-f]+", final_logs(kubectl, "calm"))
    kubectl.apply(example(path, "evicted", steps=steps, pause=pause))
    logs, resumed = evict_after_a_save(kubectl, "evicted", victim, saved)
    assert saved <= resumed < steps
    assert (re.findall("Final state: [0-9a-f]+", logs), len(calm)) == (calm, 2)


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_an_evicted_estimator_resumes(kubectl):
    # It trains on after SIGTERM, for up to 600 steps in the grace period.
    kubectl.apply(example("tensorflow-2.15/estimator.yaml", "estimator", steps=1400, pause=0.05))
    logs, resumed = evict_after_a_save(kubectl, "estimator", "worker-1", 200)
    assert 200 <= resumed < 1400
    assert "Learnt 3.0 in 1400 steps." in logs


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_a_converted_pytorchjob_resumes_without_a_launcher(kubectl):
    job = yaml.safe_load(Keepstep(kubectl.env)("convert", assets.path("examples/pytorchjob.yaml")))
    job["metadata"]["labels"] = {TEST_LABEL: "true"}
    job["spec"]["parameters"] = {"steps": "600", "pause": "0.05"}
    kubectl.apply(job)
    logs, resumed = evict_after_a_save(kubectl, "legacy-torch", "chief-0", 200)
    assert 200 < resumed < 600
    assert logs.count("Final state") == 4


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_torchrun_finds_its_peers_on_the_hosts_network(kubectl):
    job = example("torch/ddp.yaml", "on-host", steps=20)
    job["spec"]["roles"]["worker"]["template"]["spec"] |= {"hostNetwork": True, **SPREAD}
    kubectl.apply(job)
    assert final_logs(kubectl, "on-host").count("Final state") == 2


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_the_flax_example_on_the_library_goes_on_without_an_evicted_worker(kubectl):
    calm = example("jax-flax/library.yaml", "calm", steps=600)
    calm["spec"]["roles"]["worker"]["replicas"] = 1
    kubectl.apply(calm)
    (expected,) = re.findall("Final weights: [0-9a-f]+", final_logs(kubectl, "calm"))
    kubectl.apply(example("jax-flax/library.yaml", "evicted", steps=600, pause=0.05))
    until_size(kubectl, "evicted", 2)
    kubectl.evict(by_index(kubectl, "evicted")[0])
    assert set(re.findall("Final weights: [0-9a-f]+", final_logs(kubectl, "evicted"))) == {expected}
    status = kubectl.status("evicted")
    assert (sizes(status)[-3:], condition(status, "Exact")["status"]) == ([2, 1, 2], "True")


@pytest.fixture
def distilgpt2(kubectl):
    """As an input, since no pod reaches the hub."""
    with Store(kubectl) as store:
        store.upload(pretrained.distilgpt2(), url := "s3://keepstep/distilgpt2")
    yield [{"name": "model", "url": url}]
    with Store(kubectl) as store:
        store.remove(url)


@pytest.mark.slow
@pytest.mark.timeout(1500)
@pytest.mark.usefixtures("all_images")
def test_the_language_model_is_fine_tuned_through_an_eviction(kubectl, distilgpt2):
    def start(name, **worker):
        job = example("torch/finetune.yaml", name, model="/inputs/model", steps=16, length=16)
        job["spec"]["inputs"] = distilgpt2
        job["spec"]["roles"]["worker"] |= worker
        kubectl.apply(job)

    start("calm", replicas=1)
    (expected,) = re.findall("Final weights: [0-9a-f]+", final_logs(kubectl, "calm"))
    start("evicted")
    until_size(kubectl, "evicted", 2)
    kubectl.evict(by_index(kubectl, "evicted")[0])
    assert set(re.findall("Final weights: [0-9a-f]+", final_logs(kubectl, "evicted"))) == {expected}
    status = kubectl.status("evicted")
    assert ("Evicted" in causes(status), condition(status, "Exact")["status"]) == (True, "True")
    with Store(kubectl) as store:
        assert {"config.json", "model.safetensors"} <= set(store.names(status["model"]["url"]))
