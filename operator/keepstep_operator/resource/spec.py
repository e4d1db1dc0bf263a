"""What a user asks for."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, WithJsonSchema

from keepstep.protocol.records import MAX_METRIC_NAME
from keepstep_operator.resource.base import Json, Model, rule, rules
from keepstep_operator.resource.pod_template import POD_TEMPLATE_SCHEMA

# With the longest job name, this keeps TF_CONFIG under Linux's 128 KiB for one variable.
MAX_REPLICAS = 1000
MAX_INT32 = 2**31 - 1


class Role(Model):
    replicas: int = Field(default=1, ge=1, le=MAX_REPLICAS)
    """How many pods play this role."""

    gpus: int = Field(default=0, ge=0, le=64)
    """GPUs for each pod. Becomes the trainer container's nvidia.com/gpu limit."""

    template: Annotated[Json, WithJsonSchema(POD_TEMPLATE_SCHEMA)]
    """A pod template. The trainer is the container named trainer, else tensorflow, else the first."""


class SingleRole(Role):
    replicas: int = Field(default=1, ge=1, le=1)
    """Always 1."""


class EvaluatorRole(SingleRole):
    wait_seconds: int = Field(default=600, ge=0, le=MAX_INT32)
    """How long the job waits for the evaluator once the trainers have finished."""


class Roles(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                f"!has(self.ps) || self.worker.replicas + self.ps.replicas <= {MAX_REPLICAS}",
                f"worker and ps may have {MAX_REPLICAS} replicas together, or TF_CONFIG would pass 128 KiB",
            )
        )
    )

    worker: Role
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


class Storage(Model):
    url: str = Field(
        max_length=512,
        json_schema_extra=rules(
            rule(
                "self.matches('^s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[A-Za-z0-9_=-][A-Za-z0-9_.=-]*)*/?$')",
                "must look like s3://bucket or s3://bucket/prefix, in letters, digits and _.=-",
            )
        ),
    )
    """s3://bucket/prefix. A run lives under <prefix>/<namespace>/<run>/."""

    endpoint: str | None = Field(
        default=None,
        max_length=300,
        json_schema_extra=rules(
            rule(
                "self.matches('^https?://[^/@?# ]+/?$')",
                "must look like https://host or http://host:port, without a path",
            )
        ),
    )
    """The S3 server's URL. Without it, Amazon S3."""

    region: str | None = Field(default=None, max_length=63)
    """The bucket's region. Without it, the server is asked."""

    secret_name: str = Field(min_length=1, max_length=253)
    """A Secret in the job's namespace with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."""


class Checkpoints(Model):
    model_config = ConfigDict(
        json_schema_extra=rules(
            rule(
                "!(has(self.everySteps) && has(self.everySeconds))",
                "set everySteps or everySeconds, not both",
            ),
            rule(
                "has(self.storage) == has(oldSelf.storage) && (!has(self.storage) || "
                "self.storage == oldSelf.storage)",
                "cannot change, since the job would lose its checkpoints; create a new job",
                fieldPath=".storage",
            ),
        )
    )

    storage: Storage | None = None
    """Where checkpoints go. Without it, the storage that Keepstep was installed with."""

    every_steps: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """Save after every so many steps."""

    every_seconds: int | None = Field(default=None, ge=1, le=MAX_INT32)
    """Save after every so many seconds. With neither interval set, Keepstep chooses one."""


class Spec(Model):
    roles: Roles
    """The job's pods, by role."""

    parameters: dict[str, Annotated[str, Field(max_length=1024)]] = Field(
        default={},
        max_length=64,
        json_schema_extra=rules(
            rule(
                "self.all(name, name.matches('^[a-z][a-z0-9_]{0,62}$'))",
                "names must be lower-case letters, digits and _, starting with a letter",
            )
        ),
    )
    """Text for the script, as run.parameters and as KEEPSTEP_PARAM_<NAME>. Quote numbers."""

    objective: Objective | None = None
    """What makes a checkpoint the best."""

    checkpoints: Checkpoints = Checkpoints()
    """Where and how often the job saves."""

    launcher: Literal["Auto", "None"] = "Auto"
    """Auto wraps the trainer's command, when it has one, in Keepstep's launcher, which needs Python in
    the image. None leaves the command alone."""

    backoff_limit: int = Field(default=3, ge=0, le=MAX_INT32)
    """How many of its own failures the job survives. Preemptions do not count."""
