"""A job's pods and their Service. A pod is the user's template, plus the launcher and the agent."""

import copy
import json
import math
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from keepstep.protocol import folder, names
from keepstep.protocol.frameworks import default_variables, group_variables
from keepstep.protocol.records import Action, Assignment
from keepstep.protocol.slot import Slot
from keepstep_operator.manifests import naming, project
from keepstep_operator.manifests.access import access_for
from keepstep_operator.manifests.agent import build_agent
from keepstep_operator.manifests.gang import join_gang
from keepstep_operator.manifests.kueue import join_queue
from keepstep_operator.manifests.mesh import ask_for_native_sidecar
from keepstep_operator.manifests.ports import choose_ports, declare_ports
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.elastic import Newcomer
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.members import indexes_by_role
from keepstep_operator.resource.quantity import amounts_of
from keepstep_operator.resource.spec import Role

POD_DIR = "/keepstep"
ASSIGNMENT_DIR = "/keepstep-assignment"
REPORT_FILE = "/dev/termination-log"
SHARED_MEMORY = "/dev/shm"
GRPC_OPTIONS = "TF_GRPC_DEFAULT_OPTIONS"

# However many of these a container has, CUDA may show it only one device.
_GPU_SHARES = (f"{names.GPU_RESOURCE}.shared", "nvidia.com/mig-")
# Two ways to say one thing, so either in the spec overrides both in the template.
_INTERVALS = {names.EVERY_STEPS, names.EVERY_SECONDS}
_VOLUMES: list[Json] = [
    {"name": names.POD_VOLUME, "emptyDir": {}},
    {
        "name": "keepstep-assignment",
        "downwardAPI": {
            "items": [
                {
                    "path": "assignment",
                    "fieldRef": {"fieldPath": f"metadata.annotations['{names.ASSIGNMENT_ANNOTATION}']"},
                }
            ]
        },
    },
]
_MOUNTS: list[Json] = [
    {"name": names.POD_VOLUME, "mountPath": POD_DIR},
    {"name": "keepstep-assignment", "mountPath": ASSIGNMENT_DIR, "readOnly": True},
]


def build_pod(job: TrainingJob, slot: Slot, attempt: int) -> Json:
    return build_pods(job, [slot], attempt)[0]


def build_pods(job: TrainingJob, slots: Sequence[Slot], attempt: int) -> list[Json]:
    """Names the peers once, which for a large job takes longer than all else in a pod."""
    # An evaluator outlives the trainers, so the spec may have changed since their last attempt.
    members = job.slots if naming.EVALUATOR in slots else job.members
    # What Start would say, for a script that has no launcher to read it.
    peers = Assignment(attempt, Action.START, cluster_by_name(job, members), members=indexes_by_role(members))
    return [_build(job, slot, attempt, peers, _first_assignment(job, slot, peers)) for slot in slots]


def build_newcomers(job: TrainingJob, newcomers: Iterable[Newcomer], told: Assignment) -> list[Json]:
    """An elastic job's pods know no peers until they are told to start."""

    def build(slot: Slot, serial: int) -> Json:
        cluster = {slot.role: [_address(job, slot, serial)]}
        alone = Assignment(told.attempt, Action.START, cluster, members=indexes_by_role([slot]))
        return _build(job, slot, serial, alone, told)

    return [build(Slot(names.WORKER, each.index), int(each.pod.rpartition("-")[2])) for each in newcomers]


def runs_launcher(job: TrainingJob, spec: Json) -> bool:
    return job.spec.launcher == "Auto" and bool(names.find_trainer(spec["containers"]).get("command"))


def _build(job: TrainingJob, slot: Slot, serial: int, peers: Assignment, told: Assignment) -> Json:
    """`serial` sets it apart from the slot's other pods. Unless the job is elastic, it is the attempt."""
    attempt = told.attempt
    role: Role = getattr(job.spec.roles, slot.role)
    template = copy.deepcopy(role.template)
    spec = template["spec"]
    name = naming.pod_name(job, slot, serial)
    trainer = names.find_trainer(spec["containers"])
    has_launcher = runs_launcher(job, spec)

    shared = {**_pod_variables(job, slot, attempt), names.REPORT_BYTES: _report_bytes(spec)}
    ports = choose_ports(job, slot, serial)
    of_project = project.extend_trainer(job, trainer)
    _extend_trainer(trainer, job, slot, {**shared, **_identity(job, slot, peers, ports.peer), **of_project})
    _bypass_proxy(trainer)
    _widen_shared_memory(spec, trainer)
    if has_launcher:
        _wrap_command(trainer)
    if role.gpus:
        give_gpus(trainer, role.gpus)
    if not (job.status.agent and job.status.agent.simulated_gpus):
        _state_gpus(trainer)
    _add_defaults(trainer, default_variables(job.spec.framework, _gpus_of(trainer)))

    spec.update(restartPolicy="Never", hostname=name, subdomain=job.metadata.name)
    # On the host's network that policy means the node's resolver, which knows neither peers nor Services.
    if spec.get("hostNetwork") and (spec.get("dnsPolicy") or "ClusterFirst") == "ClusterFirst":
        spec["dnsPolicy"] = "ClusterFirstWithHostNet"
    access = access_for(job, warm_start=slot != naming.EVALUATOR)
    project.extend_access(job, spec, access)
    own = {each["name"] for each in spec.get("volumes", [])}
    added = (each for each in _VOLUMES if each["name"] not in own)
    spec["volumes"] = [*spec.get("volumes", []), *added, *access.volumes]
    for container in spec.get("initContainers", []):
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    agent = build_agent(job, spec, trainer, ports.agent)
    variables = {**shared, **_agent_variables(job, slot, has_launcher), **access.variables}
    agent.update(env=[*_env(variables), *access.secret_variables], volumeMounts=[*_MOUNTS, *access.mounts])
    declare_ports(spec, trainer, agent, ports)
    # Last, so that the template's own sidecars are up before the agent needs the network.
    spec["initContainers"] = [*spec.get("initContainers", []), agent]
    for secret in job.status.agent.image_pull_secrets if job.status.agent else ():
        if {"name": secret} not in (pull_secrets := spec.get("imagePullSecrets") or []):
            spec["imagePullSecrets"] = [*pull_secrets, {"name": secret}]

    metadata = naming.owned_metadata(job, name)
    given = template.get("metadata", {})
    metadata["labels"] = {
        **access.labels,
        **given.get("labels", {}),
        **metadata["labels"],
        names.ROLE_LABEL: slot.role,
        names.INDEX_LABEL: str(slot.number),
        names.ATTEMPT_LABEL: str(attempt),
    }
    metadata["annotations"] = {
        "kubectl.kubernetes.io/default-container": trainer["name"],
        "prometheus.io/scrape": "true",
        "prometheus.io/port": str(ports.agent),
        **ask_for_native_sidecar(given.get("annotations", {})),
        **given.get("annotations", {}),
        naming.TRAINER_ANNOTATION: trainer["name"],
        naming.LAUNCHER_ANNOTATION: str(has_launcher).lower(),
        names.ASSIGNMENT_ANNOTATION: told.to_json(),
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    join_gang(pod, job, slot, attempt)
    join_queue(pod, job, slot)
    return pod


def _identity(job: TrainingJob, slot: Slot, peers: Assignment, port: int) -> dict[str, str]:
    identity = peers.variables_for(slot, job.spec.framework)
    if job.spec.tf_config == "None":
        del identity[names.TF_CONFIG]
    if slot == naming.EVALUATOR:
        identity |= group_variables(job.spec.framework, f"127.0.0.1:{port}", 0, 1)
    return identity


def build_service(job: TrainingJob) -> Json:
    """Headless, to give each pod a name in DNS."""
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": naming.owned_metadata(job, job.metadata.name),
        "spec": {
            "clusterIP": "None",
            # Workers must find each other before any of them can be ready.
            "publishNotReadyAddresses": True,
            "selector": {names.JOB_LABEL: job.metadata.name},
            # A mesh that took it for gRPC would route by host name, and peers call each other by address.
            "ports": [{"name": "tensorflow", "port": names.TENSORFLOW_PORT, "appProtocol": "tcp"}],
        },
    }


def cluster_by_name(job: TrainingJob, members: Iterable[Slot]) -> dict[str, list[str]]:
    """The peers by DNS name. The pod's search path supplies the namespace and the cluster's domain."""
    return naming.cluster({slot: _address(job, slot, job.status.attempt) for slot in members})


def _address(job: TrainingJob, slot: Slot, serial: int) -> str:
    return f"{naming.pod_name(job, slot, serial)}.{job.metadata.name}:{choose_ports(job, slot, serial).peer}"


def _first_assignment(job: TrainingJob, slot: Slot, peers: Assignment) -> Assignment:
    attempt = peers.attempt
    if slot == naming.EVALUATOR:
        deadline = job.spec.progress_deadline_seconds
        return Assignment(attempt, Action.START, peers.cluster, progress_deadline_seconds=deadline)
    spec, can_wait = job.spec, any(each.can_wait for each in job.status.attempts[-1:])
    starts_early = can_wait and spec.restart_strategy != "Recreate" and not spec.roles.ps
    return Assignment(attempt, Action.PREPARE, successor=attempt if starts_early else None)


def _report_bytes(spec: Json) -> int:
    """With room for the agent, and for the two containers that a service mesh adds."""
    containers = len(spec["containers"]) + len(spec.get("initContainers", [])) + 3
    return min(folder.REPORT_BYTES, folder.POD_REPORT_BYTES // containers)


def give_gpus(trainer: Json, gpus: int) -> None:
    resources = trainer.setdefault("resources", {})
    resources.setdefault("limits", {})[names.GPU_RESOURCE] = str(gpus)
    resources.get("requests", {}).pop(names.GPU_RESOURCE, None)


def _state_gpus(trainer: Json) -> None:
    """So that the pod can check that it sees them. A template that sets the variable itself has its way."""
    if count := _gpus_of(trainer):
        _add_defaults(trainer, {names.GPUS: count})


def _gpus_of(trainer: Json) -> int:
    limits = amounts_of(trainer, "limits")
    has_share = any(name.startswith(_GPU_SHARES) and amount for name, amount in limits.items())
    whole = limits.get(names.GPU_RESOURCE, 0)
    return int(whole) if 1 <= whole < math.inf else int(has_share)


def _add_defaults(trainer: Json, variables: Json) -> None:
    own = {each["name"] for each in trainer["env"]}
    trainer["env"][:0] = _env({name: value for name, value in variables.items() if name not in own})


def _extend_trainer(trainer: Json, job: TrainingJob, slot: Slot, variables: Json) -> None:
    checkpoints, objective = job.spec.checkpoints, job.spec.objective
    warm_start = None if slot == naming.EVALUATOR else job.spec.warm_start
    report_at = objective.report_at if objective else None
    ours = {
        **variables,
        **{names.PARAMETER_PREFIX + name.upper(): value for name, value in job.spec.parameters.items()},
        names.PARAMETERS: json.dumps(job.spec.parameters, ensure_ascii=False),
        names.EVERY_STEPS: checkpoints.every_steps,
        names.EVERY_SECONDS: checkpoints.every_seconds,
        names.OBJECTIVE_METRIC: objective and objective.metric,
        names.OBJECTIVE_GOAL: objective and objective.goal,
        names.OBJECTIVE_REPORT_AT: ",".join(map(str, report_at)) if report_at else None,
        names.CHECKPOINT_DIR: f"{POD_DIR}/{folder.MIRRORED}",
        names.WARM_START_STATE: warm_start and warm_start.state,
    }
    own = {each["name"] for each in trainer.get("env", [])}
    if names.PARAMETERS in own and not job.spec.parameters:
        del ours[names.PARAMETERS]
    taken = {name for name, value in ours.items() if value is not None}
    taken |= _INTERVALS if taken & _INTERVALS else set()
    # Ours come first, so that the user's variables can refer to them.
    trainer["env"] = [*_env(ours), *(each for each in trainer.get("env", []) if each["name"] not in taken)]
    trainer["volumeMounts"] = [*trainer.get("volumeMounts", []), *_MOUNTS]
    trainer.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def _bypass_proxy(trainer: Json) -> None:
    """gRPC would send the peers' traffic to `https_proxy`, which an image or a webhook may set unseen.

    Listing them in `no_grpc_proxy` would hide the user's `no_proxy`, which gRPC reads only in its absence.
    This option applies to TensorFlow's channels alone.
    """
    option = "grpc.enable_http_proxy"
    own = next((each for each in trainer["env"] if each["name"] == GRPC_OPTIONS), None)
    if own is None:
        trainer["env"].insert(0, {"name": GRPC_OPTIONS, "value": f"{option}=0"})
    elif not own.get("valueFrom") and option not in (given := own.get("value") or ""):
        own["value"] = f"{given},{option}=0".lstrip(",")


def _widen_shared_memory(spec: Json, trainer: Json) -> None:
    """The runtime's 64 MiB are too few for NCCL and for data loaders. This counts as the pod's memory."""
    mounted = (PurePosixPath(each.get("mountPath", "")) for each in trainer["volumeMounts"])
    if not spec.get("hostIPC") and PurePosixPath(SHARED_MEMORY) not in mounted:
        volume = {"name": "keepstep-shm", "emptyDir": {"medium": "Memory"}}
        spec["volumes"] = [*spec.get("volumes", []), volume]
        trainer["volumeMounts"].append({"name": volume["name"], "mountPath": SHARED_MEMORY})


def _wrap_command(trainer: Json) -> None:
    program = trainer["command"][0]
    python = program if PurePosixPath(program).name.rstrip("0123456789.") == "python" else "python3"
    trainer["command"] = [python, f"{POD_DIR}/{folder.LIBRARY}/{folder.LAUNCHER}", *trainer["command"]]
    trainer["terminationMessagePath"] = REPORT_FILE
    limit = {"resourceFieldRef": {"resource": "limits.memory"}}
    trainer["env"].insert(0, {"name": names.MEMORY_LIMIT, "valueFrom": limit})


def _agent_variables(job: TrainingJob, slot: Slot, has_launcher: bool) -> Json:
    keep, objective = job.spec.checkpoints.keep, job.spec.objective
    return {
        names.JOB_NAME: job.metadata.name,
        names.JOB_NAMESPACE: job.metadata.namespace,
        names.IS_LEADER: str(slot == job.leader).lower(),
        names.HAS_LAUNCHER: str(has_launcher).lower(),
        names.KEEP_LAST: keep.last,
        names.KEEP_BEST: keep.best,
        names.KEEP_EVERY_STEPS: keep.every_steps,
        names.OBJECTIVE_METRIC: objective and objective.metric,
        names.OBJECTIVE_GOAL: objective and objective.goal,
    }


def _pod_variables(job: TrainingJob, slot: Slot, attempt: int) -> Json:
    return {
        names.JOB_UID: job.metadata.uid,
        names.HAS_EVALUATOR: "true" if job.spec.roles.evaluator else None,
        names.FRAMEWORK: None if job.spec.framework == names.TENSORFLOW else job.spec.framework,
        names.ATTEMPT: attempt,
        names.ROLE: slot.role,
        names.INDEX: slot.number,
        names.POD_DIR: POD_DIR,
        names.ASSIGNMENT_FILE: f"{ASSIGNMENT_DIR}/assignment",
        names.REPORT_FILE: REPORT_FILE,
    }


def _env(variables: Json) -> list[Json]:
    # The kubelet would expand $(NAME) in a value, and turns $$ back into $.
    return [
        {"name": name, "value": str(value).replace("$", "$$")}
        for name, value in variables.items()
        if value is not None
    ]
