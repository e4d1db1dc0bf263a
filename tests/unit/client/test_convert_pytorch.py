"""What sets a PyTorchJob apart from a TFJob."""

import pytest

from keepstep_client.convert import convert
from keepstep_client.errors import KeepstepError
from keepstep_operator.resource.spec import Spec
from tests.unit.client.test_convert import converted, replica, trainer


def pytorchjob(roles=None, **spec):
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "mnist"},
        "spec": {"pytorchReplicaSpecs": roles or {"Worker": pytorch(replicas=2)}, **spec},
    }


def pytorch(container=None, **fields):
    return replica({"name": "pytorch", **(container or {})}, **fields)


def test_the_master_becomes_the_chief():
    gpus = {"resources": {"limits": {"nvidia.com/gpu": 2}}}
    roles = {"Master": pytorch(gpus), "Worker": pytorch(gpus, replicas=3)}
    job, findings = converted(pytorchjob(roles, nprocPerNode="2", runPolicy={"backoffLimit": 5}))
    spec = Spec.model_validate(job["spec"])
    assert (spec.framework, spec.backoff_limit, spec.roles.chief.gpus) == ("PyTorch", 5, 2)
    assert spec.roles.worker.replicas == 3
    assert (
        trainer(job)["env"] == trainer(job, "chief")["env"] == [{"name": "PET_NPROC_PER_NODE", "value": "2"}]
    )
    assert "TF_CONFIG" not in str(findings)


def test_an_elastic_policy_becomes_a_fixed_size():
    policy = {"minReplicas": 1, "maxReplicas": 4, "rdzvBackend": "c10d", "nProcPerNode": 8}
    job, findings = converted(pytorchjob(elasticPolicy=policy))
    assert ("minReplicas" in job["spec"]["roles"]["worker"], trainer(job)["env"][0]["value"]) == (False, "8")
    assert {f"dropped spec.elasticPolicy.{name}" for name in list(policy)[:3]} <= findings.keys()


def test_the_container_named_pytorch_stays_the_trainer():
    containers = [{"name": "proxy", "image": "a"}, {"name": "pytorch", "image": "b"}]
    job, _ = converted(pytorchjob({"Worker": {"template": {"spec": {"containers": containers}}}}))
    names = [each["name"] for each in job["spec"]["roles"]["worker"]["template"]["spec"]["containers"]]
    assert names == ["proxy", "trainer"]


@pytest.mark.parametrize(
    ("word", "is_doubted"),
    [
        ("--master_addr=mnist-master-0", True),
        ("--master_addr=$(MASTER_ADDR)", False),
        ("--rdzv_backend=c10d", True),
        ("--rdzv-backend=c10d --rdzv-endpoint=$MASTER_ADDR:$MASTER_PORT", False),
        ("--rdzv-backend static", False),
        ("--rdzv_endpoint=$(PET_RDZV_ENDPOINT)", True),
    ],
)
def test_peers_that_are_named_by_hand_are_reported(word, is_doubted):
    own = {"command": ["torchrun", word], "env": [{"name": "MASTER_PORT", "value": "1"}]}
    job, findings = converted(pytorchjob({"Worker": pytorch(own)}))
    assert "env" not in trainer(job)
    assert any("names its peers" in each for each in findings.values()) == is_doubted


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (pytorchjob({"PS": pytorch()}), "PyTorchJob mnist: .* is none of Master and Worker"),
        (pytorchjob(nprocPerNode="many"), "nprocPerNode must be a whole number"),
        ({**pytorchjob(), "spec": {}}, "pytorchReplicaSpecs is missing"),
    ],
)
def test_what_cannot_be_carried_is_refused_by_name(document, words):
    with pytest.raises(KeepstepError, match=words):
        convert([document])


def test_a_meeting_place_among_the_variables_is_dropped():
    own = {"env": [{"name": f"PET_RDZV_{name}", "value": "x"} for name in ("BACKEND", "ENDPOINT")]}
    job, findings = converted(pytorchjob({"Worker": pytorch(own)}))
    assert ("env" in trainer(job), "PET_RDZV_ENDPOINT" in str(findings)) == (False, True)
