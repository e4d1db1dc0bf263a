"""What the API server accepts, fills in and refuses."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.kubectl import training_job
from tests.waiting import eventually

EXAMPLES = [
    path
    for path in sorted((Path(__file__).parents[3] / "examples").glob("*.yaml"))
    if "kind: TrainingJob" in path.read_text()
]
STORAGE = {"url": "s3://bucket/prefix", "secretName": "s3"}


def with_roles(**replicas):
    job = training_job("a")
    roles = job["spec"]["roles"]
    roles.update({name: {**roles["worker"], "replicas": count} for name, count in replicas.items()})
    return job


def with_gpus(chief, worker, chiefs_limits=None, **spec):
    """None leaves the chief's out."""
    job = training_job("a", role={"gpus": worker}, **spec)
    template = training_job("a", {"resources": {"limits": chiefs_limits or {}}})["spec"]["roles"]["worker"][
        "template"
    ]
    job["spec"]["roles"]["chief"] = {"template": template, **({} if chief is None else {"gpus": chief})}
    return job


def with_role(job, name, **fields):
    roles = job["spec"]["roles"]
    roles[name] = {"template": roles["worker"]["template"], **fields}
    return job


def elastic(**spec):
    return training_job("a", role={"minReplicas": 1}, **spec)


def staged_on(**source):
    return training_job("a", pod={"volumes": [{"name": "keepstep-pod", **source}]})


def on_volume(**source):
    volumes = {"volumes": [{"name": "v", **source}]}
    return training_job("a", pod=volumes, checkpoints={"storage": {"volumeName": "v"}})


def test_a_volume_can_be_the_storage(kubectl):
    job = on_volume(persistentVolumeClaim={"claimName": "runs"})
    assert kubectl.dry_run(job)["metadata"]["uid"]


@pytest.mark.parametrize(
    ("change", "field"),
    [({"checkpoints": {"run": "other"}}, "spec.checkpoints.run"), ({"warmStart": None}, "spec.warmStart")],
)
def test_run_and_warm_start_cannot_change(kubectl, change, field):
    kubectl.apply(training_job("pinned", warmStart={"run": "base"}))
    result = kubectl.attempt("patch", "tj", "pinned", "--type=merge", "-p", json.dumps({"spec": change}))
    kubectl("delete", "tj", "pinned")
    assert field in result.stderr


@pytest.mark.parametrize(
    "job",
    [
        with_gpus(2, 2),
        with_role(with_gpus(2, 2), "evaluator"),
        with_role(with_gpus(None, 2), "ps"),
        with_role(with_gpus(2, 0), "worker", replicas=0),
        with_gpus(None, 2, {"nvidia.com/gpu": "2", "cpu": 0.5}),
        with_gpus(None, 2, {"nvidia.com/gpu": 0}),
        with_gpus(None, 2, launcher="None"),
        staged_on(emptyDir={"sizeLimit": "40Gi"}),
        staged_on(ephemeral={"volumeClaimTemplate": {"spec": {}}}),
    ],
)
def test_gpus_and_staging_volumes_that_can_work_are_accepted(kubectl, job):
    assert kubectl.dry_run(job)["metadata"]["uid"]


def test_a_job_stored_with_unequal_gpus_can_be_edited_until_they_are_equal(kubectl):
    """Under another group's name, whose definition lacks its rules at first."""
    text = (Path(__file__).parents[3] / "crds/trainingjobs.yaml").read_text()
    current, earlier = (yaml.safe_load(text.replace("keepstep.dev", "upgraded.example")) for _ in range(2))
    for definition in (current, earlier):
        definition["spec"]["names"] = {"kind": "Stored", "plural": "stored"}
        definition["metadata"]["name"] = "stored.upgraded.example"
    del earlier["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["x-kubernetes-validations"]
    job = {**with_gpus(None, 1), "apiVersion": "upgraded.example/v1", "kind": "Stored"}

    def refusal(patch, *options):
        return kubectl.attempt(
            "patch", "stored", "a", "--type=merge", "-p", json.dumps(patch), *options
        ).stderr

    kubectl.apply(earlier)
    eventually(lambda: kubectl.attempt("create", "-f", "-", stdin=job).returncode == 0)
    kubectl.apply(current)
    eventually(lambda: "gpus" in kubectl.attempt("create", "--dry-run=server", "-f", "-", stdin=job).stderr)
    assert refusal({"status": {"attempt": 1}}, "--subresource=status") == ""
    assert refusal({"spec": {"suspend": True, "roles": {"worker": {"replicas": 3}}}}) == ""
    assert refusal({"spec": {"roles": {"chief": {"gpus": 1}}}}) == ""
    assert "spec.roles.chief.gpus" in refusal({"spec": {"roles": {"worker": {"gpus": 2}}}})


def test_every_role_is_accepted(kubectl):
    job = with_roles(chief=1, ps=998, evaluator=1)
    spec = kubectl.dry_run(job)["spec"]
    assert spec["roles"]["evaluator"]["waitSeconds"] == 600


def test_defaults_are_filled_in_and_the_template_is_kept_whole(kubectl):
    container = {"resources": {"limits": {"cpu": 0.5}}, "args": None, "workingDir": "/w"}
    job = training_job("defaults", container, pod={"tolerations": [{"operator": "Exists"}]})
    worker = job["spec"]["roles"]["worker"]
    del worker["replicas"]
    worker["template"]["metadata"] = {"labels": {"team": "a"}}
    spec = kubectl.dry_run(job)["spec"]
    del worker["template"]["spec"]["containers"][0]["args"]
    assert spec == {
        "backoffLimit": 3,
        "checkpoints": {"keep": {"last": 3, "best": 1}},
        "hangDetection": "Auto",
        "launcher": "Auto",
        "parameters": {},
        "roles": {"worker": {"replicas": 1, "gpus": 0, "template": worker["template"]}},
        "restartStrategy": "Handover",
        "framework": "TensorFlow",
        "suspend": False,
        "tfConfig": "Auto",
    }


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_the_examples_are_valid(kubectl, example):
    assert "created" in kubectl("apply", "--dry-run=server", "-f", str(example))


@pytest.mark.parametrize(
    ("job", "field"),
    [
        (training_job("1st-run"), "metadata.name"),
        (training_job("bert.v1"), "metadata.name"),
        (training_job("x" * 41), "metadata.name"),
        (training_job("a", roles={}), "spec.roles.worker"),
        (training_job("a", role={"minReplicas": 3}), "minReplicas: Invalid value"),
        (with_role(training_job("a", framework="JAX"), "ps"), "only TensorFlow has parameter servers"),
        (training_job("a", framework="torch"), "spec.framework: Unsupported value"),
        (with_role(elastic(), "ps"), "cannot be used with ps"),
        (with_role(elastic(), "chief"), "cannot be used with a chief"),
        (elastic(gang={"scheduler": "Volcano"}), "cannot be used with gang"),
        (elastic(launcher="None"), "needs the launcher"),
        (elastic(restartStrategy="Recreate"), "cannot be used with restartStrategy"),
        (training_job("a", role={"replicas": 0}), "spec.roles.worker.replicas"),
        (training_job("a", role={"replicas": 1001}), "spec.roles.worker.replicas"),
        (training_job("a", role={"gpus": -1}), "spec.roles.worker.gpus"),
        (training_job("a", role={"replica": 2}), "spec.roles.worker.replica"),
        (with_gpus(None, 1), "spec.roles.chief.gpus"),
        (with_gpus(2, 1), "must equal the workers' gpus"),
        (with_gpus(1, 0, {"nvidia.com/gpu": 1}), "since they train together"),
        (staged_on(persistentVolumeClaim={"claimName": "shared"}), "a disk of the pod's own"),
        (staged_on(emptyDir={"medium": "Memory"}), "without a medium"),
        (training_job("a", pod={"volumes": [{"name": "keepstep-shm"}]}), "volumes[0].name"),
        (with_roles(chief=2), "spec.roles.chief.replicas"),
        (with_roles(evaluator=2), "spec.roles.evaluator.replicas"),
        (with_roles(ps=999), "128 KiB"),
        (training_job("a", objective={"metric": "loss", "goal": "Lower"}), "spec.objective.goal"),
        (training_job("a", pod={"containers": []}), "template.spec.containers"),
        (training_job("a", pod={"restartPolicy": "OnFailure"}), "template.spec.restartPolicy"),
        (training_job("a", {"image": ""}), "containers[0].image"),
        (training_job("a", {"command": "python a.py"}), "containers[0].command"),
        (training_job("a", {"name": "keepstep-agent"}), "containers[0].name"),
        (training_job("a", {"env": [{"name": "A", "value": 1}]}), "containers[0].env[0].value"),
        (training_job("a", parameters={"rate": 0.1}), "spec.parameters.rate"),
        (training_job("a", parameters={"a-b": "1"}), "spec.parameters"),
        (training_job("a", launcher="Maybe"), "spec.launcher"),
        (training_job("a", backoffLimit=-1), "spec.backoffLimit"),
        (training_job("a", checkpoints={"everySteps": 1, "everySeconds": 1}), "spec.checkpoints"),
        (training_job("a", checkpoints={"storage": {**STORAGE, "url": "gs://b"}}), "storage.url"),
        (training_job("a", checkpoints={"storage": {**STORAGE, "url": "s3://abc/../x"}}), "storage.url"),
        (
            training_job("a", checkpoints={"storage": {**STORAGE, "endpoint": "minio:9000"}}),
            "storage.endpoint",
        ),
        (training_job("a", checkpoints={"storage": {"url": "s3://abc"}}), "storage.secretName"),
        (training_job("a", checkpoints={"storage": {**STORAGE, "url": "az://account"}}), "storage.url"),
        (training_job("a", checkpoints={"storage": {**STORAGE, "identity": "Workload"}}), "either"),
        (
            training_job("a", checkpoints={"storage": {"url": "gs://abc", "identity": "InstanceProfile"}}),
            "only for s3://",
        ),
        (
            training_job("a", checkpoints={"storage": {**STORAGE, "url": "az://abc/def", "region": "eu"}}),
            "only for s3://",
        ),
        (training_job("a", checkpoints={"storage": {}}), "either url or volumeName"),
        (training_job("a", checkpoints={"storage": {**STORAGE, "webIdentity": {"roleArn": "a"}}}), "either"),
        (training_job("a", checkpoints={"storage": {"volumeName": "v"}}), "storage.volumeName"),
        (on_volume(emptyDir={}), "no emptyDir"),
        (training_job("a", launcher="None", tfConfig="None"), "spec.tfConfig"),
        (training_job("a", checkpoints={"keep": {"last": 0}}), "spec.checkpoints.keep.last"),
        (training_job("a", checkpoints={"run": "../other"}), "spec.checkpoints.run"),
        (training_job("a", warmStart={}), "one of job, run and url"),
        (training_job("a", warmStart={"job": "a", "run": "b"}), "one of job, run and url"),
        (training_job("a", warmStart={"job": "a", "checkpoint": "best"}), "spec.warmStart.checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_invalid_job_is_refused_by_field(kubectl, job, field):
    with pytest.raises(AssertionError, match=re.escape(field)):
        kubectl.dry_run(job)


@pytest.mark.parametrize("checkpoints", [None, {"storage": {**STORAGE, "url": "s3://other"}}])
def test_storage_cannot_change(kubectl, checkpoints):
    kubectl.apply(training_job("fixed", checkpoints={"storage": STORAGE}))
    patch = json.dumps({"spec": {"checkpoints": checkpoints}})
    result = kubectl.attempt("patch", "tj", "fixed", "--type=merge", "-p", patch)
    kubectl("delete", "tj", "fixed")
    assert "spec.checkpoints.storage" in result.stderr
