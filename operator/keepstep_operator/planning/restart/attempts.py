"""Opens and closes attempts, counts what their ends cost, and ends the job."""

from datetime import datetime

from keepstep.protocol.status import PREEMPTIONS, Cause, ConditionType, Reason
from keepstep_operator.manifests.kueue import queue_of
from keepstep_operator.manifests.naming import spec_hash
from keepstep_operator.planning.decision import Event
from keepstep_operator.planning.lifecycle.backoff import note_fault
from keepstep_operator.planning.lifecycle.endings import Ending
from keepstep_operator.planning.reasons import FINAL, FREE
from keepstep_operator.resource.elastic import Elastic
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.members import write_members
from keepstep_operator.resource.status import ATTEMPTS_KEPT, Attempt, Status


def open_attempt(job: TrainingJob) -> None:
    status, last = job.status, next(reversed(job.status.attempts), None)
    status.attempt += 1
    spec, can_wait = (last.spec_hash, last.can_wait) if last else ("", None)
    status.attempts.append(Attempt(number=status.attempt, spec_hash=spec, can_wait=can_wait))
    del status.attempts[:-ATTEMPTS_KEPT]
    status.kept_pods = []
    adopt_spec(job)


def adopt_spec(job: TrainingJob) -> None:
    """For an attempt that has no pods yet. What was learnt of the script holds only for the same spec."""
    attempt, current = job.status.attempts[-1], spec_hash(job)
    if attempt.spec_hash != current:
        attempt.can_wait = None
        if known := job.status.elastic:
            # No edit can change the shards of a run that is stored.
            shards = known.shards if job.status.checkpoint else None
            job.status.elastic = Elastic(pod_serial=known.pod_serial, shards=shards)
    attempt.spec_hash, attempt.queue = current, queue_of(job)
    attempt.members = None if job.is_elastic else write_members(job.slots)


def close_current(status: Status, ending: Ending | None, now: datetime) -> None:
    close_attempt(status.attempts[-1], ending, now)
    status.handover_until = None


def close_attempt(attempt: Attempt, ending: Ending | None, now: datetime) -> None:
    """Without an ending, it has finished."""
    attempt.end_time, attempt.finished = now.replace(microsecond=0), None
    if ending:
        blame(attempt, ending)


def blame(attempt: Attempt, ending: Ending) -> None:
    attempt.cause, attempt.message, attempt.pod = ending.cause, ending.message, ending.pod
    attempt.exit_code, attempt.log_tail = ending.exit_code, ending.log_tail


def succeed(status: Status, caveat: str, now: datetime) -> Event:
    message = "Training finished"
    message += f"; step {status.checkpoint.step} is stored." if status.checkpoint else "."
    message += f" {note}." if (note := status.attempts[-1].message) else ""
    return _end_job(status, ConditionType.SUCCEEDED, Reason.FINISHED, f"{message} {caveat}".strip(), now)


def restart_or_fail(job: TrainingJob, ending: Ending, now: datetime) -> Event:
    status, limit, message = job.status, job.spec.backoff_limit, ending.message
    close_current(status, ending, now)
    if not is_presumed(status.attempts[-1]):
        cost = charge(job, ending)
        if ending.final or ending.cause in FINAL:
            return _end_job(status, ConditionType.FAILED, ending.cause, f"{message}.", now)
        if not _is_free(ending) and status.spent > limit:
            message += f"; failure {status.spent}, and backoffLimit is {limit}."
            message += " status.attempts has the end of its log." if ending.log_tail else ""
            return _end_job(status, ConditionType.FAILED, Reason.BACKOFF_LIMIT_EXCEEDED, message, now)
        count_restart(status, ending)
        message += f", {cost}"
    open_attempt(job)
    message += f". Restarting as attempt {status.attempt}."
    return Event(Reason.RESTARTING, message, warning=ending.cause not in FREE)


def is_presumed(attempt: Attempt) -> bool:
    """Its cause may yet change, and is not counted so far. See `kills`."""
    return attempt.cause == Cause.KILLED and attempt.exit_code is None


def charge(job: TrainingJob, ending: Ending) -> str:
    """Returns what it has cost, in words."""
    status = job.status
    status.preemptions += ending.cause in PREEMPTIONS
    if _is_free(ending):
        return "which is free"
    status.failures += 1
    note_fault(status)
    return f"failure {status.spent} of the {job.spec.backoff_limit} allowed"


def count_restart(status: Status, ending: Ending) -> None:
    status.restarts += 1
    status.restarts_by_cause[ending.cause] = status.restarts_by_cause.get(ending.cause, 0) + 1


def _is_free(ending: Ending) -> bool:
    return ending.free or ending.cause in FREE


def _end_job(status: Status, kind: ConditionType, reason: str, message: str, now: datetime) -> Event:
    status.set_condition(ConditionType.RUNNING, False, reason, message, now)
    status.set_condition(kind, True, reason, message, now)
    return Event(kind, message, warning=kind == ConditionType.FAILED)
