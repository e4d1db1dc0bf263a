"""Winds down the pods of attempts that have ended, without cutting off their last upload."""

from datetime import datetime, timedelta

from keepstep.protocol.records import Action, Assignment
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.pods import Pod
from keepstep_operator.resource.status import Attempt

# On top of the grace period, for a pod that stays and can take its time.
UPLOAD_ALLOWANCE = timedelta(minutes=5)
# A kubelet that has not confirmed a deletion by this long after its deadline is not going to.
KUBELET_ALLOWANCE = timedelta(seconds=5)


def retire(pod: Pod, attempt: Attempt | None, decision: Decision, now: datetime, *, keep_logs: bool) -> bool:
    """Returns whether the pod may yet commit a checkpoint, which the next attempt must wait for."""
    if pod.gone or (keep_logs and pod.ended):
        return False
    ended_at = attempt.end_time if attempt and attempt.start_time else None
    if ended_at is None or pod.ended or pod.node_lost:
        if not pod.deleted:
            decision.delete.append(pod)
        return False
    if pod.deletion_deadline:
        return _wait_until(pod.deletion_deadline + KUBELET_ALLOWANCE, decision, now)
    deadline = ended_at + timedelta(seconds=pod.grace_seconds) + UPLOAD_ALLOWANCE
    if not _wait_until(deadline, decision, now) or not (pod.has_launcher or keep_logs):
        decision.delete.append(pod)
    elif not pod.has_launcher:
        decision.halt += [] if pod.halted else [pod]
    elif pod.action != Action.STOP:
        decision.assign.append((pod, Assignment(pod.attempt, Action.STOP, grace_seconds=pod.grace_seconds)))
    return True


def _wait_until(deadline: datetime, decision: Decision, now: datetime) -> bool:
    if now < deadline:
        decision.wake_by(deadline)
    return now < deadline
