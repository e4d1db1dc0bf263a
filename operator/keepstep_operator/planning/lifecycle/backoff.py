"""How long to wait before the next attempt, and when failures are forgiven."""

from datetime import datetime, timedelta
from itertools import takewhile

from keepstep.protocol.status import PREEMPTIONS, Reason
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.reasons import FREE
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Attempt, Evaluator, Status

LONGEST_SECONDS = 300
# A script without the library reports no steps; having run this long stands in for them.
LONG_ENOUGH = timedelta(seconds=60)
# A checkpoint is well past a fault by so many steps, or by any number after so much training.
WELL_PAST_STEPS = 100
WELL_PAST_TIME = timedelta(minutes=10)
OUTLIVED = 1.25


def earliest_start(history: Status | Evaluator) -> datetime | None:
    """When the current attempt's pods may be created."""
    ended = history.attempts[:-1]
    if not ended or ended[-1].end_time is None:
        return None
    if ended[-1].cause in FREE:
        # Losing a pod costs no wait, unless it keeps happening before any step is done.
        doublings = len(list(takewhile(_was_in_vain, reversed(ended)))) - 1
    else:
        doublings = history.spent
    if doublings < 1:
        return None
    return ended[-1].end_time + timedelta(seconds=min(2 ** min(doublings, 16), LONGEST_SECONDS))


def earliest_restart(job: TrainingJob) -> datetime | None:
    """An elastic job goes on without the pod that it lost, so waiting would spare it nothing."""
    is_free = any(each.cause in FREE for each in job.status.attempts[-2:-1])
    return None if job.is_elastic and is_free else earliest_start(job.status)


def note_fault(status: Status) -> None:
    """A fault may lie in the data, so only getting further than ever shows that it is behind the job."""
    steps = [status.fault_step, status.checkpoint and status.checkpoint.step]
    steps += [each.last_step for each in status.attempts if each.cause and each.cause not in FREE]
    status.fault_step = max(step or 0 for step in steps)


def refill(job: TrainingJob, decision: Decision) -> None:
    status, attempt = job.status, job.status.attempts[-1]
    if status.spent and status.fault_step is None:
        note_fault(status)  # a job from before failures were forgiven
    if status.fault_step is None or status.checkpoint is None:
        return
    beyond = status.checkpoint.step - status.fault_step
    since, stored = attempt.training_time, attempt.checkpoint_time
    if attempt.last_step is None and not _has_outlived_the_fault(status):
        return
    if beyond >= WELL_PAST_STEPS or (beyond > 0 and since and stored and stored - since >= WELL_PAST_TIME):
        message = (
            f"Step {status.checkpoint.step} is stored, well past the failure at step {status.fault_step}, "
            "so backoffLimit is refilled."
        )
        status.forgiven_failures, status.fault_step = status.failures, None
        decision.events.append(Event(Reason.BACKOFF_LIMIT_REFILLED, message))


def _has_outlived_the_fault(status: Status) -> bool:
    """Without the library, saves count up even if the script begins anew each time and dies at one point."""
    failed = next((each for each in reversed(status.attempts) if each.cause and each.cause not in FREE), None)
    if not (failed and failed.last_step is None and failed.start_time and failed.end_time):
        return True
    since, stored = status.attempts[-1].start_time, status.attempts[-1].checkpoint_time
    return bool(since and stored and stored - since > OUTLIVED * (failed.end_time - failed.start_time))


def _was_in_vain(attempt: Attempt) -> bool:
    if attempt.cause in FREE - PREEMPTIONS:
        return False
    if attempt.last_step is not None:
        return attempt.last_step <= (attempt.resumed_step or 0)
    return not (
        attempt.start_time and attempt.end_time and attempt.end_time - attempt.start_time > LONG_ENOUGH
    )
