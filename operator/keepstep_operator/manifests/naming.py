"""Slots, and the names and labels of what a job owns."""

import hashlib
import json
from typing import NamedTuple

from keepstep.protocol import names
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import API_VERSION, KIND, TrainingJob

TRAINER_ANNOTATION = f"{names.GROUP}/trainer"
LAUNCHER_ANNOTATION = f"{names.GROUP}/launcher"
AGENT_CONTAINER = "keepstep-agent"


class Slot(NamedTuple):
    """A place in the job, which one pod fills in each attempt."""

    role: str
    number: int

    def __str__(self) -> str:
        return f"{self.role}-{self.number}"


LEADER = Slot(names.WORKER, 0)


def slots(job: TrainingJob) -> list[Slot]:
    return [Slot(names.WORKER, number) for number in range(job.spec.roles.worker.replicas)]


def pod_name(job: TrainingJob, slot: Slot, attempt: int) -> str:
    return f"{job.metadata.name}-{slot}-{attempt}"


def spec_hash(job: TrainingJob) -> str:
    """Changes when the pods must. Defaults are left out, so that a field added later restarts nobody."""
    spec = job.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude={"backoff_limit"})
    return hashlib.sha256(json.dumps(spec, sort_keys=True).encode()).hexdigest()[:12]


def owned_metadata(job: TrainingJob, name: str) -> Json:
    return {
        "name": name,
        "namespace": job.metadata.namespace,
        "labels": {names.JOB_LABEL: job.metadata.name, "app.kubernetes.io/managed-by": "keepstep"},
        "ownerReferences": [
            {
                "apiVersion": API_VERSION,
                "kind": KIND,
                "name": job.metadata.name,
                "uid": job.metadata.uid,
                "controller": True,
                "blockOwnerDeletion": True,
            }
        ],
    }


def owner_uid(manifest: Json) -> str | None:
    owners = manifest["metadata"].get("ownerReferences") or []
    return next((owner["uid"] for owner in owners if owner.get("controller") and owner["kind"] == KIND), None)
