"""Judges how an attempt ended, and blames its first cause."""

import signal
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from keepstep.protocol.names import EXIT_STOPPED
from keepstep.protocol.records import Action, Outcome
from keepstep.protocol.status import PREEMPTIONS, Cause
from keepstep_operator.manifests import naming
from keepstep_operator.planning.lifecycle.deadlines import KUBELET_ALLOWANCE
from keepstep_operator.planning.lifecycle.endings import Ending, ending_of, find_clash, refusal_of
from keepstep_operator.planning.observed.pods import Exit, Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.restart import kills
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Attempt

# A crash or a hang may come of a peer's node that has fallen silent, which shows after about 50 s.
CAUSE_WINDOW = timedelta(seconds=75)
_SYMPTOMS = (Cause.TERMINATED, Cause.PEER_LOST)
# An agent has reported a hang, and can no longer be heard.
_UNEXPLAINED = Ending(Cause.HUNG, "A worker made no progress")


@dataclass(frozen=True)
class Undecided:
    """The attempt is over, but its first cause may still be on its way."""

    suspect: Ending
    until: datetime


def judge(job: TrainingJob, observed: Observed, now: datetime) -> Ending | Undecided | None:
    """None while the current attempt is healthy."""
    attempt = job.status.attempts[-1]
    done = set(attempt.finished or ())
    slots = [slot for slot in job.members if str(slot) not in done]
    members = observed.pods_of(attempt.number)
    if clash := find_clash(job, members.values(), job.status.attempts):
        return clash
    pods = {slot: _as_heard(pod, observed) for slot, pod in members.items() if str(slot) not in done}
    reports = [(pod, observed.report_of(pod)) for pod in pods.values()]
    if refusal := next(filter(None, (refusal_of(*each) for each in reports)), None):
        # A job that has trained may only have met a node with a small disk.
        return replace(refusal, final=refusal.final and not _has_trained(job))
    endings = [
        ending
        for pod, report in reports
        if (ending := ending_of(pod, report))
        and (ending.final or ending.cause in (*PREEMPTIONS, Cause.HUNG) or not _obeyed(pod, attempt))
    ]
    # A GPU that is not there for a job which has trained is the fault of one node.
    finals = (
        each for each in endings if each.final and (each.cause != Cause.NO_GPU or not _has_trained(job))
    )
    if refusal := next(finals, None):
        return refusal
    endings = [kills.as_a_loss(job, replace(each, final=False)) for each in endings]
    # The start is recorded only after every pod was seen, so from then on absent means deleted.
    kept = {name.rpartition("-")[0]: name for name in job.status.kept_pods}
    for slot in (each for each in slots if attempt.start_time and each not in pods):
        name = naming.pod_name(job, slot, attempt.number)
        endings.append(Ending(Cause.DELETED, f"{slot} was deleted", kept.get(name.rpartition("-")[0], name)))
    # Last, so that of equals any other comes first.
    ended = {each.pod for each in endings}
    endings += kills.presumed(job, [pod for pod in pods.values() if pod.name not in ended], observed)
    if not (endings or attempt.stop_time):
        return None
    first = min(endings, key=lambda each: (_weight(each.cause), each.time or now), default=_UNEXPLAINED)
    until = (attempt.stop_time or now.replace(microsecond=0)) + CAUSE_WINDOW
    silent = next((pod for pod in pods.values() if _is_silent(pod, observed)), None)
    if silent and attempt.start_time and (first is _UNEXPLAINED or first.cause in _SYMPTOMS):
        # By then a launcher or a kubelet that was there would have ended the script, and said so.
        ended_by = until - CAUSE_WINDOW + timedelta(seconds=silent.grace_seconds) + KUBELET_ALLOWANCE
        if now >= (until := max(until, ended_by)):
            return Ending(Cause.NODE_LOST, f"{silent.slot} fell silent, and so did its node", silent.name)
    all_heard = attempt.start_time is None or all(pod.exit or pod.terminal for pod in pods.values())
    is_known = first.cause in PREEMPTIONS or all_heard or now >= until
    if not is_known:
        return Undecided(first, until)
    if first.cause in _SYMPTOMS and any(report and report.starts_again for _, report in reports):
        return replace(first, cause=Cause.RESIZED, message="A worker had to start its script again")
    return first


def _as_heard(pod: Pod, observed: Observed) -> Pod:
    """A launcher that hopes to stay says how it would exit."""
    live = observed.live_reports.get(pod.uid)
    if not (pod.has_launcher and pod.trainer_running and live and live.outcome and live.pending_exit_code):
        return pod
    return replace(pod, launcher_report=live, exit=Exit("", live.pending_exit_code, "", None, ""))


def _is_silent(pod: Pod, observed: Observed) -> bool:
    return not (pod.exit or pod.terminal or observed.is_heard(pod))


def _has_trained(job: TrainingJob) -> bool:
    stored = job.status.checkpoint
    has_stepped = any((each.last_step or 0) > (each.resumed_step or 0) for each in job.status.attempts)
    return has_stepped or (stored is not None and not stored.inherited)


def _obeyed(pod: Pod, attempt: Attempt) -> bool:
    """Whether it ended only because the operator told it to."""
    if pod.has_launcher:
        last = pod.launcher_report
        return pod.action == Action.STOP and last is not None and last.outcome == Outcome.STOPPED
    if not pod.interrupted or pod.exit is None:
        return pod.interrupted
    afterwards = bool(pod.exit.time and attempt.stop_time and pod.exit.time > attempt.stop_time)
    return afterwards or pod.exit.code in (0, EXIT_STOPPED, 128 + signal.SIGTERM)


def _weight(cause: Cause) -> int:
    if cause in PREEMPTIONS:
        return 0
    return 2 + _SYMPTOMS.index(cause) if cause in _SYMPTOMS else 1
