"""What a user asks for."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from keepstep.protocol.names import GPU_RESOURCE, MAX_REPLICAS
from keepstep.protocol.records import MAX_METRIC_NAME
from keepstep_operator.resource.base import Json, Model, checked_by, rule, rules, unchanging
from keepstep_operator.resource.pod_template import POD_TEMPLATE_SCHEMA
from keepstep_operator.resource.project import MAX_INPUTS, Code, Input
from keepstep_operator.resource.status import Strategy
from keepstep_operator.resource.storage import RunName, Storage, WarmStart

MAX_INT32 = 2**31 - 1
MAX_MEASUREMENTS = 10
MAX_PARAMETERS = 64
PARAMETER_NAMES = rule(
    "self.all(name, name.matches('^[a-z][a-z0-9_]{0,62}$'))",
    "names must be lower-case letters, digits and _, starting with a letter",
)

_BY_NAME: Json = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}

Scheduler = Literal["Volcano", "Coscheduling"]


class Role(Model):
    replicas: int = Field(default=1, ge=1, le=MAX_REPLICAS)
    """How many pods play this role."""

    gpus: int = Field(default=0, ge=0, le=64)
    """GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit. A chief that trains with
    the workers needs as many as they have."""

    template: Annotated[Json, WithJsonSchema(POD_TEMPLATE_SCHEMA)]
    """A pod template. The trainer is the container named trainer, else tensorflow, else the first."""


class WorkerRole(Role):
    model_config = checked_by(
        rule(
            "!has(self.minReplicas) || self.minReplicas <= self.replicas",
            "must be at most replicas",
            fieldPath=".minReplicas",
        )
    )

    replicas: int = Field(default=1, ge=0, le=MAX_REPLICAS)
    """How many pods play this role. 0 only beside a chief."""

    min_replicas: int | None = Field(default=None, ge=1, le=MAX_REPLICAS)
    """Makes the job elastic: it trains with as many workers as it can get, from this many to replicas. Its
    script must use the library."""


class SingleRole(Role):
    replicas: int = Field(default=1, ge=1, le=1)
    """Always 1."""


class EvaluatorRole(SingleRole):
    wait_seconds: int = Field(default=600, ge=0, le=MAX_INT32)
    """How long the job waits for the evaluator once the trainers have finished."""


class Roles(Model):
    model_config = checked_by(
        rule(
            f"!has(self.ps) || self.worker.replicas + self.ps.replicas <= {MAX_REPLICAS}",
            f"worker and ps may have {MAX_REPLICAS} replicas together, or TF_CONFIG would pass 128 KiB",
        ),
        rule(
            "self.worker.replicas > 0 || has(self.chief)",
            "must be at least 1 without a chief. To free the pods, set spec.suspend",
            fieldPath=".worker.replicas",
        ),
    )

    worker: WorkerRole
    """The pods that train. Without a chief, worker 0 is the leader."""

    chief: SingleRole | None = None
    """The leader. It trains with the workers, or with ps in the job coordinates them."""

    ps: Role | None = None
    """Parameter servers. With them, the job is finished when the leader is."""

    evaluator: EvaluatorRole | None = None
    """Scores each checkpoint. It is replaced alone, and never restarts the others."""


class Objective(Model):
    metric: str = Field(min_length=1, max_length=MAX_METRIC_NAME)
    """A metric that the script logs, such as val_loss."""

    goal: Literal["Minimize", "Maximize"] = "Minimize"
    """Which way is better."""


class JobObjective(Objective):
    report_at: list[Annotated[int, Field(ge=1, le=MAX_INT32)]] | None = Field(
        default=None, max_length=MAX_MEASUREMENTS
    )
    """Which of the metric's logged values go into status.measurements, counted from 1. An adaptive sweep
    sets it."""


class Keep(Model):
    last: int = Field(default=3, ge=1, le=MAX_INT32)
    """So many of the newest that can be resumed from."""

    best: int = Field(default=1, ge=1, le=MAX_INT32)
    """So many of the best by the objective."""

    every_steps: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """The first at or after each multiple of so many steps."""


class Checkpoints(Model):
    model_config = checked_by(
        rule(
            "!(has(self.everySteps) && has(self.everySeconds))",
            "set everySteps or everySeconds, not both",
        ),
        unchanging("storage", "the job would lose its checkpoints"),
        unchanging("run", "the job would lose its checkpoints"),
    )

    run: RunName | None = None
    """Name an earlier job's run to continue it. Without it, the job's name and part of its UID."""

    storage: Storage | None = None
    """Where checkpoints go. Without it, the storage that Keepstep was installed with."""

    every_steps: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """Save after every so many steps."""

    every_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """Save after every so many seconds. With neither interval set, Keepstep chooses one."""

    keep: Keep = Keep()
    """Which checkpoints stay. The others are deleted once a newer one is committed."""


class Gang(Model):
    model_config = checked_by(
        rule(
            "!has(self.queue) || self.scheduler == 'Volcano'",
            "only Volcano has queues; for Kueue, give the job the label kueue.x-k8s.io/queue-name",
            fieldPath=".queue",
        )
    )

    scheduler: Scheduler
    """Volcano, or the Coscheduling plugin of scheduler-plugins. A template's schedulerName is kept."""

    queue: str | None = Field(default=None, max_length=253, pattern="^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$")
    """Volcano's queue. Without it, the one named default."""


def _has_the_volume(role: str) -> Json:
    spec, storage = f"self.roles.{role}.template.spec", "self.checkpoints.storage"
    return rule(
        f"!has(self.roles.{role}) || !has({storage}) || !has({storage}.volumeName) || "
        f"(has({spec}.volumes) && "
        f"{spec}.volumes.exists(each, each.name == {storage}.volumeName && !has(each.emptyDir)))",
        f"must name a volume of the {role}'s template that outlives the pod, so no emptyDir",
        fieldPath=".checkpoints.storage.volumeName",
    )


def _gpus_agree(spec: str) -> str:
    """Or the spec does not say that chief and workers train together, or how many GPUs they have."""
    chief, worker = f"{spec}.roles.chief", f"{spec}.roles.worker"
    limit = f"each.resources.limits.{GPU_RESOURCE.replace('.', '__dot__').replace('/', '__slash__')}"
    in_template = (
        f"({role}.gpus == 0 && {role}.template.spec.containers.exists(each, "
        f"has(each.resources) && has(each.resources.limits) && has({limit})))"
        for role in (chief, worker)
    )
    apart = (
        f"!has({chief})",
        f"has({spec}.roles.ps)",
        f"{worker}.replicas == 0",
        f"{spec}.launcher == 'None'",
    )
    return f"({' || '.join((*apart, f'{chief}.gpus == {worker}.gpus', *in_template))})"


_UNEQUAL_GPUS = (
    f"must equal the workers' gpus, since they train together. If this chief does not train, "
    f"set {GPU_RESOURCE} in its container's limits instead, even to 0"
)


def equal_gpus_at_creation(path: str) -> Json:
    """For the whole object, whose spec is at `path`. One that has a status may be older than this rule.

    Kubernetes 1.29 has no other way to spare it, and would refuse each write of its status.
    """
    expression = f"has(self.status) || {_gpus_agree(f'self{path}')}"
    return rule(expression, _UNEQUAL_GPUS, fieldPath=f"{path}.roles.chief.gpus")


def _elastic_only_if(expression: str, message: str) -> Json:
    path = ".roles.worker.minReplicas"
    return rule(f"!has(self{path}) || {expression}", message, fieldPath=path)


_ELASTIC_RULES = (
    _elastic_only_if("!has(self.roles.ps)", "cannot be used with ps, since only synchronous jobs resize"),
    _elastic_only_if(
        "!has(self.roles.chief)",
        "cannot be used with a chief, since any worker may be lost: remove the chief",
    ),
    _elastic_only_if("!has(self.gang)", "cannot be used with gang, which places all pods or none"),
    _elastic_only_if("self.launcher == 'Auto'", "needs the launcher, which resizes the job: remove launcher"),
    _elastic_only_if(
        "self.restartStrategy != 'Recreate'",
        "cannot be used with restartStrategy Recreate, since a resize keeps the pods that stay",
    ),
)


class Spec(Model):
    model_config = checked_by(
        unchanging("warmStart", "its source is fixed at the first start"),
        unchanging("gang", "the job's PodGroups belong to that scheduler and queue"),
        rule(
            "self.tfConfig == 'Auto' || (self.launcher == 'None' && self.roles.worker.replicas == 1 && "
            "!has(self.roles.chief) && !has(self.roles.ps) && !has(self.roles.evaluator))",
            "may be None only for one worker without the launcher: remove it",
            fieldPath=".tfConfig",
        ),
        rule(
            f"{_gpus_agree('self')} || !{_gpus_agree('oldSelf')}",
            _UNEQUAL_GPUS,
            fieldPath=".roles.chief.gpus",
        ),
        rule(
            "self.framework == 'TensorFlow' || !has(self.roles.ps)",
            "only TensorFlow has parameter servers: remove them, or spec.framework",
            fieldPath=".roles.ps",
        ),
        rule(
            "!has(self.code) || self.launcher == 'Auto'",
            "needs the launcher, which unpacks it: remove launcher",
            fieldPath=".code",
        ),
        *_ELASTIC_RULES,
        *map(_has_the_volume, Roles.model_fields),
    )

    roles: Roles
    """The job's pods, by role."""

    framework: Literal["TensorFlow", "PyTorch", "JAX"] = "TensorFlow"
    """What the script trains with. With PyTorch and JAX it gets the variables by which torchrun,
    init_process_group and jax.distributed.initialize find their peers."""

    parameters: dict[str, Annotated[str, Field(max_length=1024)]] = Field(
        default={}, max_length=MAX_PARAMETERS, json_schema_extra=rules(PARAMETER_NAMES)
    )
    """Text for the script, as run.parameters and as KEEPSTEP_PARAM_<NAME>. Quote numbers."""

    code: Code | None = None
    """A snapshot of a project's files, as keepstep submit makes it. Every attempt runs that snapshot."""

    inputs: list[Input] | None = Field(default=None, max_length=MAX_INPUTS, json_schema_extra=_BY_NAME)
    """Data that is downloaded into each pod before its script starts. A run goes on reading the versions
    that it first saw."""

    objective: JobObjective | None = None
    """What makes a checkpoint the best."""

    checkpoints: Checkpoints = Checkpoints()
    """Where and how often the job saves."""

    warm_start: WarmStart | None = None
    """Another run's checkpoint to begin with, until the job has one of its own."""

    launcher: Literal["Auto", "None"] = "Auto"
    """Auto wraps the trainer's command, when it has one, in Keepstep's launcher, which needs Python in
    the image. None leaves the command alone."""

    tf_config: Literal["Auto", "None"] = "Auto"
    """None leaves TF_CONFIG to the template and the image, as a TFJob of one pod does."""

    restart_strategy: Strategy = "Handover"
    """How a script that uses the library is restarted. InPlace keeps the pods that are sound. Handover also
    trains on after an eviction, until the next attempt's processes wait beside the running ones. Recreate
    replaces every pod."""

    gang: Gang | None = None
    """The scheduler that places all pods of an attempt at once, or none of them."""

    backoff_limit: int = Field(default=3, ge=0, le=MAX_INT32)
    """How many of its own failures the job survives. Preemptions do not count, and a checkpoint well past
    the failures refills it."""

    suspend: bool = False
    """True saves the job and deletes its pods. False resumes it."""

    start_deadline_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """The job fails unless it trains within so long of its creation, or of the end of a suspension."""

    active_deadline_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """The job is saved and fails unless it finishes within so long, counted likewise."""

    progress_deadline_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """An attempt that makes no progress for so long leaves its Python stacks, and counts as a failure."""

    hang_detection: Literal["Auto", "None"] = "Auto"
    """With Auto, a library job that stands idle for far longer than its own pace is restarted, for free."""

    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=MAX_INT32)
    """The job and its pods are deleted so long after it has succeeded or failed. Its checkpoints stay."""
