"""One pass over one job. It may be repeated, or cut off after any write, without harm."""

from datetime import datetime

from keepstep.protocol.names import WORKER
from keepstep.protocol.status import ConditionType
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.lifecycle import backoff, hangs, suspension
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import (
    attempts,
    evaluator,
    kills,
    newcomers,
    pod_reuse,
    states,
    teardown,
)
from keepstep_operator.planning.restart.machine import State, state_of
from keepstep_operator.planning.scheduling import groups, kueue, sharing
from keepstep_operator.planning.status import (
    checkpointing,
    exactness,
    goodput,
    job_notes,
    notice,
    results,
    running,
    size,
)
from keepstep_operator.planning.status.writing import decide_write
from keepstep_operator.resource.goodput import Goodput
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import POD_LAYOUT, Link, Status
from keepstep_operator.settings import Settings


def plan(observed: Observed, settings: Settings, now: datetime) -> Decision:
    if observed.job.metadata.deletion_timestamp:
        return kueue.plan_orphans(observed.pods, now)
    decision = Decision()
    # A deep copy would take a third of the pass.
    job = observed.job.model_copy(update={"status": Status.model_validate(observed.job.status.model_dump())})
    job.status.observe_generation(job.metadata.generation)
    if job.status.attempt == 0:
        _admit(job, settings, now)

    before = pod_reuse.attribute_pods(job.status, observed)
    _record(job, before, decision, now)
    sharing.share_room(job, before, decision, now)
    after = states.advance(job, before, decision, now)
    _plan_other_pods(job, after, decision, now)
    # The reports of kept pods count for nothing once their next attempt has started.
    notice.check_notice(job, before, decision, now)
    job_notes.record_notes(job, before, decision)
    _sum_up(job, after, decision, now)
    pod_reuse.record_attempts(job.status, before, decision)
    decide_write(observed, job.status, decision, now)
    return decision


def _admit(job: TrainingJob, settings: Settings, now: datetime) -> None:
    status, created = job.status, job.metadata.creation_timestamp
    # Fixed now, so that upgrading Keepstep changes neither a running job's code nor its store.
    status.agent_image, status.agent = settings.agent_image, settings.agent
    status.pod_layout = POD_LAYOUT
    status.storage = job.spec.checkpoints.storage or settings.default_storage
    status.run = Link(url=job.run_url) if job.run_url else None
    attempts.open_attempt(job)
    status.goodput = Goodput(as_of=created, current=None if job.spec.suspend else "Queued")
    if job.spec.suspend:
        suspension.begin(job.status, now)


def _record(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """What has happened, before anything is decided."""
    job.status.start_time = job.status.start_time or job.metadata.creation_timestamp
    results.record_progress(job, observed)
    results.record_results(job, observed, now)
    kills.confirm(job, observed, decision, now)
    size.record_size(job, observed, now)
    exactness.judge_exactness(job, observed, decision, now)
    running.note_training(job, observed, decision, now)
    goodput.count_time(job, observed, now)
    checkpointing.announce_resume(job, observed.job.status, decision)
    checkpointing.check_storage(job, observed, decision, now)
    checkpointing.pass_on_warning(job, observed, decision, now)
    if not job.status.is_over:
        backoff.refill(job, decision)


def _plan_other_pods(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """Those of attempts that have ended, newcomers, and the evaluator. They go their way in every state."""
    status = job.status
    teardown.tear_down_trainers(status, observed, decision, now)
    pod_reuse.tell_to_stay(job, observed, decision)
    newcomers.plan_newcomers(job, observed, decision, now)
    if state_of(status) not in (State.FINISHING, State.OVER):  # Finishing has done it
        evaluator.plan_evaluator(job, observed, decision, now)
    evaluator.tear_down_evaluators(job, observed, decision, now)
    teardown.release_sidecars(observed.pods, decision, now)
    committing = teardown.committing_pods(status, observed, decision, now)
    kueue.settle_workloads(status, observed, committing, decision, now)
    groups.delete_unused_groups(job, observed, decision)


def _sum_up(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """What follows from the decisions."""
    status = job.status
    if job.is_elastic:
        size.sum_up_size(job, observed, now)
    else:
        pods = () if status.attempts[-1].end_time else pod_reuse.member_pods(status, observed).values()
        status.workers = sum(pod.slot.role == WORKER and pod.trainer_running and not pod.gone for pod in pods)
        status.drop_condition(ConditionType.FULL_SIZE)
    results.link_logs(job, observed)
    running.judge_progress(job, observed, hangs.describe_stall(job, observed), decision, now)
    running.sum_up(status, now)
    goodput.settle(job, observed)
