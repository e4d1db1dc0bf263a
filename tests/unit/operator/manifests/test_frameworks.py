"""The variables of PyTorch and JAX. tests/integration/pod/test_frameworks.py has the frameworks read them."""

import pytest

from keepstep.protocol.records import Assignment
from keepstep.protocol.slot import Slot
from keepstep_operator.manifests.naming import EVALUATOR, spec_hash
from keepstep_operator.manifests.pod import build_pod
from keepstep_operator.manifests.ports import read_ports
from tests.unit.operator.builders import World, job
from tests.unit.operator.manifests.test_pod import env_of


def pods_of(training_job):
    return World(training_job).plan().create


def variables(pod, *names):
    return [env_of(pod["spec"]["containers"][0]).get(name) for name in names]


def test_tensorflow_is_the_default_and_adds_nothing():
    assert spec_hash(job(framework="TensorFlow")) == spec_hash(job()) != spec_hash(job(framework="JAX"))
    assert variables(pods_of(job())[0], "KEEPSTEP_FRAMEWORK", "RANK", "LOCAL_RANK") == [None] * 3


def test_a_chief_is_the_master_and_torchrun_gets_a_process_for_each_gpu():
    *_, last = pods_of(job(framework="PyTorch", role={"gpus": 4}, others={"chief": {}}))
    assert variables(last, "MASTER_ADDR", "MASTER_PORT") == ["demo-chief-0-1.demo", "2222"]
    assert variables(last, "RANK", "PET_NODE_RANK", "PET_NNODES", "PET_NPROC_PER_NODE") == list("2234")
    assert all(variables(last, "TF_CONFIG"))
    assert env_of(last["spec"]["initContainers"][-1])["KEEPSTEP_FRAMEWORK"] == "PyTorch"


def test_the_template_may_choose_its_processes_but_not_its_peers():
    env = [{"name": name, "value": "7"} for name in ("PET_NPROC_PER_NODE", "MASTER_PORT")]
    (trainer,) = pods_of(job(framework="PyTorch", container={"env": env}))[0]["spec"]["containers"]
    found = [
        each["value"] for each in trainer["env"] if each["name"] in ("PET_NPROC_PER_NODE", "MASTER_PORT")
    ]
    assert found == ["2222", "7"]


def test_jax_gets_all_of_the_pods_gpus():
    pod = pods_of(job(framework="JAX", role={"gpus": 2}))[1]
    names = ("JAX_COORDINATOR_ADDRESS", "JAX_PROCESS_ID", "JAX_LOCAL_DEVICE_IDS")
    assert variables(pod, *names) == ["demo-worker-0-1.demo:2222", "1", "0,1"]


def test_on_the_hosts_network_the_evaluator_is_a_group_of_one_on_its_own_port():
    training_job = job(framework="PyTorch", pod_spec={"hostNetwork": True}, others={"evaluator": {}})
    leader, worker = pods_of(training_job)
    assert variables(worker, "MASTER_PORT") == [str(read_ports(leader["spec"]).peer)] != ["2222"]
    evaluator = build_pod(training_job, EVALUATOR, 1)
    own = ["127.0.0.1", str(read_ports(evaluator["spec"]).peer), "0", "1"]
    assert variables(evaluator, "MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE") == own


@pytest.mark.parametrize(("host", "bare"), [("10.0.0.7", "10.0.0.7"), ("[fd00::7]", "fd00::7")])
def test_a_kept_pod_takes_them_from_each_attempts_assignment(monkeypatch, host, bare):
    monkeypatch.setenv("KEEPSTEP_FRAMEWORK", "PyTorch")
    told = Assignment(5, "Start", {"worker": [f"{host}:2222", "b:2222"]}, members={"worker": [2, 0]})
    given = told.variables_for(Slot("worker", 0))
    assert [given[name] for name in ("MASTER_ADDR", "PET_MASTER_ADDR", "RANK")] == [bare, host, "1"]
    assert "RANK" not in told.variables_for(EVALUATOR)
