"""When an elastic job changes its size, and who the members of its next attempt are.

A resize is a restart. The pods that stay and the newcomers that are ready become the members, and that is
decided only at the start: whoever is lost or arrives until then changes nothing but the count.
"""

from datetime import datetime, timedelta

from keepstep.protocol.records import Activity
from keepstep.protocol.status import PREEMPTIONS, Cause, Reason
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.lifecycle.endings import Ending
from keepstep_operator.planning.observed.pods import Pod, Remark
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import newcomers, pod_reuse
from keepstep_operator.planning.status.running import STARTING
from keepstep_operator.planning.status.size import why_missing
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.members import write_members

# For how long pods that are ready wait for those that are close behind. Members never wait.
GATHERING = timedelta(seconds=15)


def due_resize(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Ending | None:
    """For an attempt that is healthy."""
    attempt, size = job.status.attempts[-1], len(job.members)
    if not job.is_elastic or attempt.finished:
        return None
    if size > job.most_workers:
        return Ending(Cause.RESIZED, f"The job shrinks from {size} workers to {job.most_workers}")
    if size < job.fewest_workers:
        return Ending(Cause.RESIZED, f"minReplicas was raised above the {size} that trained")
    if not (ready := newcomers.ready(job, observed)):
        job.elastic.gather_until = None
        return None
    gathers = _gathers(job, observed, decision, now)
    if gathers or decision.wait_until(job.elastic.grow_after or now, now) or not _can_grow(job, observed):
        return None
    job.elastic.growing = True
    return Ending(Cause.RESIZED, f"The job grows from {size} to {size + len(ready)} workers")


def next_members(job: TrainingJob, observed: Observed) -> list[Pod]:
    """If the attempt started now. Those that stay come first, so that the leader has the state."""
    return [*pod_reuse.staying(job.status, observed), *newcomers.ready(job, observed)]


def awaited_members(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> Remark | None:
    """None once the attempt can start."""
    size, fewest = len(next_members(job, observed)), job.fewest_workers
    if len(job.status.kept_pods) >= fewest:
        return None
    job.elastic.growing = None
    if size >= fewest:
        return STARTING if _gathers(job, observed, decision, now, expected=_replaced(job) > size) else None
    job.elastic.gather_until = None
    why = why_missing(job, observed)
    if why.reason == Reason.PREPARING:
        return why
    if why.reason == Reason.JOINING or size + len(newcomers.on_their_way(job, observed)) >= fewest:
        return STARTING
    return Remark(why.reason, f"Only {size} of the {fewest} workers that it needs can run. {why.message}")


def choose_members(job: TrainingJob, observed: Observed) -> None:
    """At the attempt's start."""
    status, elastic, pods = job.status, job.elastic, next_members(job, observed)
    status.kept_pods = [pod.name for pod in pods]
    status.attempts[-1].members = write_members(pod.slot for pod in pods)
    members = set(status.kept_pods)
    elastic.newcomers = [each for each in elastic.newcomers if each.pod not in members]
    elastic.default_shards, elastic.gather_until = job.default_shards, None


def _gathers(
    job: TrainingJob, observed: Observed, decision: Decision, now: datetime, *, expected: bool = False
) -> bool:
    if not (expected or newcomers.on_their_way(job, observed) or newcomers.are_due(job, observed)):
        return False
    job.elastic.gather_until = job.elastic.gather_until or now.replace(microsecond=0) + GATHERING
    return decision.wait_until(job.elastic.gather_until, now)


def _replaced(job: TrainingJob) -> int:
    """How many pods the job has itself just given up. The scheduler has yet to hand their room on."""
    last = next(iter(job.status.attempts[-2:-1]), None)
    return min(last.workers or 0, job.most_workers) if last and last.cause not in PREEMPTIONS else 0


def _can_grow(job: TrainingJob, observed: Observed) -> bool:
    """Only in the middle of a stage, and only if all members can stay."""
    attempt, report = job.status.attempts[-1], observed.leaders_report(job)
    trains = attempt.first_step_time and report and report.activity == Activity.TRAINING
    pods = observed.pods_of(attempt.number).values()
    return bool(trains and attempt.can_wait and all(pod_reuse.is_fit(pod, observed) for pod in pods))
