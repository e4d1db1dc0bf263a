"""The names and labels of what a job owns."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from keepstep.protocol import names
from keepstep.protocol.slot import Slot
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import Metadata, TrainingJob

TRAINER_ANNOTATION = f"{names.GROUP}/trainer"
LAUNCHER_ANNOTATION = f"{names.GROUP}/launcher"
LAST_ATTEMPT_ANNOTATION = f"{names.GROUP}/last-attempt"
REDELIVERED_ANNOTATION = f"{names.GROUP}/redelivered"
RELEASED_ANNOTATION = f"{names.GROUP}/released"

# The fields that can be edited without a restart.
_CONTROLS: dict[str, Any] = {
    "suspend": True,
    "restart_strategy": True,
    "backoff_limit": True,
    "active_deadline_seconds": True,
    "start_deadline_seconds": True,
    "progress_deadline_seconds": True,
    "hang_detection": True,
    "ttl_seconds_after_finished": True,
    "roles": {"evaluator": {"wait_seconds"}},
}

EVALUATOR = Slot(names.EVALUATOR, 0)


def pod_spec(job: TrainingJob, slot: Slot) -> Json:
    """Of that slot's template."""
    spec: Json = getattr(job.spec.roles, slot.role).template["spec"]
    return spec


def cluster(addresses: Mapping[Slot, str]) -> dict[str, list[str]]:
    """As TF_CONFIG has it, from addresses in the order of their ranks."""
    by_role: dict[str, list[str]] = {}
    for slot in sorted(addresses, key=lambda each: each.role):
        by_role.setdefault(slot.role, []).append(addresses[slot])
    return by_role


def pod_name(job: TrainingJob, slot: Slot, attempt: int) -> str:
    return f"{job.metadata.name}-{slot}-{attempt}"


def group_name(job: TrainingJob, slot: Slot, attempt: int) -> str:
    """Of a PodGroup or Workload. The UID keeps it apart from what a deleted namesake has left."""
    kind = "eval-" if slot == EVALUATOR else ""
    return f"{job.metadata.unique_name}-{kind}{attempt}"


def spec_hash(job: TrainingJob) -> str:
    """Changes when the pods must. Defaults are left out, so that a field added later restarts nobody."""
    spec = job.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, exclude=_CONTROLS)
    if job.is_elastic:  # its pods serve at any size
        spec["roles"]["worker"] |= {"replicas": None, "minReplicas": None}
    return digest(spec)


def digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:12]


def owned_metadata(job: TrainingJob, name: str) -> Json:
    labels = {names.JOB_LABEL: job.metadata.name, "app.kubernetes.io/managed-by": "keepstep"}
    return {"name": name, "labels": labels, **owned_by(job.metadata, names.JOB_KIND)}


def owned_by(owner: Metadata, kind: str) -> Json:
    reference = {"apiVersion": names.API_VERSION, "kind": kind, "name": owner.name, "uid": owner.uid}
    references = [{**reference, "controller": True, "blockOwnerDeletion": True}]
    return {"namespace": owner.namespace, "ownerReferences": references}


def owner_uid(manifest: Json, kind: str = names.JOB_KIND) -> str | None:
    owners = manifest["metadata"].get("ownerReferences") or []
    return next((each["uid"] for each in owners if each.get("controller") and each["kind"] == kind), None)
