"""To an elastic job, SIGKILL is one more way to lose a worker, unless it comes again and again.

If it hits a whole container, the agent says so at once. Only the kubelet knows whether memory ran out, and
takes up to a second. So the job goes on as after a plain kill, and counts the restart once it knows.
"""

import math
from dataclasses import replace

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


def presumed(job: TrainingJob, pod: Pod, observed: Observed) -> Ending | None:
    """The kubelet is waited for if its word might end the job, or if too few are left to go on."""
    if not observed.was_killed(pod) or pod.ended or job.status.attempts[-1].start_time is None:
        return None
    may_go_on = job.status.spent < job.spec.backoff_limit and len(job.members) > job.fewest_workers
    return Ending(Cause.KILLED, f"{pod.slot} was killed", pod.name) if may_go_on and _is_free(job) else None


def confirm(job: TrainingJob, observed: Observed, decision: Decision) -> None:
    """Counts each presumed kill as what its kubelet says. If that is not going to, as a kill."""
    for attempt in job.status.attempts:
        if not attempts.is_presumed(attempt):
            continue
        pod = next((each for each in observed.pods if each.name == attempt.pod), None)
        if pod and not (pod.ended or pod.gone or pod.node_lost):
            continue
        ending = ending_of(pod, observed.report_of(pod)) if pod and pod.ended else None
        if ending is None or _is_a_kill(ending):
            message = ending.message if ending else str(attempt.message)
            ending = Ending(Cause.KILLED, message, attempt.pod, KILLED_CODE)
        attempts.blame(attempt, ending)
        cost = attempts.charge(job, ending)
        attempts.count_restart(job.status, ending)
        if ending.cause not in FREE:
            decision.events.append(Event(ending.cause, f"{ending.message}, {cost}.", warning=True))


def _is_a_kill(ending: Ending) -> bool:
    return ending.cause == Cause.ERROR and ending.exit_code == KILLED_CODE


def _is_free(job: TrainingJob) -> bool:
    *earlier, current = job.status.attempts
    killed = (each for each in earlier if each.exit_code == KILLED_CODE or attempts.is_presumed(each))
    in_vain = sum((each.last_step or math.inf) >= (current.last_step or 0) for each in killed)
    return job.is_elastic and in_vain < FREE_KILLS
