"""The pods of an elastic job that are not members: they wait for a node, or warm up.

Every pod of such a job begins as a newcomer. It belongs to no attempt, so it stays through any number of
restarts, and nothing that befalls it disturbs the members. Status lists it before it is created.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import count, islice

from keepstep.protocol.names import WORKER
from keepstep.protocol.records import Action, Assignment
from keepstep.protocol.slot import Slot
from keepstep.protocol.status import PREEMPTIONS, Cause, Reason
from keepstep_operator.manifests import naming
from keepstep_operator.manifests.pod import build_newcomers, build_service
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.lifecycle import warm_start
from keepstep_operator.planning.lifecycle.backoff import LONGEST_SECONDS
from keepstep_operator.planning.lifecycle.endings import Ending, ending_of, find_clash, refusal_of
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import pod_reuse
from keepstep_operator.planning.restart.machine import OPEN, State, state_of
from keepstep_operator.resource.elastic import Newcomer
from keepstep_operator.resource.job import TrainingJob

# It doubles with each failure in one place.
RETRY_SECONDS = 5
LONGEST_WARM_UP = timedelta(minutes=30)

_ALIKE_IN_ALL_PODS = (Cause.CODE_UNAVAILABLE, Cause.INPUT_UNAVAILABLE, Cause.REQUIREMENTS_FAILED)


def plan_newcomers(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    elastic, state = job.status.elastic, state_of(job.status)
    if job.is_elastic and state in OPEN:
        _replace_lost(job, observed, decision, now)
        if state is not State.BACKING_OFF and not warm_start.is_unpinned(job):
            _fill_up(job, observed)
            _create(job, observed, decision, now)
        _tell(job, observed, decision, now)
    elif elastic:
        elastic.newcomers, elastic.gather_until = [], None
    listed = {each.pod for each in job.status.newcomers}
    decision.delete += [pod for pod in observed.newcomers if not (pod.name in listed or pod.deleted)]


def ready(job: TrainingJob, observed: Observed) -> list[Pod]:
    """Those that the next attempt can start with, and has room for."""
    pods = (pod for pod in _sound(job, observed) if _is_ready(job, pod, observed))
    return list(islice(pods, max(0, job.most_workers - len(_member_indexes(job, observed)))))


def on_their_way(job: TrainingJob, observed: Observed) -> list[Pod]:
    """Those that are not ready, and that nothing is known to hold up."""
    pods = (pod for pod in _sound(job, observed) if not _is_ready(job, pod, observed))
    return [pod for pod in pods if not observed.obstacle_of(pod)]


def are_due(job: TrainingJob, observed: Observed) -> bool:
    """Whether the pods of some are being created."""
    pods = observed.newcomers_of(job)
    return not observed.refusal and any(
        each.pod not in pods and not each.failures for each in job.status.newcomers
    )


def hopeless_fault(job: TrainingJob, observed: Observed, now: datetime) -> Ending | None:
    """A newcomer's fault is the job's own if no other pod runs or is about to, or if all would have it."""
    if not (pods := observed.newcomers_of(job)) or pod_reuse.staying(job.status, observed):
        return None
    has_hope = ready(job, observed) or on_their_way(job, observed)
    for each in job.status.newcomers:
        ending = _ending(job, each, pods[each.pod], observed, now) if each.pod in pods else None
        is_common = ending and ending.cause in _ALIKE_IN_ALL_PODS and not job.status.has_run_before
        if ending and ending.cause not in PREEMPTIONS and (is_common or not has_hope):
            _replace(job, each, ending, now)
            return replace(ending, final=ending.final and not job.status.has_run_before)
    return None


def _sound(job: TrainingJob, observed: Observed) -> list[Pod]:
    pods = observed.newcomers_of(job).values()
    return [pod for pod in pods if not (pod.disruption or _own_ending(pod, observed))]


def _own_ending(pod: Pod, observed: Observed) -> Ending | None:
    report = observed.report_of(pod)
    return refusal_of(pod, report) or ending_of(pod, report)


def _joins(job: TrainingJob) -> bool:
    """Whether there are members, who must not wait for a newcomer's script to import and trace."""
    attempt = job.status.attempts[-1]
    return bool(attempt.can_wait and (attempt.start_time or job.status.kept_pods))


def _is_ready(job: TrainingJob, pod: Pod, observed: Observed) -> bool:
    report = observed.live_reports.get(pod.uid)
    is_warm = report and report.successor == job.status.next_attempt and report.ready and not report.outcome
    return bool(pod.ip and _is_prepared(pod, observed) and (is_warm or not _joins(job)))


def _is_prepared(pod: Pod, observed: Observed) -> bool:
    return pod.trainer_running and not observed.preparation_of(pod)


def _warms_up(job: TrainingJob, pod: Pod, observed: Observed) -> bool:
    return _is_prepared(pod, observed) and _joins(job) and not _is_ready(job, pod, observed)


def _member_indexes(job: TrainingJob, observed: Observed) -> set[int]:
    if job.status.attempts[-1].start_time:
        return {slot.number for slot in job.members}
    return {pod.slot.number for pod in pod_reuse.staying(job.status, observed)}


def _ending(job: TrainingJob, each: Newcomer, pod: Pod, observed: Observed, now: datetime) -> Ending | None:
    if ending := _own_ending(pod, observed):
        return ending
    if each.warm_up_time and now >= each.warm_up_time + LONGEST_WARM_UP:
        minutes = LONGEST_WARM_UP.seconds // 60
        return Ending(Cause.HUNG, f"{pod.slot} did not report ready within {minutes} minutes", pod.name)
    # The scheduler also speaks of ports on a node that is full anyway, so that is believed only once.
    return find_clash(job, [pod], ()) if pod.port_taken or not each.failures else None


def _replace_lost(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    pods = observed.newcomers_of(job)
    for each in (each for each in job.status.newcomers if each.pod in pods):
        pod = pods[each.pod]
        if not _warms_up(job, pod, observed):
            each.warm_up_time = None
        if (ending := _ending(job, each, pod, observed, now)) and _replace(job, each, ending, now):
            message = f"A newcomer cannot run, and is replaced: {each.message}."
            decision.events.append(Event(Reason.NEWCOMER_FAILED, message, warning=True))


def _replace(job: TrainingJob, each: Newcomer, ending: Ending, now: datetime) -> bool:
    """Returns whether that was a failure. A pod that is only taken away is replaced at once."""
    each.pod, each.warm_up_time = naming.pod_name(job, Slot(WORKER, each.index), _take_serial(job)), None
    if ending.cause in PREEMPTIONS - {Cause.REJECTED}:
        return False
    each.failures, each.message = (each.failures or 0) + 1, ending.message
    wait = min(RETRY_SECONDS * 2 ** min(each.failures - 1, 16), LONGEST_SECONDS)
    each.retry_time = now.replace(microsecond=0) + timedelta(seconds=wait)
    return True


def _take_serial(job: TrainingJob) -> int:
    """No name is used twice, so a pod that lingers on a lost node is not in its replacement's way."""
    elastic = job.elastic
    elastic.pod_serial = max(elastic.pod_serial + 1, job.status.next_attempt)
    return elastic.pod_serial


def _fill_up(job: TrainingJob, observed: Observed) -> None:
    """To the size that the job wants. Of too many, those without a node go first."""
    elastic, members = job.elastic, _member_indexes(job, observed)
    wanted = max(0, job.most_workers - len(members))
    if len(elastic.newcomers) > wanted:
        placed = {name for name, pod in observed.newcomers_of(job).items() if pod.node}
        elastic.newcomers = sorted(elastic.newcomers, key=lambda each: each.pod not in placed)[:wanted]
    elif missing := wanted - len(elastic.newcomers):
        taken, serial = members | {each.index for each in elastic.newcomers}, _take_serial(job)
        free = islice((index for index in count() if index not in taken), missing)
        elastic.newcomers += (
            Newcomer(index=index, pod=naming.pod_name(job, Slot(WORKER, index), serial)) for index in free
        )


def _assignment(job: TrainingJob, attempt: int) -> Assignment:
    successor = job.status.next_attempt if job.status.attempts[-1].can_wait else None
    return Assignment(
        attempt, Action.PREPARE, successor=successor, joins=_joins(job), default_shards=job.default_shards
    )


def _tell(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """A pod without a node is left alone, however many attempts go by."""
    pods = observed.newcomers_of(job)
    for each in job.status.newcomers:
        if (pod := pods.get(each.pod)) is None or pod.node is None:
            continue
        if pod.assignment != (wanted := _assignment(job, pod.attempt)):
            decision.assign.append((pod, wanted))
        if _warms_up(job, pod, observed):
            each.warm_up_time = each.warm_up_time or now.replace(microsecond=0)
            decision.wake_by(each.warm_up_time + LONGEST_WARM_UP)


def _create(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    pods = observed.newcomers_of(job)
    missing = (each for each in job.status.newcomers if each.pod not in pods)
    if due := [each for each in missing if not decision.wait_until(each.retry_time or now, now)]:
        decision.service = build_service(job)
        decision.create += build_newcomers(job, due, _assignment(job, job.status.next_attempt))
