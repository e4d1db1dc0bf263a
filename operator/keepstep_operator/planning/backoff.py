"""How long to wait before the next attempt."""

from datetime import datetime, timedelta
from itertools import takewhile

from keepstep_operator.planning.reasons import FREE, Cause
from keepstep_operator.resource.status import Attempt, Evaluator, Status

LONGEST_SECONDS = 300
# A script without the library reports no steps; having run this long stands in for them.
LONG_ENOUGH = timedelta(seconds=60)


def earliest_start(ledger: Status | Evaluator) -> datetime | None:
    """When the current attempt's pods may be created."""
    ended = ledger.attempts[:-1]
    if not ended or ended[-1].end_time is None:
        return None
    if ended[-1].cause in FREE:
        # Losing a pod costs no wait, unless it keeps happening before any step is done.
        doublings = len(list(takewhile(_was_in_vain, reversed(ended)))) - 1
    else:
        doublings = ledger.failures
    if doublings < 1:
        return None
    return ended[-1].end_time + timedelta(seconds=min(2 ** min(doublings, 16), LONGEST_SECONDS))


def _was_in_vain(attempt: Attempt) -> bool:
    if attempt.cause == Cause.SPEC_CHANGED:
        return False
    if attempt.last_step is not None:
        return attempt.last_step <= (attempt.resumed_step or 0)
    return not (
        attempt.start_time and attempt.end_time and attempt.end_time - attempt.start_time > LONG_ENOUGH
    )
