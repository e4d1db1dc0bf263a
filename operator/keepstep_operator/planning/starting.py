"""Brings up the current attempt: creates its pods, and tells them to start once all are there."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from keepstep.protocol import names
from keepstep.protocol.records import Action, Assignment, Report
from keepstep_operator.manifests import naming
from keepstep_operator.manifests.naming import Slot
from keepstep_operator.manifests.pod import build_pod, cluster_by_name
from keepstep_operator.manifests.service import build_service
from keepstep_operator.planning.backoff import earliest_start
from keepstep_operator.planning.decision import Decision, Event, Observed
from keepstep_operator.planning.pods import Pod, Remark
from keepstep_operator.planning.reasons import Reason
from keepstep_operator.resource.job import TrainingJob

# After this, an agent that has not answered is taken to be out of reach, and its pod's status must do.
FIRST_ANSWER = timedelta(seconds=6)


def bring_up(
    job: TrainingJob,
    observed: Observed,
    pods: Mapping[Slot, Pod],
    uploading: Sequence[Pod],
    decision: Decision,
    now: datetime,
) -> Remark | None:
    """Returns what the attempt waits for, or None once it runs."""
    attempt = job.status.attempts[-1]
    if attempt.start_time is None:
        if waiting := _create(job, observed, pods, decision, now) or _not_ready(pods, uploading):
            return waiting
        attempt.start_time = now.replace(microsecond=0)
        counts = Counter(slot.role for slot in naming.slots(job))
        group = ", ".join(f"{n} {role}{'s' * (n > 1 and role == names.WORKER)}" for role, n in counts.items())
        message = f"Attempt {attempt.number} started with {group}."
        decision.events.append(Event(Reason.STARTED, message))
    _assign_start(job, pods, decision)
    answers_due = attempt.start_time + FIRST_ANSWER
    for pod in (each for each in pods.values() if each.exit is None):
        report = observed.report_of(pod)
        if report is None and now < answers_due:
            decision.wake_by(answers_due)
            report = Report()
        if report and report.resumed_step is None:
            return Remark(
                Reason.RESTORING, report.storage_error or "The workers are looking for a checkpoint."
            )
        if not pod.trainer_running:
            return _starting(pod)
    if all(pod.exit for pod in pods.values()) and (held := [p.slot for p in pods.values() if not p.ended]):
        cause = "its last upload is under way, or a sidecar that is no init container keeps the pod running"
        return Remark(Reason.FINISHING, f"{held[0]} has exited, but {cause}.")
    return None


def _create(
    job: TrainingJob, observed: Observed, pods: Mapping[Slot, Pod], decision: Decision, now: datetime
) -> Remark | None:
    missing = [slot for slot in naming.slots(job) if slot not in pods]
    if not missing:
        return None
    earliest = earliest_start(job.status)
    if earliest and now < earliest:
        decision.wake_by(earliest)
        return Remark(
            Reason.BACKING_OFF, f"Attempt {job.status.attempt} waits until {earliest:%H:%M:%S} UTC."
        )
    decision.service = build_service(job)
    decision.create = [build_pod(job, slot, job.status.attempt) for slot in missing]
    if observed.refusal:
        return Remark(Reason.CREATION_REFUSED, observed.refusal)
    return Remark(Reason.STARTING, "The pods are starting.")


def _not_ready(pods: Mapping[Slot, Pod], uploading: Sequence[Pod]) -> Remark | None:
    if uploading:
        return Remark(Reason.STOPPING, f"Attempt {uploading[0].attempt} is saving and stopping.")
    # Without a launcher, the agent's probe holds the trainer back until after the start.
    late = [pod for pod in pods.values() if not pod.ip or (pod.has_launcher and not pod.trainer_running)]
    return _starting(min(late, key=lambda pod: pod.waiting is None)) if late else None


def _starting(pod: Pod) -> Remark:
    if pod.waiting:
        return Remark(pod.waiting.reason, f"{pod.slot}: {pod.waiting.message}")
    return Remark(Reason.STARTING, "The pods are starting.")


def _assign_start(job: TrainingJob, pods: Mapping[Slot, Pod], decision: Decision) -> None:
    untold = [pod for pod in pods.values() if pod.action != Action.START]
    if not untold:
        return
    if all(pod.has_launcher for pod in pods.values()):
        # Addresses spare TensorFlow the seconds of back-off that a name costs when it resolves late.
        cluster = naming.cluster({slot: pods[slot].url_host for slot in naming.slots(job)})
    else:
        cluster = cluster_by_name(job)
    checkpointed = job.status.checkpoint is not None
    assignment = Assignment(job.status.attempt, Action.START, cluster, checkpointed)
    decision.assign += [(pod, assignment) for pod in untold]
