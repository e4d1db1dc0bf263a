"""What a real API server makes of a job's pods: their QoS class, their disk, and who may own them."""

import json

import pytest

from keepstep_operator.resource.status import AgentOptions
from keepstep_operator.settings import Settings
from tests.kubectl import training_job
from tests.unit.operator.builders import World, job
from tests.waiting import eventually

PINNED = {"limits": {"cpu": 4, "memory": "8Gi"}}
DISK = "ephemeral-storage"


def admitted(kubectl, spec, namespace=None):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": spec}
    return kubectl.dry_run(pod, namespace)


def built(training_job, **agent):
    settings = Settings(agent_image="operator:1", agent=AgentOptions(**agent))
    return World(training_job, settings).plan().create[0]["spec"]


@pytest.mark.parametrize(
    ("resources", "pod_spec", "expected"),
    [
        (PINNED, {}, "Guaranteed"),
        ({**PINNED, "requests": {"cpu": "4000m", "memory": "8192Mi"}}, {}, "Guaranteed"),
        (
            {"limits": {"cpu": 0.7, "memory": "1e9"}, "requests": {"cpu": "700m", "memory": "1G"}},
            {},
            "Guaranteed",
        ),
        ({**PINNED, "requests": {"memory": "8G"}}, {}, "Burstable"),
        (PINNED, {"initContainers": [{"name": "fetch", "image": "a"}]}, "Burstable"),
        ({"requests": {"cpu": 1}}, {}, "Burstable"),
        ({}, {}, "BestEffort"),
        ({"requests": {"cpu": "0"}, "limits": {DISK: "1Gi"}}, {}, "BestEffort"),
        ({}, {"resources": {"limits": {"cpu": 1, "memory": "256Mi"}}}, "Guaranteed"),
        (PINNED, {"resources": {"limits": {"cpu": 4, "memory": "8Gi"}}}, "Guaranteed"),
        ({}, {"resources": {"requests": {"cpu": "10m"}}}, "Burstable"),
    ],
)
def test_the_pod_has_the_qos_class_of_its_template(kubectl, resources, pod_spec, expected):
    training_job = job(container={"resources": resources}, pod_spec=pod_spec, role={"gpus": 1})
    specs = training_job.spec.roles.worker.template["spec"], built(training_job)
    assert [admitted(kubectl, each)["status"]["qosClass"] for each in specs] == [expected] * 2


@pytest.mark.parametrize(
    ("chart", "expected"),
    [
        ({}, {"cpu": "500m", "memory": "512Mi"}),
        ({"requests": {"cpu": "10m", "memory": "1Gi"}}, {"cpu": "500m", "memory": "1Gi"}),
        ({"limits": {"cpu": "1500m"}}, {"cpu": "1500m", "memory": "512Mi"}),
    ],
)
def test_in_a_guaranteed_pod_the_agent_requests_its_limits(kubectl, chart, expected):
    (agent,) = admitted(kubectl, built(job(container={"resources": PINNED}), **chart))["spec"][
        "initContainers"
    ]
    assert agent["resources"] == {"requests": expected, "limits": expected}


@pytest.mark.parametrize(("own_limits", "limit"), [({}, None), ({DISK: "1Gi"}, "40Gi")])
def test_a_staging_volumes_size_is_reserved_and_caps_no_other_use_of_the_disk(kubectl, own_limits, limit):
    volume = {"name": "keepstep-pod", "emptyDir": {"sizeLimit": "40Gi"}}
    training_job = job(container={"resources": {"limits": own_limits}}, pod_spec={"volumes": [volume]})
    spec = admitted(kubectl, built(training_job))["spec"]
    (agent,), (trainer,) = spec["initContainers"], spec["containers"]
    assert [agent["resources"].get(kind, {}).get(DISK) for kind in ("requests", "limits")] == ["40Gi", limit]
    assert volume in spec["volumes"]
    mount = {"name": volume["name"], "mountPath": "/keepstep"}
    assert mount in agent["volumeMounts"]
    assert mount in trainer["volumeMounts"]


def test_a_bad_quantity_is_left_for_the_api_server_to_name(kubectl):
    spec = built(job(container={"resources": {"limits": {"cpu": "4", "memory": "8GB"}}}))
    with pytest.raises(AssertionError, match="quantities must match"):
        admitted(kubectl, spec)


def test_a_pod_that_names_no_user_passes_restricted_pod_security(kubectl):
    kubectl("create", "namespace", "restricted")
    kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    container = {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}}
    pod = {"securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}}
    spec = built(job(container=container, pod_spec=pod))
    assert "runAsUser" not in json.dumps(admitted(kubectl, spec, "restricted"))


def test_the_operator_may_block_its_jobs_deletion_where_that_takes_a_right(site):
    """This API server enforces owner references' permissions, as OpenShift's does."""
    site.apply(training_job("owner"))
    owner = job()
    owner.metadata.name, owner.metadata.namespace = "owner", site.namespace
    account = f"--as=system:serviceaccount:{site.namespace}:keepstep-operator"
    pod = World(owner).plan().create[0]

    def refusal():
        return site.attempt("create", "--dry-run=server", account, "-f", "-", stdin=pod).stderr

    assert refusal() == ""
    role = site.get("role/keepstep-operator")
    for rule in role["rules"]:
        rule["resources"] = [each for each in rule["resources"] if each != "trainingjobs/finalizers"]
    site("replace", "-f", "-", stdin=role)
    eventually(lambda: "blockOwnerDeletion" in refusal())
