"""One function for each state.

Each either makes a transition, by changing status, and returns the state that follows, or does the work of
its own state and returns None.
"""

from collections.abc import Callable
from datetime import datetime

from keepstep.protocol.status import Reason
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.lifecycle import deadlines, suspension, warm_start
from keepstep_operator.planning.lifecycle.endings import Ending
from keepstep_operator.planning.observed.pods import Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import (
    attempts,
    ending,
    evaluator,
    first_cause,
    handover,
    pod_reuse,
    resizing,
    startup,
    teardown,
)
from keepstep_operator.planning.restart.machine import State, TransitionError, check_step, state_of
from keepstep_operator.planning.status.running import STARTING, judge_running, set_running
from keepstep_operator.resource.job import TrainingJob

# Far more than any pass takes. A circle would otherwise stop the operator for all jobs.
MOST_STEPS = 50


def advance(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Observed:
    """Runs the machine until it stays in a state. Returns the pods as they then belong to attempts."""
    state = state_of(job.status)
    for _ in range(MOST_STEPS):
        decision.states.append(state)
        target = STEPS[state](job, observed, decision, now)
        check_step(state, target, job.status)
        if target is None:
            return observed
        if target is State.TRAINING:
            observed = pod_reuse.attribute_pods(job.status, observed)
        state = target
    raise TransitionError(f"The job goes round in a circle: {', '.join(decision.states[-6:])}.")


def starting(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The attempt's pods are created, and waited for."""
    if target := ending.end_before_start(job, observed, decision, now):
        return target
    source = warm_start.pin(job, observed, decision, now)
    if isinstance(source, Ending):
        return ending.restart(job, source, decision, now)
    if source:
        set_running(job.status, source, now)
        return None
    if commit := startup.awaited_commit(job, observed, decision, now):
        set_running(job.status, commit, now)
        return State.COMMITTING
    if backoff := startup.backoff(job, observed, decision, now):
        set_running(job.status, backoff, now)
        return State.BACKING_OFF
    if waiting := startup.create_pods(job, observed, decision) or startup.late_pod(
        job, observed, decision, now
    ):
        set_running(job.status, waiting, now)
        return None
    startup.record_start(job, observed, decision, now)
    return State.TRAINING


def training(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The members are told to start, and watched."""
    if target := ending.end_if_due(job, observed, decision, now):
        return target
    verdict = first_cause.judge(job, observed, now) or resizing.due_resize(job, observed, decision, now)
    if isinstance(verdict, Ending):
        return ending.restart_keeping_pods(job, verdict, observed, decision, now)
    if verdict:
        job.status.attempts[-1].stop_time = now.replace(microsecond=0)
        return State.DIAGNOSING
    startup.tell_to_start(job, observed, decision)
    set_running(job.status, judge_running(job, observed, decision, now), now)
    return None


def handing_over(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The last attempt trains on through its notice, while this one gets ready."""
    if target := ending.end_before_start(job, observed, decision, now):
        return target
    if why := handover.why_it_ends(job, observed, decision, now):
        handover.end(job.status, why, decision, now)
        return State.COMMITTING
    if not startup.backoff(job, observed, decision, now):
        startup.create_pods(job, observed, decision)
    startup.tell_to_get_ready(job, observed, decision)
    set_running(job.status, handover.remark(job.status), now)
    return None


def committing(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """An earlier attempt stops, saves and uploads. This one must resume from that checkpoint."""
    if target := ending.end_before_start(job, observed, decision, now):
        return target
    commit = startup.awaited_commit(job, observed, decision, now)
    set_running(job.status, commit or STARTING, now)
    return None if commit else State.STARTING


def backing_off(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """No pod is created or started for a while."""
    if target := ending.end_before_start(job, observed, decision, now):
        return target
    backoff = startup.backoff(job, observed, decision, now)
    set_running(job.status, backoff or STARTING, now)
    return None if backoff else State.STARTING


def diagnosing(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The attempt is lost, and its first cause is not yet known. A pod that stops when told is not it."""
    if target := ending.end_if_due(job, observed, decision, now):
        return target
    verdict = first_cause.judge(job, observed, now)
    if isinstance(verdict, Ending):
        return ending.restart_keeping_pods(job, verdict, observed, decision, now)
    assert verdict, "an attempt with a stop time is never healthy"
    teardown.stop_survivors(job, verdict.suspect, observed, decision)
    message = f"{verdict.suspect.message}. Once all pods have stopped, the first cause is known."
    set_running(job.status, Remark(Reason.STOPPING, message), now)
    decision.wake_by(verdict.until)
    return None


def finishing(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The trainers are done. The evaluator may still score their last checkpoint."""
    if job.spec.suspend:
        return ending.suspend(job, decision, now)
    evaluator.plan_evaluator(job, observed, decision, now)
    if evaluator.is_awaited(job):
        message = "The trainers have finished, and the evaluator has not."
        set_running(job.status, Remark(Reason.AWAITING_EVALUATOR, message), now)
        return None
    decision.events.append(attempts.succeed(job.status, evaluator.caveat(job), now))
    return State.OVER


def suspended(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> State | None:
    """The pods save and go, and no others are made."""
    if job.spec.suspend:
        suspension.hold(job, observed, decision, now)
        return None
    suspension.resume(job.status, decision, now)
    if job.status.attempts[-1].has_finished:
        return State.FINISHING
    attempts.adopt_spec(job)
    return State.STARTING


def over(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """The job has succeeded or failed. It expires only after its last upload."""
    if not teardown.committing_pods(job.status, observed, decision, now):
        deadlines.expire_if_due(job, decision, now)


STEPS: dict[State, Callable[[TrainingJob, Observed, Decision, datetime], State | None]] = {
    State.STARTING: starting,
    State.TRAINING: training,
    State.HANDING_OVER: handing_over,
    State.COMMITTING: committing,
    State.BACKING_OFF: backing_off,
    State.DIAGNOSING: diagnosing,
    State.FINISHING: finishing,
    State.SUSPENDED: suspended,
    State.OVER: over,
}
