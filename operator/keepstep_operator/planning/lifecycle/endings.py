"""How one pod has ended, and what to tell the user of it."""

import re
import signal
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from keepstep.protocol.names import EXIT_PEER_LOST, EXIT_STOPPED, KUEUE_QUEUE_LABEL
from keepstep.protocol.records import Outcome, Report, outcome_of
from keepstep.protocol.status import Cause
from keepstep_operator.manifests import kueue, mesh, naming
from keepstep_operator.manifests.pod import runs_launcher
from keepstep_operator.manifests.ports import HOST_PORTS, declared_ports
from keepstep_operator.manifests.project import taken_folder
from keepstep_operator.planning.observed.pods import Exit, Pod
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Attempt

KILLED_CODE = 128 + signal.SIGKILL
_REFUSALS = (
    *(Cause.CANNOT_RESUME, Cause.WARM_START_FAILED, Cause.RUN_TAKEN_OVER, Cause.STORAGE_UNSAFE),
    *(Cause.CODE_UNAVAILABLE, Cause.INPUT_UNAVAILABLE, Cause.INPUTS_TOO_LARGE),
)
_SCRIPT_REFUSALS = (*_REFUSALS, Cause.NO_GPU, Cause.REQUIREMENTS_FAILED)

_DISRUPTIONS = {
    "EvictionByEvictionAPI": (Cause.EVICTED, "was evicted"),
    "PreemptionByScheduler": (Cause.PREEMPTED, "was preempted by a pod of higher priority"),
    "TerminationByKubelet": (Cause.EVICTED, "was evicted by its node"),
    "DeletionByTaintManager": (Cause.EVICTED, "was evicted from a tainted node"),
    "DeletionByPodGC": (Cause.NODE_LOST, "lost its node"),
}
_ADMISSION = re.compile("UnexpectedAdmissionError|NodeAffinity|NodeShutdown|TopologyAffinityError|OutOf.+")
_OWN_STORAGE = re.compile("ephemeral local storage|local ephemeral storage|Usage of EmptyDir volume")
_NO_FREE_PORTS = "didn't have free ports"


@dataclass(frozen=True)
class Ending:
    cause: Cause
    message: str
    pod: str | None = None
    exit_code: int | None = None
    log_tail: str | None = None
    time: datetime | None = None
    # Whatever its cause, no other attempt would fare better.
    final: bool = False
    # Whatever its cause, it spends nothing of backoffLimit.
    free: bool = False


def ending_of(pod: Pod, report: Report | None) -> Ending | None:
    if pod.finished:
        return None
    last, end = pod.launcher_report, pod.exit
    time = _time(last.ended_at if last else None) or (end.time if end else None)
    refused = _script_refusal(pod, report)
    found = refused or _loss(pod)
    if not found and report and report.hang:
        found, time = (Cause.HUNG, report.hang.rstrip(".")), _time(report.hang_time)
    if not (found := found or _fault(pod)):
        return None
    cause, what = found
    log_tail = last.log_tail if last else end and end.message
    message, code = f"{pod.slot}{what if refused else f' {what}'}", end.code if end else None
    return Ending(cause, message, pod.name, code, log_tail or None, time, final=refused is not None)


def why_not_elastic(job: TrainingJob) -> Ending | None:
    """What the API server's rules cannot see."""
    if not job.is_elastic:
        return None
    if job.status.attempts[-1].queue:
        why = f"cannot be used with Kueue, which admits all pods or none: remove {KUEUE_QUEUE_LABEL}"
    elif not runs_launcher(job, job.spec.roles.worker.template["spec"]):
        why = "needs the launcher, which resizes the job: give the trainer's container a command"
    elif job.status.storage is None:
        why = "needs storage, or a resize would begin at step 0: set spec.checkpoints.storage"
    else:
        return None
    return Ending(Cause.INVALID_SPEC, f"minReplicas {why}")


def why_no_project(job: TrainingJob) -> Ending | None:
    """Likewise, for its code and its inputs."""
    code, storage = job.spec.code, job.status.storage
    pods = [role.template["spec"] for _, role in job.spec.roles if role]
    if code and not all(runs_launcher(job, each) for each in pods):
        why = "code needs the launcher, which unpacks it: give each trainer's container a command"
    elif taken := next(filter(None, (taken_folder(job, each) for each in pods)), None):
        why = f"{taken} is where the job's code or inputs go: mount the volume elsewhere"
    elif storage is None and (job.spec.inputs or (code and not code.config_map_name)):
        why = f"{'inputs need' if job.spec.inputs else 'code needs'} storage: set spec.checkpoints.storage"
    else:
        ways = ((each, each.storage or storage) for each in job.spec.inputs or ())
        astray = next((each for each, way in ways if way and not each.url.startswith(f"{way.scheme}:")), None)
        if astray is None:
            return None
        why = f"The input {astray.name} is in another kind of store than its storage: set inputs[].storage"
    return Ending(Cause.INVALID_SPEC, why)


def refusal_of(pod: Pod, report: Report | None) -> Ending | None:
    """An agent's word that the attempt must end. Without a launcher, its trainer would not."""
    if report is None or report.refusal is None or report.refusal not in _REFUSALS:
        return None
    cause, message = Cause(report.refusal), (report.storage_error or report.refusal).rstrip(".")
    return Ending(cause, message, pod.name, final=cause == Cause.INPUTS_TOO_LARGE)


def _script_refusal(pod: Pod, report: Report | None) -> tuple[Cause, str] | None:
    """The library's or the launcher's word that the script cannot run as it is."""
    if report is None or not report.script_refusal:
        return None
    cause = Cause(report.script_refusal) if report.script_refusal in _SCRIPT_REFUSALS else Cause.ERROR
    # A node that is going away may have lost its driver, or its network.
    if cause in (Cause.NO_GPU, Cause.REQUIREMENTS_FAILED) and _loss(pod):
        return None
    where = f" on node {pod.node}" if cause == Cause.NO_GPU and pod.node else ""
    return cause, f"{where}: {(report.script_refusal_message or report.script_refusal).rstrip('.')}"


def _time(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def _loss(pod: Pod) -> tuple[Cause, str] | None:
    """The ways in which a pod is taken from the job."""
    if pod.verdict and pod.verdict.reason == "Evicted" and _OWN_STORAGE.search(pod.verdict.message):
        return Cause.STORAGE_EXCEEDED, f"was evicted for its own storage use ({pod.verdict.message.strip()})"
    # A disruption can be called off, so it counts only once the pod really ends.
    if pod.disruption and (pod.deleted or pod.exit or pod.terminal):
        if pod.disruption.reason == kueue.STOP_CONDITION:
            return Cause.PREEMPTED, f"was stopped by Kueue ({pod.disruption.message})"
        return _DISRUPTIONS.get(pod.disruption.reason, (Cause.EVICTED, "was evicted"))
    if pod.node_lost and not pod.terminal:
        return Cause.NODE_LOST, f"lost its node{pod.node_loss}"
    if pod.deleted:
        return Cause.DELETED, "was deleted"
    if pod.phase == "Failed" and pod.verdict and pod.verdict.reason in ("Evicted", "Terminated", "Shutdown"):
        return Cause.EVICTED, "was evicted by its node"
    # After its restart, a kubelet admits the pods that it was running once more.
    refused = pod.verdict is not None and _ADMISSION.fullmatch(pod.verdict.reason)
    if pod.phase == "Failed" and (refused or not pod.has_containers):
        why = pod.verdict.message if pod.verdict else "no reason"
        return Cause.REJECTED, f"was rejected by its node ({why})"
    # The first is the kubelet's word for a container that it cannot find, the second containerd's.
    if pod.exit and pod.exit.reason in ("ContainerStatusUnknown", "Unknown"):
        return Cause.NODE_LOST, "was lost by its node"
    return None


def _fault(pod: Pod) -> tuple[Cause, str] | None:
    """The ways in which a pod ends by itself."""
    end = pod.exit
    if pod.agent_crash and pod.agent_keeps_crashing and end is None:
        return Cause.ERROR, f"cannot store checkpoints, since {pod.agent_crash} again and again"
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
        what = "stopped on a SIGTERM although its pod was to stay, as after a failed liveness probe"
        return Cause.TERMINATED, what
    if outcome == Outcome.PEER_LOST:
        return Cause.PEER_LOST, "lost contact with a peer"
    if outcome == Outcome.FINISHED:
        if pod.agent_report and (refusal := pod.agent_report.refusal_if_finished) in _REFUSALS:
            what = "ran without the keepstep library, which wrote the checkpoint it was given"
            return Cause(str(refusal)), what
        what = "finished, but its agent did not confirm that the last checkpoint is stored"
        what += f" ({pod.classic_proxy} stops before the agent: {mesh.CURE})" if pod.classic_proxy else ""
        return Cause.NOT_STORED, what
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


def find_clash(job: TrainingJob, pods: Iterable[Pod], attempts: Sequence[Attempt]) -> Ending | None:
    """A pod on the host's network whose ports are taken. The next attempt's pod has other ones."""
    # The scheduler also says so of a node that is full anyway, so in a large cluster it may never stop.
    has_just_tried = any(each.cause == Cause.REJECTED for each in attempts[-2:-1])
    for pod in (each for each in pods if each.ports.agent in HOST_PORTS):
        is_kept_off = pod.node is None and pod.waiting and _NO_FREE_PORTS in pod.waiting.message
        # A port of the template's own is the likelier one, and would not change.
        may_help = is_kept_off and not (has_just_tried or declared_ports(naming.pod_spec(job, pod.slot)))
        if pod.port_taken or may_help:
            what = f"found port {pod.ports.peer} or {pod.ports.agent} taken on a node, and gets other ones"
            return Ending(Cause.REJECTED, f"{pod.slot} {what}", pod.name)
    return None
