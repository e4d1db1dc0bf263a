"""How many workers train, why an elastic job has no more, and what growing has cost it."""

from datetime import datetime, timedelta

from keepstep.protocol.status import ConditionType, Reason
from keepstep_operator.planning.observed.pods import Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.status.running import why_late
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Attempt

# Of a job's time, at most this goes to pauses for growing,
GROWING_SHARE = 0.04
# and what it has not used of that share is saved up over so long.
SAVED_UP = timedelta(minutes=5)
# The times come from pods, whose clocks may be wrong.
LONGEST_PAUSE_SECONDS = 600


def record_size(job: TrainingJob, observed: Observed, now: datetime) -> None:
    """What the leader tells of the run's shards, and of the pause before its first step."""
    if not job.is_elastic:
        return
    elastic, (*earlier, attempt) = job.elastic, job.status.attempts
    if (report := observed.leaders_report(job)) and report.shards:
        elastic.shards = report.shards
    last = next((each for each in reversed(earlier) if each.last_step_time), None)
    if attempt.pause_seconds is None and attempt.first_step_time and last and last.last_step_time:
        between = (attempt.first_step_time - last.last_step_time).total_seconds()
        attempt.pause_seconds = round(max(0.0, between - _step_seconds(last)), 3)
        if elastic.growing:
            since = max(elastic.grow_after or now - SAVED_UP, now - SAVED_UP)
            cost = timedelta(seconds=min(attempt.pause_seconds, LONGEST_PAUSE_SECONDS) / GROWING_SHARE)
            elastic.grow_after, elastic.growing = since + cost, None


def sum_up_size(job: TrainingJob, observed: Observed, now: datetime) -> None:
    status, attempt = job.status, job.status.attempts[-1]
    training = status.attempts[-2] if status.handover_until else attempt
    is_over = attempt.end_time or attempt.stop_time
    status.workers = 0 if is_over else training.workers or 0
    if attempt.end_time or status.is_suspended:
        status.drop_condition(ConditionType.FULL_SIZE)
    elif status.workers and attempt.start_time and status.workers >= job.spec.roles.worker.replicas:
        message = "All the workers that the spec asks for train."
        status.set_condition(ConditionType.FULL_SIZE, True, Reason.FULL_SIZE, message, now)
    else:
        why = why_missing(job, observed)
        message = f"{status.workers} of {job.spec.roles.worker.replicas} workers train. {why.message}"
        status.set_condition(ConditionType.FULL_SIZE, False, why.reason, message, now)


def why_missing(job: TrainingJob, observed: Observed) -> Remark:
    """Of all that holds newcomers up, what the user can most likely do something about."""
    elastic, pods = job.elastic, observed.newcomers_of(job)
    if failed := next((each for each in elastic.newcomers if each.failures), None):
        return Remark(
            Reason.NEWCOMER_FAILED, f"A newcomer could not run, and is tried again: {failed.message}."
        )
    held_up = (pod for pod in pods.values() if observed.obstacle_of(pod))
    if pod := min(held_up, key=lambda each: each.unschedulable, default=None):
        return why_late(pod, observed)
    if observed.refusal and len(pods) < len(elastic.newcomers):
        return Remark(Reason.CREATION_REFUSED, observed.refusal)
    if pod := next(filter(observed.preparation_of, pods.values()), None):
        return why_late(pod, observed)
    if elastic.room_made and elastic.room_made.workers:
        return Remark(Reason.LETTING_GO, "The job makes room for another elastic job.")
    if not elastic.newcomers and elastic.shards and elastic.shards < job.spec.roles.worker.replicas:
        return Remark(
            Reason.TOO_FEW_SHARDS, f"The run has {elastic.shards} shards, and each worker needs one."
        )
    return Remark(Reason.JOINING, "The others are starting, and join once they are ready.")


def _step_seconds(attempt: Attempt) -> float:
    steps = (attempt.last_step or 0) - (attempt.resumed_step or 0) - 1
    if steps < 1 or not (attempt.first_step_time and attempt.last_step_time):
        return 0.0
    return (attempt.last_step_time - attempt.first_step_time).total_seconds() / steps
