"""A warm handover: the attempt that has had notice trains on until the next one waits in `init`.

It does so also while the replacement has no node, as on any cluster that must first add one: stopping sooner
would only leave the notice unused. A terminating pod sees no new assignment, so it is the kept pods that are
told when to stop.

An elastic job waits for a replacement only if it would have too few workers without.
"""

from datetime import datetime, timedelta

from keepstep.protocol.records import STOP_MARGIN_SECONDS, Action
from keepstep.protocol.status import Cause, ConditionType, Reason
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.observed.pods import Pod, Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import pod_reuse, resizing
from keepstep_operator.planning.status.notice import drain_notice
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Status

MARGIN = timedelta(seconds=STOP_MARGIN_SECONDS)
# From a cloud's notice until the eviction has reached the operator. An estimate.
DRAIN_DELAY = timedelta(seconds=10)
# Nothing is about to be taken from a job that grows. This only bounds the wait for its members' standbys.
FOR_GROWING = timedelta(seconds=60)


def begin(job: TrainingJob, observed: Observed, now: datetime) -> bool:
    """For the attempt that was just opened. Returns whether the last one trains on."""
    status, last = job.status, job.status.attempts[-2]
    trains = status.holds(ConditionType.RUNNING) and last.first_step_time and not last.stop_time
    if trains and (until := _deadline(job, observed)) and until > now:
        status.handover_until = until
    return status.handover_until is not None


def why_it_ends(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> str | None:
    """None while it goes on. Also keeps its deadline current, and records a handover that has worked."""
    status, attempt = job.status, job.status.attempts[-1]
    if (until := _deadline(job, observed)) is None:
        return f"attempt {attempt.number - 1} cannot train on"
    status.handover_until = until
    if job.is_elastic:
        pods, needed = resizing.next_members(job, observed), job.fewest_workers
    else:
        pods, needed = list(pod_reuse.member_pods(status, observed).values()), len(job.members)
    if len(pods) >= needed and all(_is_ready(status, pod, observed) for pod in pods):
        attempt.strategy = "Handover"
        return f"attempt {attempt.number} is ready"
    return None if decision.wait_until(until, now) else _why_no_longer(job)


def end(status: Status, why: str, decision: Decision, now: datetime) -> None:
    status.handover_until = None
    message = f"The workers stop and save, since {why}."
    status.set_condition(ConditionType.RUNNING, False, Reason.STOPPING, message, now)
    decision.events.append(Event(Reason.STOPPING, message))


def remark(status: Status) -> Remark:
    message = f"Attempt {status.attempt - 1} trains on while attempt {status.attempt} gets ready."
    return Remark(Reason.HANDING_OVER, message)


def _why_no_longer(job: TrainingJob) -> str:
    is_resized = job.status.attempts[-2].cause == Cause.RESIZED
    return "the resize has waited long enough" if is_resized else "the grace period runs low"


def _deadline(job: TrainingJob, observed: Observed) -> datetime | None:
    """None unless the last attempt is whole, and some of its pods stay."""
    status = job.status
    pods, kept = observed.pods_of(status.attempt - 1).values(), set(status.kept_pods)
    deadlines = [_end_of(pod, status, observed) for pod in pods if pod.name not in kept]
    if (last := status.attempts[-2]).cause == Cause.RESIZED and last.end_time:
        deadlines.append(last.end_time + FOR_GROWING)
    members = job.members_of(last)
    whole = len(pods) == len(members) and all(_trains(pod, observed) for pod in pods)
    if not (pod_reuse.may_hand_over(job) and whole and kept and deadlines and all(deadlines)):
        return None
    return min(each for each in deadlines if each) - MARGIN


def _end_of(pod: Pod, status: Status, observed: Observed) -> datetime | None:
    noticed, seconds = status.attempts[-2].end_time, drain_notice(pod, observed)
    if pod.deletion_deadline is None or noticed is None or seconds is None:
        return pod.deletion_deadline
    return min(pod.deletion_deadline, noticed + timedelta(seconds=seconds) - DRAIN_DELAY)


def _trains(pod: Pod, observed: Observed) -> bool:
    report = observed.live_reports.get(pod.uid)
    is_there = pod.trainer_running and not (pod.gone or pod.node_lost)
    # The attempt has taken a step, so a pod whose annotation is an earlier one's had its Start directly.
    has_started = pod.action == Action.START or pod.assignment_lags
    return is_there and has_started and not (report and report.outcome)


def _is_ready(status: Status, pod: Pod, observed: Observed) -> bool:
    report = observed.live_reports.get(pod.uid)
    return bool(pod.trainer_running and report and report.successor == status.attempt and report.ready)
