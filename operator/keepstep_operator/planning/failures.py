"""Judges how an attempt ended, and blames its first cause."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from keepstep.protocol.names import EXIT_PEER_LOST, EXIT_STOPPED
from keepstep.protocol.records import Outcome, Report, outcome_of
from keepstep_operator.manifests.naming import Slot
from keepstep_operator.planning.pods import Exit, Pod
from keepstep_operator.planning.reasons import PREEMPTIONS, Cause

# A crash takes its peers along within seconds, and their reports may arrive in any order.
CRASH_WINDOW = timedelta(seconds=3)
# A pod that merely missed a peer points at a cause not yet seen. A silent node shows after about 50 s.
SYMPTOM_WINDOW = timedelta(seconds=75)
_SYMPTOMS = (Cause.TERMINATED, Cause.PEER_LOST)
_REFUSALS = (Cause.CANNOT_RESUME, Cause.WARM_START_FAILED, Cause.RUN_TAKEN_OVER)

_DISRUPTIONS = {
    "EvictionByEvictionAPI": (Cause.EVICTED, "was evicted"),
    "PreemptionByScheduler": (Cause.PREEMPTED, "was preempted by a pod of higher priority"),
    "TerminationByKubelet": (Cause.EVICTED, "was evicted by its node"),
    "DeletionByTaintManager": (Cause.EVICTED, "was evicted from a tainted node"),
    "DeletionByPodGC": (Cause.NODE_LOST, "lost its node"),
}
_OWN_STORAGE = re.compile("ephemeral local storage|local ephemeral storage|Usage of EmptyDir volume")


@dataclass(frozen=True)
class Ending:
    cause: Cause
    message: str
    pod: str | None = None
    exit_code: int | None = None
    log_tail: str | None = None
    time: datetime | None = None


@dataclass(frozen=True)
class Undecided:
    """Something ended, but its cause may still be on its way."""

    until: datetime


def finished(pod: Pod) -> bool:
    """Whether the script ran to its end and all that it saved is stored. The pod's phase proves neither."""
    if pod.exit is None or pod.exit.code != 0:
        return False
    told_to_stop = pod.deleted or pod.disruption is not None or pod.verdict is not None
    if pod.has_launcher:
        if (last := pod.launcher_report) is None or last.outcome != Outcome.FINISHED:
            return False
        # A preStop hook can end a script before the launcher hears of it. Only the library would know.
        return last.activity is not None or not told_to_stop
    report = pod.agent_report
    if report is None or not report.stored or report.refusal_if_finished:
        return False
    return outcome_of(0, report.activity, told_to_stop) == Outcome.FINISHED


def judge(
    pods: Mapping[Slot, Pod], vanished: Sequence[tuple[Slot, str]], now: datetime
) -> Ending | Undecided | None:
    """None while the attempt is healthy. `vanished` are the slots whose pod went without a trace."""
    endings = [ending for pod in pods.values() if (ending := ending_of(pod))]
    endings += [Ending(Cause.DELETED, f"{slot} was deleted", name) for slot, name in vanished]
    if not endings:
        return None
    first = min(endings, key=lambda each: (_weight(each.cause), each.time or now))
    if first.cause in PREEMPTIONS or first.time is None or all(pod.ended for pod in pods.values()):
        return first
    until = first.time + (SYMPTOM_WINDOW if first.cause in _SYMPTOMS else CRASH_WINDOW)
    return first if now >= until else Undecided(until)


def refusal_of(pod: Pod, report: Report | None) -> Ending | None:
    """An agent's word that the attempt must end. Without a launcher, its trainer would not."""
    if report is None or report.refusal is None or report.refusal not in _REFUSALS:
        return None
    return Ending(Cause(report.refusal), (report.storage_error or report.refusal).rstrip("."), pod.name)


def _weight(cause: Cause) -> int:
    if cause in PREEMPTIONS:
        return 0
    return 2 + _SYMPTOMS.index(cause) if cause in _SYMPTOMS else 1


def ending_of(pod: Pod) -> Ending | None:
    if finished(pod):
        return None
    found = _loss(pod) or _fault(pod)
    if found is None:
        return None
    cause, what = found
    report, end = pod.launcher_report, pod.exit
    time = end.time if end else None
    if report and report.ended_at:
        time = datetime.fromtimestamp(report.ended_at, UTC)
    log_tail = report.log_tail if report else end and end.message
    return Ending(cause, f"{pod.slot} {what}", pod.name, end.code if end else None, log_tail or None, time)


def _loss(pod: Pod) -> tuple[Cause, str] | None:
    """The ways in which a pod is taken from the job."""
    if pod.verdict and pod.verdict.reason == "Evicted" and _OWN_STORAGE.search(pod.verdict.message):
        return Cause.STORAGE_EXCEEDED, f"was evicted for its own storage use ({pod.verdict.message.strip()})"
    # A disruption can be called off, so it counts only once the pod really ends.
    if pod.disruption and (pod.deleted or pod.exit or pod.terminal):
        return _DISRUPTIONS.get(pod.disruption.reason, (Cause.EVICTED, "was evicted"))
    if pod.node_lost and not pod.terminal:
        return Cause.NODE_LOST, "lost its node"
    if pod.deleted:
        return Cause.DELETED, "was deleted"
    if pod.phase == "Failed" and pod.verdict and pod.verdict.reason in ("Evicted", "Terminated", "Shutdown"):
        return Cause.EVICTED, "was evicted by its node"
    if pod.phase == "Failed" and not pod.has_containers:
        return (
            Cause.REJECTED,
            f"was rejected by its node ({pod.verdict.message if pod.verdict else 'no reason'})",
        )
    if pod.exit and pod.exit.reason == "ContainerStatusUnknown":
        return Cause.NODE_LOST, "was lost by its node"
    return None


def _fault(pod: Pod) -> tuple[Cause, str] | None:
    """The ways in which a pod ends by itself."""
    end = pod.exit
    # A sidecar can keep a pod running long after its trainer has failed. What may be only a symptom waits
    # for the agent's report.
    if not pod.ended and (end is None or end.code in (0, EXIT_STOPPED, EXIT_PEER_LOST)):
        return None
    if pod.verdict:
        return Cause.ERROR, f"failed ({pod.verdict.reason}: {pod.verdict.message})"
    if end is None:
        return Cause.ERROR, "failed before its trainer ran"
    if end.reason == "OOMKilled":
        return Cause.OOM_KILLED, "ran out of memory and needs a higher limit"
    outcome = _outcome(pod, end)
    if outcome == Outcome.STOPPED:
        return (
            Cause.TERMINATED,
            "stopped on a SIGTERM although its pod was to stay, as after a failed liveness probe",
        )
    if outcome == Outcome.PEER_LOST:
        return Cause.PEER_LOST, "lost contact with a peer"
    if outcome == Outcome.FINISHED:
        if pod.agent_report and (refusal := pod.agent_report.refusal_if_finished) in _REFUSALS:
            return Cause(
                str(refusal)
            ), "ran without the keepstep library, which wrote the checkpoint it was given"
        return Cause.NOT_STORED, "finished, but its agent did not confirm that the last checkpoint is stored"
    return Cause.ERROR, _describe(pod, end)


def _outcome(pod: Pod, end: Exit) -> str | None:
    if pod.has_launcher:
        return pod.launcher_report.outcome if pod.launcher_report else Outcome.FAILED
    return outcome_of(end.code, pod.agent_report.activity if pod.agent_report else None, told_to_stop=False)


def _describe(pod: Pod, end: Exit) -> str:
    if pod.has_launcher and end.reason == "StartError" and "python" in end.message:
        return "could not start the launcher, which needs Python in the image: set spec.launcher to None"
    if end.code - 128 in list(signal.Signals):
        what = f"was killed by {signal.Signals(end.code - 128).name}"
    else:
        what = f"exited with code {end.code}" + ("" if end.code else " before it had finished")
    if pod.launcher_report is None:
        return f"{what} in container {end.container}"
    last_line = pod.launcher_report.log_tail.strip().rpartition("\n")[2]
    return f"{what} ({last_line[:200]})" if last_line and end.code < 128 else what
