"""One pass over one job. It may be repeated, or cut off after any write, without harm."""

from datetime import datetime

from keepstep_operator.manifests import naming
from keepstep_operator.manifests.naming import Slot
from keepstep_operator.planning import attempts, evaluator, failures, progress, results
from keepstep_operator.planning.conditions import is_over, phase_of, set_condition
from keepstep_operator.planning.decision import Decision, Event, Observed
from keepstep_operator.planning.pods import Pod, Remark
from keepstep_operator.planning.reasons import Cause, ConditionType, Reason
from keepstep_operator.planning.retiring import retire
from keepstep_operator.planning.starting import bring_up
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Status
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
        attempts.open_attempt(job)

    progress.record_progress(job, observed)
    results.record_results(job, observed, decision, now)
    _announce_resume(observed.job.status, status, decision)
    _check_storage(job, observed, decision, now)
    undecided = not is_over(status) and _conclude(job, observed, decision, now)
    uploading = _retire_pods(status, observed, decision, now)
    if undecided:
        set_condition(status, ConditionType.RUNNING, False, Reason.STOPPING, "A worker has ended.", now)
    elif status.attempts[-1].end_time is None:
        waiting = bring_up(job, observed, _current_pods(status, observed), uploading, decision, now)
        remark = waiting or Remark(Reason.STARTED, "All workers run.")
        set_condition(status, ConditionType.RUNNING, waiting is None, remark.reason, remark.message, now)
    if not is_over(status):
        evaluator.tend_evaluator(job, observed, decision, now)
        _succeed_if_done(job, decision, now)
    evaluator.retire_evaluators(job, observed, decision, now)

    status.phase = phase_of(status)
    _decide_write(observed.job.status, status, decision, now)
    return decision


def _current_pods(status: Status, observed: Observed) -> dict[Slot, Pod]:
    pods = sorted(observed.trainers, key=lambda pod: (pod.slot, not pod.gone))
    return {pod.slot: pod for pod in pods if pod.attempt == status.attempt}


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
        verdict = failures.judge(pods, vanished, now)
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


def _check_storage(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    pods = _current_pods(job.status, observed).values()
    reports = [report for pod in pods if (report := observed.report_of(pod))]
    if job.status.storage is None:
        works, reason = False, Reason.NO_STORAGE
        message = (
            "Nothing is saved, and a restart begins at step 0: set spec.checkpoints.storage, "
            "or install Keepstep with a default storage."
        )
    elif error := next((report.storage_error for report in reports if report.storage_error), None):
        works, reason, message = False, Reason.STORAGE_ERROR, error
    elif any(report.resumed_step is not None for report in reports):
        works, reason = True, Reason.STORAGE_WORKS
        message = f"Checkpoints go to {job.run_url}." + (
            "" if job.status.checkpoint else " None is there yet."
        )
    else:
        return
    if set_condition(job.status, ConditionType.CHECKPOINTING, works, reason, message, now) and not works:
        decision.events.append(Event(reason, message, warning=True))


def _announce_resume(old: Status, new: Status, decision: Decision) -> None:
    if len(new.attempts) < 2 or old.attempts[-1].resumed_step is not None:
        return
    previous, current = new.attempts[-2:]
    if current.resumed_step is None or previous.start_time is None:
        return
    if current.resumed_step == 0:
        message = f"Attempt {current.number} starts from the beginning, since no checkpoint was stored."
    else:
        message = f"Attempt {current.number} resumes at step {current.resumed_step}."
    if previous.lost_steps is not None:
        message += f" Steps lost: {previous.lost_steps}."
    decision.events.append(Event(Reason.RESUMED, message, warning=current.resumed_step == 0))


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
