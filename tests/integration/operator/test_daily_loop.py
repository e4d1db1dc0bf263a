"""Jobs that are made from earlier ones, and their runs, with a real API server and a real store."""

import json
import os
from dataclasses import replace

import pytest

from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.location import Location
from keepstep_client import Client, KeepstepError
from tests.command import Keepstep
from tests.integration.operator.kueue_server import collecting_garbage
from tests.runs import Run


@pytest.fixture
def site(new_site, minio, bucket):
    """No operator runs. The tests write status, and what an agent would store."""
    site = new_site(
        f"storage.url=s3://{bucket[0]}", f"storage.endpoint={minio.endpoint}", "storage.secretName=keys"
    )
    keys = {"AWS_ACCESS_KEY_ID": minio.access_key, "AWS_SECRET_ACCESS_KEY": minio.secret_key}
    site.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": keys})
    return site


@pytest.fixture
def folder(site, minio, bucket):
    """Of the namespace's runs."""
    return Location(
        f"s3://{bucket[0]}/{site.namespace}", minio.endpoint, None, minio.access_key, minio.secret_key
    )


@pytest.fixture
def client(site, monkeypatch):
    for name in ("PATH", "KUBECACHEDIR", "KUBECONFIG"):
        monkeypatch.setenv(name, site.env[name])
    return Client()


@pytest.fixture
def collector(kubectl, tmp_path):
    """A job that is replaced goes only once this has seen to its pods."""
    with collecting_garbage(kubectl, tmp_path):
        yield


@pytest.fixture
def project(tmp_path):
    (project := tmp_path / "train").mkdir()
    (project / "train.py").write_text("print(1)")
    (project / "keepstep.toml").write_text("image = 'tf'\nobjective = 'loss'")
    return project


@pytest.fixture
def train(site, folder, tmp_path):
    """Lets a job store a checkpoint for each of some losses. Returns its run's name."""

    def train(name, *losses, phase="Succeeded"):
        job = site.get("tj", name)
        uid, own = job["metadata"]["uid"], job["spec"]["checkpoints"].get("run")
        run = Run(replace(folder, url=f"{folder.url}/{own or f'{name}-{uid[:8]}'}"), tmp_path / uid)
        run.resume(1, job=uid)
        claim = json.loads(run.store.read(path := f"writers/{run.point.claim.writer:06d}.json"))
        run.store.remove(path)
        run.store.create(path, json.dumps({**claim, "job": name}).encode())
        record = {"metadata": {key: job["metadata"][key] for key in ("name", "uid", "creationTimestamp")}}
        run.store.create(layout.job_path(uid), json.dumps({**record, "spec": job["spec"]}).encode())
        run.store.create(
            f"{layout.logs_folder(uid)}/worker-0-1.log", f"{NOISE}\nhello from {name}\n".encode()
        )
        for step, loss in enumerate(losses, 1):
            run.commit(run.point.claim.writer, step, loss)
        storage = {"url": folder.url.rpartition("/")[0], "endpoint": folder.endpoint, "secretName": "keys"}
        site.set_status("tj", name, phase=phase, run={"url": run.store.url}, storage=storage)
        return run.store.url.rpartition("/")[2]

    return train


NOISE = "I0000 00:00:1767.5 7 cpu_feature_guard.cc:227] This TensorFlow binary is optimized"


def command_of(job):
    return job.status().raw["spec"]["roles"]["worker"]["template"]["spec"]["containers"][0]["command"]


@pytest.mark.slow
def test_a_job_is_extended_tuned_and_run_again_with_its_flags(client, project, train, collector):
    job = client.submit(project, ["--epochs=1"], workers=2, parameters={"a": 1}, warm_start="other")
    first = job.status().raw["spec"]
    with pytest.raises(KeepstepError, match="pass --replace"):
        job.rerun()
    run = train("train", 0.1, 0.5)

    (project / "train.py").write_text("print(2)")
    longer = job.extend(["--epochs=2"], parameters={"b": 2})
    spec = longer.status().raw["spec"]
    assert (spec["checkpoints"]["run"], spec["parameters"], "warmStart" in spec) == (
        run,
        {"a": "1", "b": "2"},
        False,
    )
    assert (longer.status().workers, command_of(longer)[2:]) == (2, ["--epochs=1", "--epochs=2"])
    assert spec["code"]["sha256"] != first["code"]["sha256"]
    train("train", 0.4, phase="Running")
    with pytest.raises(KeepstepError, match="train still uses the run"):
        longer.extend(name="beside")

    longer.delete(wait=False)
    source = longer.finetune().status().raw["spec"]["warmStart"]
    assert (source["run"], source["checkpoint"]) == (run, "000001-000000000001")
    again = longer.rerun().status().raw["spec"]
    assert ("run" in again["checkpoints"], again["warmStart"]["job"]) == (False, "other")


def test_nothing_is_replaced_by_what_would_be_refused_or_start_from_zero(client, project, train):
    job = client.submit(project)
    train("train", phase="Failed")
    uid = job.status().raw["metadata"]["uid"]
    with pytest.raises(KeepstepError, match="no checkpoint"):
        job.extend()
    with pytest.raises(KeepstepError, match="gpus"):
        job.rerun(gpus=99)
    project.rename(project.with_name("moved"))
    with pytest.raises(KeepstepError, match="which is not here"):
        job.rerun()
    assert job.status().raw["metadata"]["uid"] == uid


def test_the_requirements_move_with_the_project(client, project):
    (project / "r.txt").write_text("six")
    job = client.submit(project, requirements=project / "r.txt")
    moved = job.rerun(code=project.rename(project.with_name("moved")), name="moved")
    assert moved.status().raw["spec"]["code"]["sha256"] == job.status().raw["spec"]["code"]["sha256"]


@pytest.mark.slow
def test_a_deleted_jobs_run_is_found_understood_and_removed(site, project, train, folder, tmp_path):
    keepstep, shared = Keepstep(site.env), open_store(replace(folder, url=f"{folder.url}/_shared"))
    (project / "large").write_bytes(os.urandom(1_100_000))
    assert "TrainingJob" in keepstep("submit", project, "--dry-run=server")
    assert "checkpoints.run" in keepstep.fails("submit", project, "--dry-run=server", "--run=a/b")
    assert (site.get("tj")["items"], shared.children("code")) == ([], [])
    for name, rate, loss in (("old", 1, 0.5), ("new", 2, 0.25)):
        flags = (f"--name={name}", f"--run=run-{rate}", "-p", f"rate={rate}", f"--env=MODE={name}")
        keepstep("submit", project, *flags, "--", "$HOME")
        train(name, loss, phase="Running")
    site("delete", "tj", "old")

    assert [line.split()[:5] for line in keepstep("runs", "list", "--no-headers").splitlines()] == [
        ["run-1", "old", "Deleted", "1", "loss=0.5"],
        ["run-2", "new", "Running", "1", "loss=0.25"],
    ]
    differences = [line.split() for line in keepstep("runs", "compare", "old", "new").splitlines()]
    assert (["Parameter", "rate", "1", "2"] in differences, "Image" in str(differences)) == (True, False)
    assert ["Variable", "MODE", "old", "new"] in differences
    for name in ("old", "new"):
        assert all(
            each in keepstep("describe", name) for each in ("tf", "train.py '$HOME'", "snapshot", "Minimize")
        )
    assert keepstep("logs", "old") == "[worker-0/1] hello from old\n"
    assert NOISE in keepstep("logs", "old", "--all")
    assert "It holds runs" in keepstep.fails("checkpoints", "list", folder.url)
    keepstep("checkpoints", "pull", "old", tmp_path / "code", "--code")
    assert (tmp_path / "code/large").read_bytes() == (project / "large").read_bytes()

    assert "new is Running" in keepstep.fails("runs", "delete", "old", "run-2", "--yes")
    assert keepstep.attempt("runs", "delete", "old", stdin="n\n").returncode == 1
    keepstep("runs", "delete", "old", "--yes")
    assert (open_store(folder).children(""), len(shared.children("code"))) == (["_shared", "run-2"], 1)
    site("delete", "tj", "new")
    keepstep("runs", "delete", f"{folder.url}/run-2", "--yes")
    assert open_store(folder).children("") == []


def test_a_name_that_several_deleted_jobs_had_leads_to_their_runs(site, client, project, train):
    runs = []
    for _ in range(2):
        job = client.submit(project)
        runs.append(train("train"))
        site("delete", "tj", "train")
    with pytest.raises(KeepstepError, match="several runs") as refusal:
        list(job.logs())
    assert str(refusal.value).splitlines()[1:] == sorted(runs)
    assert list(client.job(runs[0]).logs())[-1].text == "hello from train"
