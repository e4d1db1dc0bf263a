"""The likely fix for a job that has failed, does not get on, or pauses for long."""

import re
from collections.abc import Iterator
from datetime import datetime, timezone

from keepstep.protocol.names import CHIEF, POD_VOLUME, PS
from keepstep.protocol.status import PREEMPTIONS, Cause, ConditionType, JobPhase, Reason
from keepstep_client.diagnose.restarts import restarts_of
from keepstep_client.status import Attempt, JobStatus, reason_of

UNSEEN_SECONDS = 15
LONG_PAUSE_SECONDS = 10
IMAGE_TROUBLES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")

_IMAGE = "Check the image's name and tag. A private registry needs imagePullSecrets in the template."
_VOLUME = f"Give the template a {POD_VOLUME} volume that holds several checkpoints."
_ROOM = (
    "No node has room for all pods. Unless an autoscaler is bringing one, ask for less, add nodes, or "
    "tolerate their taints. `keepstep doctor` counts the GPUs."
)
# By the reason of the condition Running.
_WAITS: dict[str, str] = {
    **dict.fromkeys(IMAGE_TROUBLES, _IMAGE),
    Reason.UNSCHEDULABLE: _ROOM,
    Reason.LETTING_GO: _ROOM,
    Reason.QUEUED: "The queue has not admitted the job. Check its quota, and the queue's name.",
    Reason.CREATION_REFUSED: "Correct the template, or the quota or policy that the message names.",
    "CreateContainerConfigError": "Create the Secret or ConfigMap that the message names.",
    "FailedMount": "Create the volume, Secret or ConfigMap that the message names, or correct the template.",
    Reason.AGENT_CRASHED: "`keepstep logs {name} --agent` has the sidecar's output.",
    Reason.AWAITING_SOURCE: "It starts when the source of its warmStart has succeeded.",
    Reason.SUSPENDED: "`keepstep resume {name}` goes on.",
    Cause.START_DEADLINE_EXCEEDED: (
        "Remove what it waited for, or raise startDeadlineSeconds, in a new job."
    ),
    Cause.DEADLINE_EXCEEDED: "Raise activeDeadlineSeconds in a new job.",
}
# By an attempt's cause.
_FAULTS: dict[str, str] = {
    Cause.OOM_KILLED: "Raise the trainer's memory limit, or lower the batch size.",
    Cause.HUNG: (
        "Its stacksUrl shows where it stood. If it was only slow, raise progressDeadlineSeconds, or set "
        "hangDetection to None."
    ),
    Cause.STORAGE_EXCEEDED: _VOLUME,
    Cause.TERMINATED: "Something sent the script SIGTERM. Check the template's liveness probe.",
    Cause.PEER_LOST: (
        "Check that a NetworkPolicy, firewall or service mesh lets the ports in TF_CONFIG through."
    ),
    Cause.NOT_STORED: "Raise terminationGracePeriodSeconds, or use the launcher, which waits for the upload.",
    Cause.CANNOT_RESUME: "`keepstep checkpoints verify {name}` shows what is damaged.",
    Cause.WARM_START_FAILED: "Correct spec.warmStart in a new job.",
    Cause.RUN_TAKEN_OVER: "Two jobs named the same checkpoints.run. Give each its own.",
    Cause.STORAGE_UNSAFE: "Name another store in a new job. `keepstep doctor -f job.yaml` tries it first.",
    Cause.NO_GPU: "`keepstep doctor --gpu -f job.yaml` tries the image on the nodes.",
    Cause.CODE_UNAVAILABLE: "`keepstep rerun {name}` or `keepstep extend {name}` ships the code again.",
    Cause.INPUT_UNAVAILABLE: "Correct the input's URL, or put back what has changed, or start a new run.",
    Cause.INPUTS_TOO_LARGE: "`keepstep rerun {name} --disk SIZE` asks for a node with more room.",
    Cause.REQUIREMENTS_FAILED: "Correct the requirements or the image, and then `keepstep rerun {name}`.",
    Cause.ERROR: "`keepstep logs {name}` has the script's whole output.",
}
# The agent reports these as errors of the store, which works.
_OF_PROJECT = (Cause.CODE_UNAVAILABLE, Cause.INPUT_UNAVAILABLE, Cause.INPUTS_TOO_LARGE)
# By what a failed script said, the most telling first.
_LAST_WORDS = {
    r"No module named 'keepstep'": "Only the launcher brings the library, and it needs a command.",
    r"No module named '([\w.]+)'": (
        "The image lacks {0}. Install it there or with --requirements, or submit the folder that has it."
    ),
    r"the launcher, which|keepstep_launch\.py": "Use an image with Python 3.10, or launcher: None.",
    r"ResourceExhaustedError|RESOURCE_EXHAUSTED": "The device ran out of memory. Lower the batch size.",
    r"Training has diverged": "Lower the learning rate, or look for NaN in the data.",
    r"Cannot resume: ": "The script no longer fits its checkpoint. Undo the change, or start a new run.",
    r"can't open file|FileNotFoundError": (
        "A file is not in the pod. Submit the folder that has it, with --include if git ignores it."
    ),
    r"Read-only file system|PermissionError": "Write to the working folder or /tmp, or mount a volume.",
    r"killed by SIGKILL": "Most likely the node ran out of memory. Request what the trainer needs.",
}
_STORAGE: dict[str, str] = {
    Reason.NO_STORAGE: "Nothing is saved. Set spec.checkpoints.storage in a new job.",
    Reason.STORAGE_ERROR: (
        "Check the bucket, the endpoint, and the keys or identity. `keepstep doctor` tries them."
    ),
    Reason.DISK_FULL: _VOLUME,
    Reason.STORAGE_SLOW: "Save less often, with checkpoints.everySeconds.",
}
# By the reason of the condition NoticeTooShort.
_NOTICE: dict[str, str] = {
    Reason.GRACE_PERIOD: "Raise the template's terminationGracePeriodSeconds.",
    Reason.SPOT_NODE: "Save more often, with checkpoints.everySeconds, or give the nodes a longer notice.",
}
# By the reason of the condition FullSize.
_SIZE: dict[str, str] = {
    **dict.fromkeys(IMAGE_TROUBLES, _IMAGE),
    Reason.UNSCHEDULABLE: "It grows by itself once a node has room. `keepstep doctor` counts the GPUs.",
    Reason.TOO_FEW_SHARDS: "A run keeps its shards. Lower replicas, or start a new run with more shards.",
}


def likely_fixes(job: JobStatus) -> list[str]:
    return list(dict.fromkeys(each.replace("{name}", job.name) for each in _fixes(job)))


def last_fault(job: JobStatus) -> Attempt | None:
    """The job's own last failure, unless it has got past that."""
    for attempt in reversed(job.attempts):
        if attempt.cause in _FAULTS:
            is_behind = job.phase == JobPhase.SUCCEEDED or (job.step or 0) > (attempt.last_step or 0)
            return None if is_behind and job.phase != JobPhase.FAILED else attempt
    return None


def _fixes(job: JobStatus) -> Iterator[str]:
    if not job.conditions and (datetime.now(timezone.utc) - job.created).total_seconds() > UNSEEN_SECONDS:
        yield "No operator has taken the job up. `keepstep doctor` says whether one serves this namespace."
    if (running := reason_of(job, ConditionType.RUNNING)) in _WAITS:
        yield _WAITS[running]
    if job.phase == JobPhase.RUNNING and (size := reason_of(job, ConditionType.FULL_SIZE)) in _SIZE:
        yield _SIZE[size]
    if fault := last_fault(job):
        has_words = fault.cause in (Cause.ERROR, Cause.CANNOT_RESUME)
        said = f"{fault.message}\n{fault.log_tail}" if has_words else ""
        found = ((re.search(words, said), fix) for words, fix in _LAST_WORDS.items())
        yield next((fix.format(*match.groups()) for match, fix in found if match), _FAULTS[str(fault.cause)])
    storing = reason_of(job, ConditionType.CHECKPOINTING)
    if storing in _STORAGE and job.phase != JobPhase.SUCCEEDED and not (fault and fault.cause in _OF_PROJECT):
        yield _STORAGE[storing]
    if (notice := reason_of(job, ConditionType.NOTICE_TOO_SHORT)) in _NOTICE:
        yield _NOTICE[notice]
    if _could_be_elastic(job) and (pause := _longest_pause(job)) > LONG_PAUSE_SECONDS:
        yield (
            f"Losing a worker has paused it for {pause:.0f} s. Submit the next run with --min-workers "
            "(minReplicas): the others then keep their model, and train on without waiting for a machine."
        )
    if reason_of(job, ConditionType.PROGRESSING) == Reason.AGENT_UNREACHABLE:
        yield "Let the operator reach the agents' port, or restarts are slow and progress is unknown."
    if job.phase == JobPhase.FAILED and job.checkpoint and not (fault and fault.cause == Cause.CANNOT_RESUME):
        run = job.raw["status"]["run"]["url"].rpartition("/")[2]
        how = f"give a new job checkpoints.run (or --run) {run}"
        how = "use `keepstep extend {name}`" if "submission" in job.raw["spec"].get("code", {}) else how
        yield f"To go on from step {job.checkpoint.step}, {how}."


def _could_be_elastic(job: JobStatus) -> bool:
    spec, uses_library = job.raw["spec"], ConditionType.EXACT in job.conditions
    is_ruled_out = {CHIEF, PS} & spec["roles"].keys() or spec.get("gang") or _is_queued(job)
    return uses_library and job.workers > 1 and job.min_workers is None and not is_ruled_out


def _is_queued(job: JobStatus) -> bool:
    return any("queue" in each for each in job.raw["status"].get("attempts", []))


def _longest_pause(job: JobStatus) -> float:
    """Of those for a lost machine."""
    return max((x.pause or 0 for x in restarts_of(job) if x.ended.cause in PREEMPTIONS), default=0)
