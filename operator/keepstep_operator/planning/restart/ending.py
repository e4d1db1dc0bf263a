"""The transitions that end the current attempt. Each returns the state that follows, if it is made."""

from datetime import datetime

from keepstep.protocol.status import Cause, Reason
from keepstep_operator.manifests.kueue import queue_of
from keepstep_operator.manifests.naming import spec_hash
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.lifecycle import deadlines, finishing, suspension
from keepstep_operator.planning.lifecycle.endings import Ending, why_no_project, why_not_elastic
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import attempts, first_cause, handover, newcomers, pod_reuse
from keepstep_operator.planning.restart.machine import State
from keepstep_operator.planning.scheduling.partial_placement import yield_if_blocking
from keepstep_operator.planning.status.running import STARTING, set_running
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Status


def end_if_due(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """What ends an open attempt although none of its pods has failed, in the order of precedence."""
    status, attempt = job.status, job.status.attempts[-1]
    is_edited = attempt.spec_hash != spec_hash(job)
    if not is_edited and finishing.has_finished(job, observed, decision, now):
        attempts.close_current(status, None, now)
        return State.FINISHING
    if job.spec.suspend:
        return suspend(job, decision, now)
    if overdue := deadlines.overdue(job, observed, decision, now):
        return restart(job, overdue, decision, now)
    if is_edited:
        return restart(job, Ending(Cause.SPEC_CHANGED, "The spec changed"), decision, now)
    return None


def end_before_start(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """All that ends an attempt which has not started. If nothing does, it may still lose kept pods."""
    if target := end_if_due(job, observed, decision, now):
        return target
    if job.status.attempts[-1].queue != queue_of(job):
        return restart(job, Ending(Cause.SPEC_CHANGED, "The job's labels for Kueue changed"), decision, now)
    if fault := why_not_elastic(job) or why_no_project(job) or newcomers.hopeless_fault(job, observed, now):
        return restart(job, fault, decision, now)
    if isinstance(verdict := first_cause.judge(job, observed, now), Ending):
        return restart_keeping_pods(job, verdict, observed, decision, now)
    pod_reuse.drop_unfit_pods(job, observed, decision, now)
    pods = {pod.slot: pod for pod in observed.newcomers_of(job).values()}
    if why := yield_if_blocking(
        job, observed, pods | pod_reuse.member_pods(job.status, observed), decision, now
    ):
        job.status.newcomers.clear()
        attempts.close_current(job.status, why, now)
        attempts.open_attempt(job)
        return _after_ending(job.status, now)
    return None


def restart(job: TrainingJob, ending: Ending, decision: Decision, now: datetime) -> State:
    """With new pods for all members, unless the job fails."""
    decision.events.append(attempts.restart_or_fail(job, ending, now))
    return _after_ending(job.status, now)


def restart_keeping_pods(
    job: TrainingJob, ending: Ending, observed: Observed, decision: Decision, now: datetime
) -> State:
    """The sound pods stay if they may, and hand over if they can."""
    pods = pod_reuse.candidates(job, observed)
    decision.events.append(attempts.restart_or_fail(job, ending, now))
    if not job.status.is_over:
        pod_reuse.keep(job, pods, observed)
        if handover.begin(job, observed, now):
            return State.HANDING_OVER
    return _after_ending(job.status, now)


def suspend(job: TrainingJob, decision: Decision, now: datetime) -> State:
    if not job.status.attempts[-1].has_finished:
        attempts.close_current(job.status, Ending(Cause.SUSPENDED, "The job was suspended"), now)
        attempts.open_attempt(job)
    suspension.begin(job.status, now)
    decision.events.append(Event(Reason.SUSPENDING, suspension.SUSPENDING))
    return State.SUSPENDED


def _after_ending(status: Status, now: datetime) -> State:
    if status.is_over:
        return State.OVER
    set_running(status, STARTING, now)
    return State.STARTING
