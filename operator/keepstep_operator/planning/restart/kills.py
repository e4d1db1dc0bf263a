"""To an elastic job, SIGKILL is one more way to lose a worker, unless it comes again and again.

If it hits a whole container, the agent says so at once. Only the kubelet knows whether memory ran out, and
takes up to a second. So the job goes on as after a plain kill, and counts the restart once it knows.
"""

import math
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime

from keepstep.protocol.status import Cause
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.lifecycle.endings import KILLED_CODE, Ending, ending_of
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.reasons import FREE
from keepstep_operator.planning.restart import attempts
from keepstep_operator.resource.job import TrainingJob

# At one step. Two workers may well be killed a moment apart.
FREE_KILLS = 2


def as_a_loss(job: TrainingJob, ending: Ending) -> Ending:
    return replace(ending, cause=Cause.KILLED) if _is_a_kill(ending) and _is_free(job) else ending


def presumed(job: TrainingJob, pods: Collection[Pod], observed: Observed) -> list[Ending]:
    """Of members with no other ending. The kubelet is waited for where its word could change what follows."""
    status, killed = job.status, [pod for pod in pods if observed.was_killed(pod) and not pod.ended]
    if not (killed and status.attempts[-1].start_time and _is_free(job)):
        return []
    # A first failure has next to no back-off. There must be room for it, and for one that comes meanwhile.
    can_afford = not (status.spent or any(map(attempts.is_presumed, status.attempts)))
    if can_afford and job.spec.backoff_limit > 1 and len(job.members) - len(killed) >= job.fewest_workers:
        return [Ending(Cause.KILLED, f"{pod.slot} was killed", pod.name) for pod in killed]
    return []


def confirm(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """Counts a presumed kill as what its kubelet says. If that is not going to, as a kill."""
    if (attempt := next(filter(attempts.is_presumed, job.status.attempts), None)) is None:
        return
    pod = next((each for each in observed.pods if each.name == attempt.pod), None)
    if pod and _may_yet_be_told(pod, decision, now):
        return
    ending = None
    if pod and pod.ended:
        # A deletion has come after the kill, or it would have been blamed.
        as_it_died = replace(pod, deletion_deadline=None, gone=False, node_lost=False)
        ending = ending_of(as_it_died, observed.report_of(pod))
    if ending is None or _is_a_kill(ending):
        ending = Ending(Cause.KILLED, str((ending or attempt).message), attempt.pod, KILLED_CODE)
    attempts.blame(attempt, ending)
    cost = attempts.charge(job, ending)
    attempts.count_restart(job.status, ending)
    if ending.cause not in FREE:
        decision.events.append(Event(ending.cause, f"{ending.message}, {cost}.", warning=True))


def _may_yet_be_told(pod: Pod, decision: Decision, now: datetime) -> bool:
    """A pod whose node seems lost is deleted, and so has a deadline."""
    if pod.ended or pod.gone:
        return False
    return pod.deletion_deadline is None or decision.wait_until(pod.deletion_deadline, now)


def _is_a_kill(ending: Ending) -> bool:
    return ending.cause == Cause.ERROR and ending.exit_code == KILLED_CODE


def _is_free(job: TrainingJob) -> bool:
    *earlier, current = job.status.attempts
    killed = (each for each in earlier if each.exit_code == KILLED_CODE or attempts.is_presumed(each))
    in_vain = sum((each.last_step or math.inf) >= (current.last_step or 0) for each in killed)
    return job.is_elastic and in_vain < FREE_KILLS
