"""A restart in place: the pods that are sound stay, and run the next attempt too.

Status lists them, and the list only shrinks. A pod that leaves it is replaced like any other, so whatever
goes wrong here costs time and nothing else.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from keepstep.protocol.records import Action, Assignment, Outcome, Report
from keepstep.protocol.slot import Slot
from keepstep.protocol.status import PREEMPTIONS, Cause, Reason
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.lifecycle.backoff import earliest_restart
from keepstep_operator.planning.lifecycle.deadlines import UPLOAD_ALLOWANCE
from keepstep_operator.planning.lifecycle.endings import KILLED_CODE
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.reasons import FREE
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.members import read_members
from keepstep_operator.resource.status import Attempt, Status

# For a launcher to promise that it stays.
ANSWER_TIME = timedelta(seconds=20)
# No GPU is held through a longer one.
LONGEST_BACKOFF = timedelta(seconds=4)


def may_keep(job: TrainingJob) -> bool:
    """Kueue and the gang schedulers admit an attempt's pods as one, and a ps may run without the library."""
    spec = job.spec
    return spec.restart_strategy != "Recreate" and not (
        spec.roles.ps or spec.gang or job.status.attempts[-1].queue
    )


def may_hand_over(job: TrainingJob) -> bool:
    return may_keep(job) and job.spec.restart_strategy == "Handover" and len(job.members) > 1


def attribute_pods(status: Status, observed: Observed) -> Observed:
    """Each pod in the attempt that it last started, and with no report but that attempt's.

    A kept pod's reports follow status only after a while, and its annotation may stay behind for good.
    """
    started = next((each for each in reversed(status.attempts) if each.start_time), None)
    kept, pods = {*status.kept_pods, *_late_members(status, started, observed)}, []
    live, unasked = dict(observed.live_reports), set(observed.unasked)
    hears_any = any(uid not in observed.unanswered for uid in observed.live_reports)
    for pod in observed.pods:
        attempt = started.number if started else pod.attempt
        if pod.name in kept and (pod.is_newcomer or pod.attempt != attempt):
            pod = replace(pod, attempt=attempt, is_newcomer=False)
        if started and hears_any and _has_fallen_silent(pod, started, observed):
            pod = replace(pod, node_lost=True, node_loss=", or no longer answers")
            live.pop(pod.uid, None)
        if _is_outdated(pod.launcher_report, pod):
            pod = replace(pod, launcher_report=Report(outcome=Outcome.STOPPED))
        if _is_outdated(pod.agent_report, pod):
            pod = replace(pod, agent_report=None)
        if _is_outdated(live.get(pod.uid), pod):
            del live[pod.uid]
            unasked.add(pod.uid)
        pods.append(pod)
    return replace(observed, pods=pods, live_reports=live, unasked=unasked)


def record_attempts(status: Status, before: Observed, decision: Decision) -> None:
    """Of the pods that status ceases to list, since the next operator could not tell theirs otherwise."""
    if dropped := set(before.job.status.kept_pods).difference(status.kept_pods):
        pods = (pod for pod in before.pods if pod.name in dropped and not pod.gone)
        decision.record_attempt += [pod for pod in pods if pod.attempt > pod.recorded_attempt]


def member_pods(status: Status, observed: Observed) -> dict[Slot, Pod]:
    """The current attempt's pods, with those that are to stay for it."""
    pods = observed.pods_of(status.attempt)
    return dict(sorted({**{pod.slot: pod for pod in staying(status, observed)}, **pods}.items()))


def staying(status: Status, observed: Observed) -> list[Pod]:
    """The pods that are kept for an attempt which has yet to start, in the order of their ranks."""
    attempt = status.attempts[-1]
    kept = () if attempt.start_time or attempt.end_time else status.kept_pods
    ranks = {name: rank for rank, name in enumerate(kept)}
    return sorted((pod for pod in observed.trainers if pod.name in ranks), key=lambda pod: ranks[pod.name])


def candidates(job: TrainingJob, observed: Observed) -> list[Pod]:
    """In the order of their ranks. Call it before the attempt is ended."""
    status = job.status
    if status.attempts[-1].start_time is None:
        return staying(status, observed)
    pods = observed.pods_of(status.attempt)
    return [pods[slot] for slot in job.members if slot in pods]


def keep(job: TrainingJob, pods: Collection[Pod], observed: Observed) -> None:
    """For the attempt that was just opened."""
    status = job.status
    cause = status.attempts[-2].cause
    # A fault that comes again may lie in the pod or its node.
    is_first_fault = cause in (Cause.ERROR, Cause.TERMINATED) and status.spent == 1
    harmless = cause in (*PREEMPTIONS, Cause.RESIZED) or is_first_fault
    ended, earliest = status.attempts[-2].end_time, earliest_restart(job)
    is_soon = not (ended and earliest) or earliest - ended <= LONGEST_BACKOFF
    if may_keep(job) and status.attempts[-1].can_wait and harmless and is_soon:
        status.kept_pods = [pod.name for pod in pods if is_fit(pod, observed)]
        _drop_surplus(job)


def is_fit(pod: Pod, observed: Observed) -> bool:
    return _is_sound(pod) and observed.is_heard(pod) and not _was_killed(pod, observed)


def drop_unfit_pods(job: TrainingJob, observed: Observed, decision: Decision, now: datetime) -> None:
    """Before the attempt's start: those that cannot stay after all."""
    status = job.status
    if not may_keep(job):
        status.kept_pods = []
    pods = {pod.name: pod for pod in staying(status, observed)}
    reasons = {name: _why_not(status, pods.get(name), observed, decision, now) for name in status.kept_pods}
    status.kept_pods = [name for name, why in reasons.items() if why is None]
    _drop_surplus(job)
    if dropped := [f"{name} {why}" for name, why in reasons.items() if why]:
        others = f", as are {len(dropped) - 1} more" if len(dropped) > 1 else ""
        decision.events.append(Event(Reason.REPLACING, f"Pod {dropped[0]}, so it is replaced too{others}."))


def tell_to_stay(job: TrainingJob, observed: Observed, decision: Decision) -> None:
    """Unless a handover is under way: their scripts stop, and their launchers start the next attempt's."""
    status = job.status
    for pod in () if status.handover_until else staying(status, observed):
        told, wanted = pod.assignment, _stop_for(status.attempt, job, pod)
        if told != wanted and told != replace(wanted, may_stay=True):
            decision.assign.append((pod, wanted))


def tell_to_stay_on_trial(job: TrainingJob, pod: Pod, decision: Decision) -> None:
    """While the first cause is sought, so that its launcher has promised by the time that is known.

    A kubelet passes on about one assignment a second, so each that a restart can spare shortens it by that.
    """
    wanted = replace(_stop_for(job.status.next_attempt, job, pod), may_stay=True)
    decision.assign += [] if pod.assignment == wanted else [(pod, wanted)]


def unsettled(status: Status, observed: Observed) -> list[Pod]:
    """The kept pods that may yet exit, or commit a checkpoint which the next attempt must wait for."""
    pods = staying(status, observed)
    is_done = observed.has_ended if _leader_offers_the_latest(status, pods, observed) else observed.is_quiet
    return [pod for pod in pods if not (_has_promised(status, pod, observed) and is_done(pod))]


def _leader_offers_the_latest(status: Status, pods: Sequence[Pod], observed: Observed) -> bool:
    """An elastic attempt can begin from its leader's own copy, and that is uploaded meanwhile.

    After a fault it waits all the same, to hear where the log is stored. A leader that cannot reach the
    store could claim nothing, and is replaced if that lasts.
    """
    if not (pods and pods[0].default_shards and status.attempts[-2].cause in FREE):
        return False
    reports = [observed.live_reports.get(pod.uid, Report()) for pod in pods]
    steps = [each.offered_step or 0 for each in reports]
    return steps[0] == max(steps) > 0 and not reports[0].storage_error


def _stop_for(successor: int, job: TrainingJob, pod: Pod) -> Assignment:
    return Assignment(
        pod.attempt,
        Action.STOP,
        grace_seconds=pod.grace_seconds,
        may_hand_over=may_hand_over(job),
        successor=successor,
        default_shards=pod.default_shards,
    )


def _drop_surplus(job: TrainingJob) -> None:
    if job.is_elastic:
        del job.status.kept_pods[job.most_workers :]


def _late_members(status: Status, started: Attempt | None, observed: Observed) -> list[str]:
    """Members of an attempt that has ended, which a lagging cache still shows as newcomers."""
    if not (started and started.end_time and started.members and observed.newcomers):
        return []
    members, listed = set(read_members(started.members)), {each.pod for each in status.newcomers}
    pods = (pod for pod in observed.newcomers if pod.slot in members and pod.attempt <= started.number)
    return [pod.name for pod in pods if pod.trainer_running and not (pod.deleted or pod.name in listed)]


def _has_fallen_silent(pod: Pod, started: Attempt, observed: Observed) -> bool:
    """An elastic job does not wait the minute that Kubernetes takes to miss a node.

    A wrong guess costs it one pod. If the attempt broke off, one request without an answer is enough.
    """
    is_awaited = pod.default_shards and not pod.is_newcomer and pod.attempt == started.number
    if not (is_awaited and (started.stop_time or started.end_time)) or pod.ended or pod.node_lost:
        return False
    return not observed.is_heard(pod) or bool(started.stop_time and pod.uid in observed.unanswered)


def _was_killed(pod: Pod, observed: Observed) -> bool:
    """The others of an elastic job do not wait for its script to begin anew."""
    report = observed.live_reports.get(pod.uid)
    script_was = report and report.pending_exit_code == KILLED_CODE
    return bool(pod.default_shards and (script_was or observed.was_killed(pod)))


def _is_outdated(report: Report | None, pod: Pod) -> bool:
    return report is not None and report.attempt not in (None, pod.attempt)


def _is_sound(pod: Pod) -> bool:
    troubled = pod.deleted or pod.node_lost or pod.halted or pod.terminal or pod.disruption or pod.agent_crash
    return pod.has_launcher and pod.trainer_running and not troubled


def _has_promised(status: Status, pod: Pod, observed: Observed) -> bool:
    report = observed.live_reports.get(pod.uid)
    return report is not None and report.successor == status.attempt


def _why_not(
    status: Status, pod: Pod | None, observed: Observed, decision: Decision, now: datetime
) -> str | None:
    if pod is None or pod.deleted or pod.disruption or pod.node_lost:
        return "was lost meanwhile"
    if not _is_sound(pod):
        return "has ended" if pod.exit or pod.terminal else "is in trouble"
    if (report := observed.live_reports.get(pod.uid)) and report.hang:
        return "has hung"
    if _was_killed(pod, observed):
        return "was killed"
    if not observed.is_heard(pod):
        return "cannot be reached"
    since = status.attempts[-2].end_time or now
    evades = pod.uid in observed.live_reports and not _has_promised(status, pod, observed)
    if evades and not decision.wait_until(since + ANSWER_TIME, now):
        return "does not answer"
    limit = since + timedelta(seconds=pod.grace_seconds) + UPLOAD_ALLOWANCE
    return None if observed.is_quiet(pod) or decision.wait_until(limit, now) else "has not stored its save"
