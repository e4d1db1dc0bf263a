"""A project from its folder to its model, and the loop in which its author works."""

import json
import os
import random
import shutil
import subprocess
import sys
import uuid
from importlib.metadata import version

import pytest

from keepstep_client import Client, assets
from tests.command import Keepstep
from tests.e2e.jobs import causes
from tests.e2e.store import Store
from tests.kubectl import TEST_LABEL, condition

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("tidy")]

IMAGE = "--image=keepstep/worker:dev"
SWEPT = """
import argparse, keras, numpy, keepstep
parser = argparse.ArgumentParser()
parser.add_argument("--learning-rate", type=float)
rate = parser.parse_args().learning_rate
run = keepstep.init()
with run.strategy.scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(rate), "mse")
run.fit(model, numpy.ones((8, 1)), numpy.full((8, 1), 5.0), batch_size=4, epochs=3, export=False)
open("outputs/rate", "w").write(str(rate))
"""


@pytest.fixture
def keepstep(cluster):
    return Keepstep(cluster)


@pytest.fixture
def name():
    """No earlier run has it."""
    return f"p{uuid.uuid4().hex[:6]}"


@pytest.fixture
def start(keepstep, kubectl):
    def start(*arguments):
        created = keepstep(*arguments).split()[0]
        kubectl("label", created, f"{TEST_LABEL}=true")

    return start


@pytest.fixture
def project(tmp_path):
    """The example, in a repository, and too large for a ConfigMap."""
    shutil.copytree(assets.path("examples/image-classifier"), folder := tmp_path / "project")
    (folder / "notes.bin").write_bytes(random.randbytes(3_000_000))
    author = ("-c", "user.name=A", "-c", "user.email=a@example.com")
    for command in (["init"], ["add", "."], [*author, "commit", "--message=Begin"]):
        subprocess.run(["git", *command], cwd=folder, check=True, capture_output=True)
    return folder


def run_module(project, *arguments):
    environment = {**os.environ, "PYTHONPATH": "src"}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.check_output(command, cwd=project, env=environment, text=True)


@pytest.fixture
def bucket(kubectl, project, name):
    """With the pictures, the pretrained weights, and wheels in place of the index that no pod reaches."""
    hub, data = pytest.importorskip("huggingface_hub"), project / "data"
    run_module(project, "images.shapes", data / "images")
    (data / "images/name").write_text(name)  # so that no earlier test's cache is for these inputs
    (data / "weights").mkdir()
    shutil.copy(hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"), data / "weights")
    target = (
        f"--platform=manylinux2014_{os.uname().machine.replace('arm64', 'aarch64')}",
        "--python-version=3.11",
    )
    wanted = ("--no-deps", f"safetensors=={version('safetensors')}")
    run_module(project, "pip", "download", f"--dest={data}/wheels", *target, *wanted)
    with Store(kubectl) as store:
        store.upload(data, url := f"s3://keepstep/{name}-data")
    yield url
    with Store(kubectl) as store:
        store.remove(url)
        store.remove("s3://keepstep/default/_shared/cache/datasets/images-train")
        store.remove("s3://keepstep/default/_shared/cache/datasets/images-validation")


@pytest.mark.timeout(1800)
def test_a_pretrained_model_is_tuned_through_an_eviction_and_predicts(
    keepstep, kubectl, start, project, bucket, name
):
    inputs = (
        f"images={bucket}/images",
        f"weights={bucket}/weights/model.safetensors",
        f"wheels={bucket}/wheels",
    )
    flags = (
        *(f"--input={each}" for each in inputs),
        "--env=PIP_NO_INDEX=1",
        "--env=PIP_FIND_LINKS=/inputs/wheels",
    )
    start("submit", project, f"--name={name}", *flags, "--", "--epochs=6")
    code = kubectl.get("trainingjob", name)["spec"]["code"]
    assert (len(code["commit"]), "modified" in code, "configMapName" in code) == (40, False, False)

    kubectl.until(name, lambda status: "checkpoint" in status, 600)
    first = "".join(kubectl("logs", f"{name}-worker-{index}-1") for index in (0, 1))
    assert (first.count("Successfully installed safetensors"), first.count("Decoding")) == (1, 2)
    kubectl.evict(f"{name}-worker-1-1")
    status = kubectl.until(name, lambda status: status["phase"] == "Succeeded", 900)
    assert (causes(status), status["failures"], condition(status, "Exact")["status"]) == (
        ["Evicted", None],
        0,
        "True",
    )
    again = keepstep("logs", name, "--attempt=2")
    assert ("worker-1/2" in again, "Installing" in again, "Decoding" in again, "/1]" in again) == (
        True,
        False,
        False,
        False,
    )

    keepstep("checkpoints", "pull", name, project / "model", "--model")
    pictures = sorted(project.glob("data/images/validation/*/*.png"))
    answers = run_module(project, "classifier.predict", "model", *pictures).splitlines()
    right = [f": {each.parent.name} (" in answer for each, answer in zip(pictures, answers, strict=True)]
    assert sum(right) >= 0.9 * len(right)

    keepstep("delete", name)
    assert "Epoch 6/6" in keepstep("logs", name)
    start("extend", name, "--", "--epochs=7")
    assert kubectl.until_phase(name, "Succeeded")["attempts"][0]["resumedStep"] == 6 * 9
    assert "Installing" not in keepstep("logs", name)
    keepstep("checkpoints", "pull", name, project / "outputs", "--outputs")
    assert len(json.loads((project / "outputs/history.json").read_text())["val_loss"]) == 7

    keepstep("runs", "delete", name, "--yes")
    with Store(kubectl) as store:
        assert store.names(status["run"]["url"]) == []
        assert f"{code['sha256']}.tar.gz" not in store.names("s3://keepstep/default/_shared/code")


def test_a_script_is_edited_and_run_again_and_its_runs_are_compared(keepstep, kubectl, start, tmp_path, name):
    (script := tmp_path / "train.py").write_text(
        "import os, pathlib, shutil\n"
        "shutil.rmtree('outputs'); os.mkdir('outputs')\n"
        "with open('log.txt', 'a') as log: log.write('!')\n"
        "pathlib.Path('outputs/said').write_text('first ' + os.environ['TOKEN'] + open('log.txt').read())\n"
    )
    (tmp_path / "log.txt").write_text(" log")
    kubectl("create", "secret", "generic", name, "--from-literal=token=opensesame")
    try:
        start("submit", tmp_path, IMAGE, f"--name={name}", f"--secret=TOKEN={name}/token", "-p", "size=1")
        first = kubectl.until_phase(name, "Succeeded")["run"]["url"].rpartition("/")[2]
        script.write_text(script.read_text().replace("first", "second"))
        start("rerun", name, "-p", "size=2")
        second = kubectl.until_phase(name, "Succeeded")["run"]["url"].rpartition("/")[2]
    finally:
        kubectl("delete", "secret", name)
    for run, word in ((first, "first"), (name, "second")):
        keepstep("checkpoints", "pull", run, tmp_path / word, "--outputs")
        assert (tmp_path / word / "said").read_text() == f"{word} opensesame log!"
    keepstep("checkpoints", "pull", first, tmp_path / "code", "--code")
    assert "first" in (tmp_path / "code/train.py").read_text()
    listed = [line.split()[:3] for line in keepstep("runs", "list").splitlines() if name in line]
    assert listed == [[first, name, "Deleted"], [second, name, "Succeeded"]]
    assert ["Parameter", "size", "1", "2"] in map(
        str.split, keepstep("runs", "compare", first, second).splitlines()
    )
    assert "There is no checkpoint" in keepstep.fails("extend", name).replace("there", "There")
    keepstep("runs", "delete", first, second, "--yes")
    assert name not in keepstep("runs", "list")


def test_a_sweep_reaches_argparse_and_its_best_is_pulled_and_tuned(
    keepstep, kubectl, start, tmp_path, name, monkeypatch
):
    (script := tmp_path / "train.py").write_text(SWEPT)
    search = ("--over", "--learning-rate=0.0001,0.1", "--objective=loss", "--parallelism=2")
    start("sweep", "submit", script, IMAGE, f"--name={name}", *search)
    assert "Best checkpoint" in keepstep("watch", f"sweep/{name}")
    keepstep("checkpoints", "pull", f"sweep/{name}", tmp_path / "best")
    assert (tmp_path / "best/outputs/rate").read_text() == "0.1"

    for variable in ("PATH", "KUBECONFIG"):
        monkeypatch.setenv(variable, keepstep.env[variable])
    best = Client().sweep(name).best()
    tuned = best.finetune(parameters={"learning_rate": 0.01})
    kubectl("label", "trainingjob", tuned.name, f"{TEST_LABEL}=true")
    tuned.wait("Running", timeout=120)
    assert (
        tuned.wait(timeout=120).raw["status"]["warmStartedFrom"]["url"] == best.status().best_checkpoint.url
    )
    assert tuned.metrics()[0]["loss"] < best.metrics()[-1]["loss"]
    keepstep("runs", "delete", tuned.name, f"{name}-1", f"{name}-2", "--yes")


@pytest.mark.parametrize("size", [(), ("--min-workers=1",)], ids=["fixed", "elastic"])
def test_what_keeps_a_job_from_starting_is_named_and_spends_no_retry(
    keepstep, kubectl, start, tmp_path, name, size
):
    (script := tmp_path / "train.py").write_text("")
    (wanted := tmp_path / "requirements.txt").write_text("--no-index\nno-such-package==1\n")
    with Store(kubectl) as store:
        (tmp_path / "data").mkdir()
        (tmp_path / "data/large").write_bytes(bytes(30_000_000))
        store.upload(tmp_path / "data", url := f"s3://keepstep/{name}-data")
    cases = {
        "RequirementsFailed": (
            [f"--requirements={wanted}"],
            "No matching distribution found for no-such-package",
        ),
        "InputUnavailable": ([f"--input=data={url}/absent"], "no such object"),
        "InputsTooLarge": (
            [f"--input=data={url}", "--disk=20M"],
            "30 MB, and the pod's disk is limited to 20 MB",
        ),
    }
    for number, (flags, _) in enumerate(cases.values()):
        start("submit", script, IMAGE, f"--name={name}-{number}", *size, *flags)
    start("submit", script, "--image=keepstep/absent:1", f"--name={name}", *size)
    for number, (cause, (_, words)) in enumerate(cases.items()):
        status = kubectl.until_phase(f"{name}-{number}", "Failed")
        assert (condition(status, "Failed")["reason"], status["restarts"]) == (cause, 0)
        assert words in condition(status, "Failed")["message"]
    kubectl.until(
        name, lambda status: "keepstep/absent:1" in condition(status, "Running").get("message", ""), 60
    )
    with Store(kubectl) as store:
        store.remove(url)
