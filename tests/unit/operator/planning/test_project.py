"""Jobs with code, requirements and inputs."""

import json
from dataclasses import replace

import pytest

from keepstep.protocol.records import Report
from keepstep.protocol.slot import Slot
from keepstep_agent.config import Config
from keepstep_operator.manifests.script import script_hash
from tests.unit.operator.builders import SETTINGS, World, job
from tests.unit.operator.elastic_world import ElasticWorld

CODE = {"sha256": "a" * 64, "requirements": "r.txt"}
INPUTS = [{"name": "images", "url": "s3://data/images"}]
PODS = ("demo-worker-0-1", "demo-worker-1-1")


def mounting(path):
    return {"volumeMounts": [{"name": "own", "mountPath": path}]}


def running(**spec):
    (world := World(job(code=CODE, inputs=INPUTS, **spec))).step()
    for name in PODS:
        world.run(name)
    return world


def test_the_agent_learns_where_each_input_is_and_the_trainer_gets_no_key():
    other = {"name": "own", "url": "gs://other/x", "storage": {"url": "gs://other", "secretName": "google"}}
    disk = {"volumes": [{"name": "keepstep-pod", "emptyDir": {"sizeLimit": "2G"}}]}
    (world := World(job(code=CODE, inputs=[*INPUTS, other], pod_spec=disk))).step()
    spec = world.pods[PODS[0]]["spec"]
    (trainer,), (agent,) = spec["containers"], spec["initContainers"]
    secret = {
        each["name"]: each["valueFrom"]["secretKeyRef"]["name"]
        for each in agent["env"]
        if "value" not in each
    }
    config = Config.from_environment({each["name"]: each.get("value") for each in agent["env"]} | secret)
    assert [(each.url, each.endpoint, each.secret_key) for each in config.inputs.values()] == [
        ("s3://data/images", "http://minio:9000", "s3"),
        ("gs://other/x", None, "google"),
    ]
    assert (config.disk_limit, config.shared.url, config.slot) == (
        2 * 10**9,
        "s3://bucket/prefix/ns/_shared",
        Slot("worker", 0),
    )
    assert json.loads(config.job_record)["spec"]["code"] == CODE
    read_only = {each["mountPath"]: each.get("readOnly", False) for each in trainer["volumeMounts"]}
    assert (read_only["/inputs"], read_only["/workspace"], trainer["workingDir"]) == (
        True,
        False,
        "/workspace",
    )
    assert "secret" not in json.dumps(trainer).lower()


def test_other_code_or_data_is_another_script():
    specs = ({}, {"code": CODE}, {"code": {"sha256": "b" * 64}}, {"inputs": INPUTS})
    assert len({script_hash(job(**each)) for each in specs}) == len(specs)


def test_no_script_starts_while_a_pod_downloads_and_status_says_how_far_that_is():
    world = running()
    world.known["unasked"] = PODS
    world.step()
    assert world.assignment(PODS[0]).action == "Prepare"
    world.reports = {PODS[0]: Report(), PODS[1]: Report(preparing="downloads the inputs: 35% of 2 GB")}
    world.step()
    waits = world.condition("Running")
    assert (waits.reason, waits.message) == ("Preparing", "worker-1 downloads the inputs: 35% of 2 GB.")
    assert world.assignment(PODS[0]).action == "Prepare"
    world.reports[PODS[1]] = Report()
    world.step()
    assert world.assignment(PODS[0]).action == "Start"


def test_a_newcomer_may_download_for_as_long_as_it_takes():
    world = ElasticWorld(3, 2, inputs=INPUTS).train_on(0, 1)
    world.run(newcomer := world.pod(2))
    world.says(newcomer, preparing="downloads the inputs: 5% of 2 TB")
    world.train(3600)
    assert (world.pod(2), world.members) == (newcomer, [0, 1])
    assert "worker-2 downloads the inputs: 5%" in world.condition("FullSize").message


@pytest.mark.parametrize("role", [{}, {"minReplicas": 1}], ids=["fixed", "elastic"])
def test_the_installers_failure_ends_the_job_at_once_in_its_own_words(role):
    world = running(role=role)
    world.reports[PODS[0]] = Report(preparing="installs the requirements")
    said = {
        "script_refusal": "RequirementsFailed",
        "script_refusal_message": "ERROR: No matching distribution",
    }
    world.exit(PODS[1], 1, "Failed", **said)
    world.step()
    failed = world.condition("Failed")
    assert (failed.reason, world.status.restarts) == ("RequirementsFailed", 0)
    assert "worker-1: ERROR: No matching distribution" in failed.message


@pytest.mark.parametrize(
    ("refusal", "has_trained", "phase"),
    [
        ("InputsTooLarge", False, "Failed"),
        ("InputsTooLarge", True, "Restarting"),
        ("InputUnavailable", True, "Failed"),
    ],
)
def test_only_a_small_disk_after_training_is_worth_another_pod(refusal, has_trained, phase):
    (world := running()).step()
    world.reports[PODS[0]] = Report(activity="Training", resumed_step=0, step=9 * has_trained)
    world.reports[PODS[1]] = Report(refusal=refusal, storage_error="No.")
    world.step()
    assert (world.status.phase, world.status.attempts[0].cause) == (phase, refusal)


@pytest.mark.parametrize(
    ("spec", "storage", "words"),
    [
        ({"code": CODE, "container": {"command": None}}, True, "needs the launcher"),
        ({"inputs": [{"name": "a", "url": "gs://other/x"}]}, True, "another kind of store"),
        ({"code": CODE, "container": mounting("/workspace/")}, True, "mount the volume elsewhere"),
        ({"inputs": INPUTS, "container": mounting("/inputs")}, True, "mount the volume elsewhere"),
        ({"inputs": INPUTS}, False, "inputs need storage"),
        ({"code": CODE}, False, "code needs storage"),
    ],
)
def test_what_cannot_work_is_refused_before_any_pod(spec, storage, words):
    world = World(job(**spec), SETTINGS if storage else replace(SETTINGS, default_storage=None))
    world.step()
    failed = world.condition("Failed")
    assert (failed.reason, words in failed.message, world.pods) == ("InvalidSpec", True, {})
