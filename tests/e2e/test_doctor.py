"""`keepstep doctor` proves a store from a real job's pod."""

import json

import pytest

from keepstep_client.local.installation import NAMESPACE
from tests.command import Keepstep
from tests.e2e.jobs import script_job

ENDPOINT = f"http://keepstep-minio.{NAMESPACE}.svc:9000"
MINIO = {"url": "s3://keepstep/own", "endpoint": ENDPOINT, "secretName": "keepstep-storage"}


@pytest.fixture
def doctor(cluster, kubectl, tmp_path):
    def examine(storage, *options):
        (file := tmp_path / "job.json").write_text(
            json.dumps(script_job("unused", "pass", checkpoints={"storage": storage}))
        )
        result = Keepstep(cluster).attempt("doctor", "-f", file, "-o", "json", *options)
        found = {each["check"]: each for each in json.loads(result.stdout)}
        assert result.returncode == any(each["result"] == "failed" for each in found.values())
        assert "keepstep-doctor" not in kubectl("get", "trainingjobs", "--output=name")
        return found["Storage"], found["TestJob"]

    return examine


def test_a_store_that_only_the_pods_reach_is_proven_there(doctor):
    here, there = doctor(MINIO, "--endpoint=http://127.0.0.1:1")
    assert (here["result"], there["result"]) == ("warning", "ok")
    assert there["message"].startswith("s3://keepstep/own from a job's pod")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "key"), [("gs://bucket", "GOOGLE_CREDENTIALS"), ("az://account/runs", "AZURE_STORAGE_KEY")]
)
def test_the_image_has_each_clouds_library_and_the_agent_its_key(doctor, kubectl, request, url, key):
    kubectl("create", "secret", "generic", "no-key", f"--from-literal={key}=not a key")
    request.addfinalizer(lambda: kubectl("delete", "secret", "no-key"))
    for finding in doctor({"url": url, "endpoint": "http://127.0.0.1:1", "secretName": "no-key"}):
        assert (finding["result"], f"{key} is not" in finding["message"]) == ("failed", True), finding


@pytest.mark.parametrize(
    ("storage", "options", "words"),
    [
        pytest.param({**MINIO, "url": "s3://no-such-bucket"}, [], "NoSuchBucket", marks=pytest.mark.slow),
        ({**MINIO, "secretName": "absent"}, [], '"absent" not found'),
        pytest.param(MINIO, ["--service-account=absent"], '"absent" not found', marks=pytest.mark.slow),
        ({"url": "s3://keepstep", "endpoint": ENDPOINT, "identity": "Workload"}, [], "no identity"),
    ],
    ids=["bucket", "secret", "service account", "identity"],
)
def test_what_would_stop_a_job_is_named(doctor, storage, options, words):
    _, there = doctor(storage, *options)
    assert (there["result"], words in there["message"]) == ("failed", True), there
