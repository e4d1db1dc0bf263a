"""Brings up the current attempt: what it waits for, creating its pods, and telling them to start."""

from collections import Counter
from dataclasses import replace
from datetime import datetime
from typing import Any

from keepstep.protocol import names
from keepstep.protocol.records import Action, Assignment
from keepstep.protocol.slot import Slot
from keepstep.protocol.status import Reason
from keepstep_operator.manifests import mesh, naming
from keepstep_operator.manifests.pod import build_pods, build_service, cluster_by_name
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.lifecycle.backoff import earliest_restart
from keepstep_operator.planning.observed.pods import Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import pod_reuse, resizing, teardown
from keepstep_operator.planning.scheduling.groups import form_gang, why_queued
from keepstep_operator.planning.scheduling.kueue import choose_workload
from keepstep_operator.planning.scheduling.partial_placement import return_time
from keepstep_operator.planning.status.running import STARTING, why_late
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.members import indexes_by_role
from keepstep_operator.resource.status import Attempt


def awaited_commit(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark | None:
    """Pods are created meanwhile, unless Kueue must first see how the old ones end."""
    status, missing = job.status, _missing(job, observed)
    if missing and not choose_workload(job, observed):
        return _saving(status.attempt - 1)
    if missing or backoff(job, observed, decision, now):
        return None
    pods = teardown.committing_pods(status, observed, decision, now)
    return _saving(pods[0].attempt) if pods else None


def backoff(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark | None:
    status, back = job.status, return_time(job)
    earliest = back or earliest_restart(job)
    # If all its pods are new and there, it has waited already.
    applies = earliest and (job.is_elastic or status.kept_pods or _missing(job, observed))
    if not (earliest and applies and decision.wait_until(earliest, now)):
        return None
    message = f"Attempt {status.attempt} waits until {earliest:%H:%M:%S} UTC. {status.attempts[-2].message}."
    return Remark(Reason.LETTING_GO if back else Reason.BACKING_OFF, message)


def create_pods(job: TrainingJob, observed: Observed, decision: Decision) -> Remark | None:
    """None if every member has one."""
    if not (missing := _missing(job, observed)):
        return None
    decision.service = build_service(job)
    form_gang(job, job.leader, job.status.attempt, decision)
    decision.create = build_pods(job, missing, job.status.attempt)
    return Remark(Reason.CREATION_REFUSED, observed.refusal) if observed.refusal else STARTING


def late_pod(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark | None:
    if job.is_elastic:
        return resizing.awaited_members(job, observed, decision, now)
    pods = pod_reuse.member_pods(job.status, observed).values()
    if queued := why_queued(job, pods):
        return queued
    # Without a launcher, the agent's probe holds the trainer back until after the start.
    late = [pod for pod in pods if not pod.ip or (pod.has_launcher and not pod.trainer_running)]
    # The others' scripts would time out while they waited for it.
    late += filter(observed.preparation_of, pods)
    return why_late(min(late, key=lambda pod: not observed.obstacle_of(pod)), observed) if late else None


def record_start(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    status, attempt = job.status, job.status.attempts[-1]
    pods = (*pod_reuse.member_pods(status, observed).values(), *observed.newcomers)
    proxies = (pod.classic_proxy for pod in pods)
    if status.has_run_before:
        attempt.strategy = (attempt.strategy or "InPlace") if status.kept_pods else "Recreate"
    elif proxy := next(filter(None, proxies), None):
        message = f"{proxy} is an ordinary container, so it may stop before an evicted pod has saved"
        decision.events.append(Event(Reason.MESH_PROXY, f"{message}: {mesh.CURE}.", warning=True))
    if job.is_elastic:
        resizing.choose_members(job, observed)
    attempt.start_time, attempt.partial_time = now.replace(microsecond=0), None
    counts = Counter(slot.role for slot in job.members)
    group = ", ".join(f"{n} {role}{'s' * (n > 1 and role == names.WORKER)}" for role, n in counts.items())
    decision.events.append(Event(Reason.STARTED, f"Attempt {attempt.number} started with {group}."))
    before = next((each.workers for each in reversed(status.attempts) if each.workers), None)
    attempt.workers = counts[names.WORKER]
    if job.is_elastic and before not in (None, attempt.workers):
        message = f"The number of workers went from {before} to {attempt.workers}."
        decision.events.append(Event(Reason.RESIZED, message))


def tell_to_start(job: TrainingJob, observed: Observed, decision: Decision) -> None:
    """Each pod takes its rank, and whether it leads, from this assignment's members."""
    attempt, controls, untold = job.status.attempts[-1], _controls(job), []
    for pod in observed.pods_of(attempt.number).values():
        told = pod.assignment
        if not told or (told.attempt, told.action) != (attempt.number, Action.START):
            untold.append(pod)
        elif not (pod.exit or pod.deleted or controls.items() <= vars(told).items()):
            decision.assign.append((pod, replace(told, **controls)))
    if untold:
        start = _start_of(job, attempt, observed)
        decision.assign += [(pod, replace(start, grace_seconds=pod.grace_seconds)) for pod in untold]


def tell_to_get_ready(job: TrainingJob, observed: Observed, decision: Decision) -> None:
    """In a handover the pods that stay train on, and their launchers start the next attempt's script."""
    status, start = job.status, None
    for pod in pod_reuse.staying(status, observed):
        if (told := pod.assignment) is None or pod.assignment_lags:
            start = start or _start_of(job, status.attempts[-2], observed)
            told = replace(start, grace_seconds=pod.grace_seconds)
        if told.successor != status.attempt:
            decision.assign.append((pod, replace(told, successor=status.attempt)))


def _start_of(job: TrainingJob, attempt: Attempt, observed: Observed) -> Assignment:
    """A new operator sends it again to pods that run already, by when some of their peers may be gone."""
    slots, pods = job.members_of(attempt), observed.pods_of(attempt.number)
    if all(slot in pods and pods[slot].has_launcher and pods[slot].ip for slot in slots):
        # Addresses spare TensorFlow the seconds of back-off that a name costs when it resolves late.
        cluster = naming.cluster({slot: pods[slot].peer_address for slot in slots})
    else:
        cluster = cluster_by_name(job, slots)
    checkpointed, members = job.status.checkpoint is not None, indexes_by_role(slots)
    return Assignment(attempt.number, Action.START, cluster, checkpointed, members=members, **_controls(job))


def _controls(job: TrainingJob) -> dict[str, Any]:
    """What may change while an attempt runs."""
    return {
        "progress_deadline_seconds": job.spec.progress_deadline_seconds,
        "leader_is_done": str(job.leader) in (job.status.attempts[-1].finished or ()),
        "may_stay": pod_reuse.may_keep(job),
        "may_hand_over": pod_reuse.may_hand_over(job),
        "default_shards": job.default_shards,
    }


def _missing(job: TrainingJob, observed: Observed) -> list[Slot]:
    """An elastic attempt lacks no pod in particular."""
    pods = pod_reuse.member_pods(job.status, observed)
    return [] if job.is_elastic else [slot for slot in job.members if slot not in pods]


def _saving(attempt: int) -> Remark:
    return Remark(Reason.STOPPING, f"Attempt {attempt} is saving and stopping.")
