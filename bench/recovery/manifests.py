"""The same workers as a TrainingJob and as an Indexed Job, on one node that has their shared folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]

LABEL = "keepstep.dev/bench"
SHARED = "/shared"
DESK = "bench-desk"
WORKERS = 2
# A resource of the node that stands for a pool's machines. A worker takes one.
MACHINE = "keepstep.dev/bench-machine"
_SCRIPTS = "bench-scripts"
_PACKAGE = "bench.recovery.scripts"


@dataclass(frozen=True)
class Workload:
    step_seconds: float = 0.05
    # As long as Keepstep's shortest default interval.
    every_steps: int = 300
    frozen_megabytes: int = 0
    has_spare_slot: bool = True
    # "RANK:STEP": that worker kills itself, once, when it has finished that step.
    kill: str = ""
    workers: int = WORKERS
    min_workers: int | None = None
    # With shards, each worker needs a `MACHINE`, and `step_seconds` is the wait for one shard.
    shards: int = 0
    # Of a hundred steps each, for the script with shards.
    epochs: int = 10_000
    notice_seconds: int = 30
    # A worker may be told to kill its launcher and itself.
    loses_machine: bool = False
    # Without a real model, it needs shards.
    in_torch: bool = False
    # One of `shapes`, which computes and never waits.
    model: str = ""
    # With XLA or `torch.compile`.
    compiles: bool = False
    # A real model in PyTorch logs so many entries in its second step, as if it had trained for long.
    logged: int = 0


def scripts() -> Json:
    files = {each.name: each.read_text() for each in (Path(__file__).parent / "scripts").glob("*.py")}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": _metadata(_SCRIPTS), "data": files}


def desk(node: str) -> Json:
    """The pod through which the shared folder is read."""
    spec = _pod(node, {"command": ["sleep", "infinity"], "securityContext": {"runAsUser": 0}})
    spec["terminationGracePeriodSeconds"] = 0
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(DESK), "spec": spec}


def training_job(name: str, workload: Workload, node: str) -> list[Json]:
    pod = _worker(
        name, workload, node, _script(workload), SHARDS=str(workload.shards), EPOCHS=str(workload.epochs)
    )
    if workload.shards:
        pod["containers"][0]["resources"] = {"limits": {MACHINE: "1"}}
        pod["shareProcessNamespace"] = workload.loses_machine  # or the launcher is process 1, and immune
    template = {"metadata": {"labels": {LABEL: name}}, "spec": pod}
    least = {"minReplicas": workload.min_workers} if workload.min_workers else {}
    spec = {"roles": {"worker": {"replicas": workload.workers, **least, "template": template}}}
    return [
        {"apiVersion": "keepstep.dev/v1", "kind": "TrainingJob", "metadata": _metadata(name), "spec": spec}
    ]


def indexed_job(name: str, workload: Workload, node: str) -> list[Json]:
    hosts = " ".join(f"{name}-{index}.{name}" for index in range(workload.workers))
    script = "torch_stock" if workload.in_torch else "stock"
    # The handler asks a cloud's metadata server where it runs.
    pod = _worker(name, workload, node, script, HOSTS=hosts, GCE_METADATA_IP="127.0.0.1:1")
    # Process 1 could not kill itself.
    pod |= {"restartPolicy": "OnFailure", "subdomain": name, "shareProcessNamespace": bool(workload.kill)}
    spec = {
        "completionMode": "Indexed",
        "completions": workload.workers,
        "parallelism": workload.workers,
        "backoffLimit": 1000,
        "template": {"metadata": {"labels": {LABEL: name}}, "spec": pod},
    }
    service = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {LABEL: name}}
    return [
        {"apiVersion": "v1", "kind": "Service", "metadata": _metadata(name), "spec": service},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": _metadata(name), "spec": spec},
    ]


def _script(workload: Workload) -> str:
    if workload.model:
        return "real_torch" if workload.in_torch else "real_keras"
    if workload.shards:
        return "torch_keepstep" if workload.in_torch else "with_shards"
    return "with_keepstep"


def _worker(name: str, workload: Workload, node: str, script: str, **variables: str) -> Json:
    variables |= {
        "STEP_SECONDS": str(workload.step_seconds),
        "EVERY_STEPS": str(workload.every_steps),
        "FROZEN_MEGABYTES": str(workload.frozen_megabytes),
        "KILL": workload.kill,
        "MODEL": workload.model,
        "COMPILES": "true" * workload.compiles,
        "LOGGED": str(workload.logged),
        "TRIAL_FOLDER": f"{SHARED}/{name}",
    }
    container = {
        "command": ["python", "-m", f"{_PACKAGE}.{script}"],
        "workingDir": "/scripts",
        **({"image": "keepstep/torch:dev"} if workload.in_torch else {}),
        "env": [{"name": name, "value": value} for name, value in variables.items()],
        # The node has two.
        "resources": {} if workload.has_spare_slot else {"limits": {"nvidia.com/gpu": "1"}},
    }
    return _pod(node, container) | {"terminationGracePeriodSeconds": workload.notice_seconds}


def _pod(node: str, container: Json) -> Json:
    mounts = [
        {"name": "shared", "mountPath": SHARED},
        {"name": "scripts", "mountPath": f"/scripts/{_PACKAGE.replace('.', '/')}"},
    ]
    return {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": [
            {"name": "trainer", "image": "keepstep/worker:dev", "volumeMounts": mounts, **container}
        ],
        "volumes": [
            {"name": "shared", "hostPath": {"path": "/var/lib/keepstep-bench", "type": "DirectoryOrCreate"}},
            {"name": "scripts", "configMap": {"name": _SCRIPTS}},
        ],
    }


def _metadata(name: str) -> Json:
    return {"name": name, "labels": {LABEL: name}}
