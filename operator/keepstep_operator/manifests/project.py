"""What a pod needs for its job's code and inputs. A job that has neither gets nothing from here."""

import json
import math
from pathlib import PurePosixPath

from keepstep.protocol import names, project
from keepstep_operator.manifests.access import Access
from keepstep_operator.manifests.agent import DISK, staging_size
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.quantity import amount_or_zero, amounts_of

CODE_DIR = "/workspace"
INPUT_DIR = "/inputs"
# Linux takes 128 KiB in one variable.
MOST_RECORD_BYTES = 100_000


def taken_folder(job: TrainingJob, spec: Json) -> str | None:
    """One for the code or the inputs, at which the template mounts a volume of its own."""
    mounts = names.find_trainer(spec["containers"]).get("volumeMounts") or ()
    own = {PurePosixPath(each["mountPath"]) for each in mounts}
    needed = ((CODE_DIR, job.spec.code), (INPUT_DIR, job.spec.inputs))
    return next((folder for folder, content in needed if content and PurePosixPath(folder) in own), None)


def extend_trainer(job: TrainingJob, trainer: Json) -> Json:
    """Adds its mounts, and returns its variables."""
    mounts, variables = trainer.setdefault("volumeMounts", []), {}
    if code := job.spec.code:
        mounts.append({"name": names.POD_VOLUME, "mountPath": CODE_DIR, "subPath": project.WORKSPACE})
        trainer.setdefault("workingDir", CODE_DIR)
        variables[names.CODE_DIR] = CODE_DIR
        if code.requirements:
            variables |= {names.REQUIREMENTS: code.requirements, names.IMAGE: trainer["image"]}
    if job.spec.inputs:
        mounts.append(
            {"name": names.POD_VOLUME, "mountPath": INPUT_DIR, "subPath": project.INPUTS, "readOnly": True}
        )
        variables[names.INPUT_DIR] = INPUT_DIR
    return variables


def extend_access(job: TrainingJob, spec: Json, access: Access) -> None:
    """For the agent."""
    if code := job.spec.code:
        access.variables[names.CODE_SHA256] = code.sha256
        access.variables[names.REQUIREMENTS] = code.requirements
        access.variables[names.JOB_RECORD] = _record(job)
        if code.config_map_name:
            folder = access.mount("keepstep-code", {"configMap": {"name": code.config_map_name}})
            access.variables[names.CODE_FILE] = f"{folder}/{project.ARCHIVE}"
    if inputs := job.spec.inputs:
        access.variables[names.INPUTS] = json.dumps({each.name: each.url for each in inputs})
        access.variables[names.DISK_LIMIT] = _disk_limit(spec)
        for number, each in enumerate(inputs):
            if each.storage:
                access.grant(each.storage, each.url, f"keepstep-input-{number}", names.input_prefix(number))


def _record(job: TrainingJob) -> str | None:
    own = job.metadata
    metadata = {"name": own.name, "uid": own.uid, "creationTimestamp": own.creation_timestamp.isoformat()}
    text = json.dumps({"metadata": metadata, "spec": job.spec.to_api()}, separators=(",", ":"))
    return text if len(text) <= MOST_RECORD_BYTES else None


def _disk_limit(spec: Json) -> int | None:
    """Beyond it the kubelet would evict the pod, however much room the node has."""
    volumes = spec.get("volumes", [])
    is_own_disk = any(each["name"] == names.POD_VOLUME and "ephemeral" in each for each in volumes)
    of_containers = sum(amounts_of(each, "limits").get(DISK, 0) for each in spec["containers"])
    limit = amount_or_zero(staging_size(spec)) or of_containers
    return int(limit) if 0 < limit < math.inf and not is_own_disk else None
