"""One pass over one job. It may be repeated, or cut off after any write, without harm."""

from datetime import datetime

from keepstep_operator.manifests import naming
from keepstep_operator.manifests.naming import Slot
from keepstep_operator.planning import (
    attempts,
    checkpointing,
    evaluator,
    failures,
    progress,
    results,
    warm_start,
)
from keepstep_operator.planning.conditions import is_over, phase_of, set_condition
from keepstep_operator.planning.decision import Decision, Observed
from keepstep_operator.planning.pods import Pod, Remark
from keepstep_operator.planning.reasons import Cause, ConditionType, Reason
from keepstep_operator.planning.retiring import retire
from keepstep_operator.planning.starting import bring_up
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Link, Status
from keepstep_operator.settings import Settings


def plan(observed: Observed, settings: Settings, now: datetime) -> Decision:
    decision = Decision()
    if observed.job.metadata.deletion_timestamp:
        return decision
    job = observed.job.model_copy(update={"status": observed.job.status.model_copy(deep=True)})
    status = job.status
    status.observed_generation = job.metadata.generation
    if status.attempt == 0:
        # Fixed now, so that upgrading Keepstep changes neither a running job's code nor its store.
        status.agent_image = settings.agent_image
        status.storage = job.spec.checkpoints.storage or settings.default_storage
        status.run = Link(url=job.run_url) if job.run_url else None
        attempts.open_attempt(job)

    progress.record_progress(job, observed)
    results.record_results(job, observed, decision, now)
    checkpointing.announce_resume(job, observed.job.status, decision)
    checkpointing.check_storage(job, observed, _current_pods(status, observed), decision, now)
    checkpointing.pass_on_warning(job, observed, _current_pods(status, observed), decision)
    awaited = None if is_over(status) else _pin_warm_start(job, observed, decision, now)
    undecided = not is_over(status) and _conclude(job, observed, decision, now)
    uploading = _retire_pods(status, observed, decision, now)
    if undecided:
        set_condition(status, ConditionType.RUNNING, False, Reason.STOPPING, "A worker has ended.", now)
    elif status.attempts[-1].end_time is None:
        pods = _current_pods(status, observed)
        waiting = awaited or bring_up(job, observed, pods, uploading, decision, now)
        remark = waiting or Remark(Reason.STARTED, "All workers run.")
        runs = remark.reason in (Reason.STARTED, Reason.FINISHING)
        set_condition(status, ConditionType.RUNNING, runs, remark.reason, remark.message, now)
    if not is_over(status):
        evaluator.tend_evaluator(job, observed, decision, now)
        _succeed_if_done(job, decision, now)
    evaluator.retire_evaluators(job, observed, decision, now)

    results.link_logs(job, observed)
    status.phase = phase_of(status)
    _decide_write(observed.job.status, status, decision, now)
    return decision


def _current_pods(status: Status, observed: Observed) -> dict[Slot, Pod]:
    pods = sorted(observed.trainers, key=lambda pod: (pod.slot, not pod.gone))
    return {pod.slot: pod for pod in pods if pod.attempt == status.attempt}


def _pin_warm_start(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark | None:
    """Returns what the warm start waits for."""
    if job.spec.warm_start is None or not warm_start.is_unpinned(job):
        return None
    found = warm_start.find_source(job, job.spec.warm_start, observed.source, now)
    if isinstance(found, Remark):
        decision.wake_by(now + warm_start.RECHECK)
        return found
    if isinstance(found, failures.Ending):
        decision.events.append(attempts.restart_or_fail(job, found, now))
    else:
        job.status.warm_start_source = found
    return None


def _conclude(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> bool:
    """End the current attempt if it is over. Returns whether it is over for a cause not yet known."""
    attempt = job.status.attempts[-1]
    pods = _current_pods(job.status, observed)
    verdict: failures.Ending | failures.Undecided | None
    if attempt.spec_hash != naming.spec_hash(job):
        verdict = failures.Ending(Cause.SPEC_CHANGED, "The spec changed")
    elif attempts.has_finished(attempt):
        return False
    else:
        # Parameter servers and their workers serve until they are stopped.
        deciding = [naming.leader(job)] if job.spec.roles.ps else naming.slots(job)
        if all(slot in pods and failures.finished(pods[slot]) for slot in deciding):
            attempts.close_attempt(attempt, None, now)
            return False
        absent = [slot for slot in naming.slots(job) if slot not in pods]
        # The start is recorded only after every pod was seen, so from then on absent means deleted.
        vanished = [
            (slot, naming.pod_name(job, slot, attempt.number)) for slot in absent if attempt.start_time
        ]
        refusals = (failures.refusal_of(pod, observed.report_of(pod)) for pod in pods.values())
        verdict = next(filter(None, refusals), None) or failures.judge(pods, vanished, now)
    if isinstance(verdict, failures.Undecided):
        decision.wake_by(verdict.until)
        return True
    if verdict:
        decision.events.append(attempts.restart_or_fail(job, verdict, now))
    return False


def _succeed_if_done(job: TrainingJob, decision: Decision, now: datetime) -> None:
    if not attempts.has_finished(job.status.attempts[-1]):
        return
    if evaluator.is_awaited(job):
        message = "The trainers have finished, and the evaluator has not."
        set_condition(job.status, ConditionType.RUNNING, True, Reason.AWAITING_EVALUATOR, message, now)
    else:
        decision.events.append(attempts.succeed(job.status, evaluator.caveat(job), now))


def _retire_pods(status: Status, observed: Observed, decision: Decision, now: datetime) -> list[Pod]:
    by_number = {attempt.number: attempt for attempt in status.attempts}
    old = [pod for pod in observed.trainers if pod.attempt < status.attempt or status.attempts[-1].end_time]
    return [
        pod
        for pod in old
        if retire(pod, by_number.get(pod.attempt), decision, now, keep_logs=pod.attempt == status.attempt)
    ]


def _decide_write(old: Status, new: Status, decision: Decision, now: datetime) -> None:
    if new.to_api() == old.to_api():
        return
    if old.update_time and not is_over(new) and progress.only_progress_differs(old, new):
        due = old.update_time + progress.WRITE_INTERVAL
        if now < due:
            decision.wake_by(due)
            return
    new.update_time = now.replace(microsecond=0)
    decision.status = new
