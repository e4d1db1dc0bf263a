"""Stops and deletes the pods of attempts that have ended, without cutting off their last upload."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from keepstep.protocol.records import Action, Assignment
from keepstep.protocol.status import Cause
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.lifecycle.deadlines import KUBELET_ALLOWANCE, UPLOAD_ALLOWANCE, is_abandoned
from keepstep_operator.planning.lifecycle.endings import Ending
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.reasons import FREEZES
from keepstep_operator.planning.restart import pod_reuse
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Attempt, Status


def tear_down_trainers(status: Status, observed: Observed, decision: Decision, now: datetime) -> None:
    last = None if status.is_suspended else status.attempt
    for pod, attempt in _leaving(status, observed):
        tear_down(pod, attempt, decision, now, keep_logs=pod.attempt == last)


def committing_pods(status: Status, observed: Observed, decision: Decision, now: datetime) -> list[Pod]:
    """Those that may yet commit a checkpoint, which the next attempt must wait for."""
    leaving = _leaving(status, observed)
    pods = [pod for pod, attempt in leaving if _may_commit(pod, attempt, observed, decision, now)]
    return [*pods, *pod_reuse.unsettled(status, observed)]


def stop_survivors(job: TrainingJob, suspect: Ending, observed: Observed, decision: Decision) -> None:
    """Of the current attempt, while its first cause is sought."""
    attempt = job.status.attempts[-1]
    # TensorFlow takes a frozen peer for a lost one, sooner than most deadlines pass.
    stacks = job.spec.progress_deadline_seconds is not None and suspect.cause in FREEZES
    for pod in observed.pods_of(attempt.number).values():
        may_stay = bool(attempt.can_wait) and pod_reuse.may_keep(job) and observed.is_heard(pod)
        if may_stay and job.is_elastic and not stacks and pod_reuse.is_fit(pod, observed):
            pod_reuse.tell_to_stay_on_trial(job, pod, decision)
        else:
            _tell_to_stop(pod, decision, stacks=stacks, may_stay=may_stay)


def tear_down(
    pod: Pod, attempt: Attempt | None, decision: Decision, now: datetime, *, keep_logs: bool
) -> None:
    """A pod that may still save is told to stop, since its upload then races no grace period."""
    if pod.deleted or (keep_logs and pod.ended):
        return
    if attempt and (grace_end := _end_of_grace(pod, attempt)) and not (pod.ended or pod.node_lost):
        in_time = decision.wait_until(grace_end + UPLOAD_ALLOWANCE, now)
        if in_time and (pod.has_launcher or keep_logs):
            _tell_to_stop(pod, decision, stacks=attempt.cause == Cause.HUNG)
            return
    decision.delete.append(pod)


def _tell_to_stop(pod: Pod, decision: Decision, *, stacks: bool, may_stay: bool = False) -> None:
    if pod.exit or pod.terminal or pod.deleted:
        return
    if not pod.has_launcher:
        # An agent that has exited to be heard must be back for the last upload.
        decision.halt += [] if pod.halted or pod.agent_is_down else [pod]
        return
    told = pod.assignment
    if (
        not (told and (told.attempt, told.action) == (pod.attempt, Action.STOP))
        or told.successor
        or (told.may_stay and not may_stay)
    ):
        stop = Assignment(
            pod.attempt,
            Action.STOP,
            grace_seconds=pod.grace_seconds,
            stacks=stacks,
            may_stay=may_stay,
            default_shards=pod.default_shards,
        )
        decision.assign.append((pod, stop))


def release_sidecars(pods: Iterable[Pod], decision: Decision, now: datetime) -> None:
    """A sidecar that is no init container keeps the pod's GPUs, and its agent from the last upload."""
    deleting = {pod.uid for pod in decision.delete}
    for pod in pods:
        held = pod.others_running and not (pod.halted or pod.deleted or pod.uid in deleting)
        if held and pod.exit:
            due = pod.exit.time + timedelta(seconds=pod.grace_seconds) if pod.exit.time else now
            decision.release += [] if decision.wait_until(due, now) else [pod]


def _leaving(status: Status, observed: Observed) -> list[tuple[Pod, Attempt | None]]:
    """The trainers that are not kept, each with its attempt if status still lists that."""
    by_number = {attempt.number: attempt for attempt in status.attempts}
    staying = {pod.uid for pod in pod_reuse.staying(status, observed)}
    old = (pod for pod in observed.trainers if pod.attempt < status.attempt or status.attempts[-1].end_time)
    return [(pod, by_number.get(pod.attempt)) for pod in old if pod.uid not in staying]


def _end_of_grace(pod: Pod, attempt: Attempt) -> datetime | None:
    """None if its attempt never started, and so has nothing to save."""
    ended = attempt.end_time if attempt.start_time else None
    return ended + timedelta(seconds=pod.grace_seconds) if ended else None


def _may_commit(
    pod: Pod, attempt: Attempt | None, observed: Observed, decision: Decision, now: datetime
) -> bool:
    is_over = pod.gone or pod.ended or observed.was_killed(pod)
    if is_over or not attempt or not (grace_end := _end_of_grace(pod, attempt)):
        return False
    if pod.node_lost:
        # Its agent may still answer, as on a node that shuts down or was only deleted.
        is_busy = pod.uid in observed.live_reports and not observed.is_quiet(pod)
        return is_busy and decision.wait_until(grace_end + KUBELET_ALLOWANCE, now)
    # The kubelet tells of a deleted pod's end a second or two later than its agent.
    return not (pod.deleted and (is_abandoned(pod, decision, now) or observed.is_quiet(pod)))
