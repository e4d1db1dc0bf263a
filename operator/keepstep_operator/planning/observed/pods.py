"""The little that the planner needs to know of a pod."""

from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import lru_cache

from keepstep.protocol import names
from keepstep.protocol.records import Action, Assignment, Outcome, Report, checksum_of, outcome_of
from keepstep.protocol.slot import Slot
from keepstep.protocol.stamps import without_stamp
from keepstep.protocol.status import Reason
from keepstep_operator.manifests import kueue, mesh, naming
from keepstep_operator.manifests.ports import USUAL_PORTS, Ports, read_ports
from keepstep_operator.planning.observed.nodes import Demand, read_demand
from keepstep_operator.planning.observed.reports import MAX_MESSAGE, log_tail, one_line, parse_report
from keepstep_operator.resource.base import Json

# As its activeDeadlineSeconds, this makes the kubelet end a pod now.
HALT_SECONDS = 1
# The kubelet takes some minutes over so many restarts.
AGENT_RESTARTS = 5
SHORT_LIFE = timedelta(minutes=1)


@dataclass(frozen=True)
class Remark:
    reason: str
    message: str


@dataclass(frozen=True)
class Exit:
    container: str
    code: int
    reason: str
    time: datetime | None
    message: str


@dataclass(frozen=True)
class Pod:
    name: str
    uid: str
    namespace: str
    job_name: str
    job_uid: str
    slot: Slot
    # The one that it was made for, or the last that it was told to start.
    attempt: int
    # The last that the API server shows it to be a member of. It lacks what was sent straight to the agent.
    recorded_attempt: int = 0
    has_launcher: bool = True
    grace_seconds: int = 30
    assignment: Assignment | None = None
    assignment_checksum: int | None = None
    # It is an elastic job's, and no member of any attempt yet.
    is_newcomer: bool = False
    halted: bool = False
    # It was halted only for the sake of its sidecars, after its trainer had exited.
    released: bool = False
    # The Kueue queue that has yet to admit it.
    gated_by: str | None = None
    # Its Kueue pod group, for as long as Kueue holds it.
    workload: str | None = None
    is_final: bool = False
    created: datetime | None = None
    demand: Demand = field(default_factory=Demand)
    priority: int = 0
    node: str | None = None
    # The scheduler is preempting other pods for it.
    nominated: bool = False
    ip: str | None = None
    ports: Ports = USUAL_PORTS
    # Its agent has exited because something else on the node has one of them.
    port_taken: bool = False
    # The container of a service mesh's proxy, if that is no native sidecar.
    classic_proxy: str | None = None
    phase: str = "Pending"
    # Why the kubelet ended or refused the whole pod, if not at the operator's word.
    verdict: Remark | None = None
    disruption: Remark | None = None
    waiting: Remark | None = None
    # When the grace period of its deletion ends.
    deletion_deadline: datetime | None = None
    # Deleted from the API; this is its last known state.
    gone: bool = False
    node_lost: bool = False
    # Follows "lost its node", where the node tells how.
    node_loss: str = ""
    has_containers: bool = False
    trainer_running: bool = False
    # A container runs that is neither the trainer nor a native sidecar, so the pod outlives the trainer.
    others_running: bool = False
    # The trainer's, or that of an init container which kept it from starting.
    exit: Exit | None = None
    launcher_report: Report | None = None
    agent_report: Report | None = None
    agent_is_down: bool = False
    # How it went down, unless it exited to be heard.
    agent_crash: str | None = None
    agent_keeps_crashing: bool = False

    def told(self, assignment: Assignment, checksum: int) -> "Pod":
        attempt, is_newcomer = max(self.attempt, assignment.attempt), _is_for_newcomer(assignment)
        return replace(
            self,
            assignment=assignment,
            assignment_checksum=checksum,
            attempt=attempt,
            is_newcomer=is_newcomer,
        )

    def recorded_in(self, attempt: int) -> "Pod":
        if attempt <= self.recorded_attempt:
            return self
        return replace(self, recorded_attempt=attempt, attempt=max(self.attempt, attempt), is_newcomer=False)

    @property
    def action(self) -> str | None:
        return self.assignment.action if self.assignment else None

    @property
    def assignment_lags(self) -> bool:
        """It is a member of an attempt, and its assignment is from before that began."""
        told = self.assignment
        return told is not None and (told.attempt < self.attempt or told.action == Action.PREPARE)

    @property
    def default_shards(self) -> int | None:
        """Only an elastic job's workers have it, in every assignment."""
        return self.assignment.default_shards if self.assignment else None

    @property
    def interrupted(self) -> bool:
        return self.halted and not self.released

    @property
    def terminal(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def url_host(self) -> str:
        return f"[{self.ip}]" if ":" in str(self.ip) else str(self.ip)

    @property
    def peer_address(self) -> str:
        return f"{self.url_host}:{self.ports.peer}"

    @property
    def deleted(self) -> bool:
        return self.gone or self.deletion_deadline is not None

    @property
    def takes_room(self) -> bool:
        return self.node is not None and not (self.gone or self.terminal or self.node_lost)

    @property
    def unschedulable(self) -> bool:
        is_turned_down = self.waiting is not None and self.waiting.reason == Reason.UNSCHEDULABLE
        return is_turned_down and self.node is None and not self.deleted

    @property
    def ended(self) -> bool:
        """Whether both the script and its uploads are over. A launcher exits only after them."""
        return self.terminal or (self.has_launcher and self.exit is not None)

    @property
    def finished(self) -> bool:
        """Whether the script ran to its end and all that it saved is stored. The phase proves neither."""
        if self.exit is None or self.exit.code != 0:
            return False
        told_to_stop = self.deleted or self.disruption is not None or self.verdict is not None
        if self.has_launcher:
            if (last := self.launcher_report) is None or last.outcome != Outcome.FINISHED:
                return False
            # A preStop hook can end a script before the launcher hears of it. Only the library would know.
            return last.activity is not None or not told_to_stop
        report = self.agent_report
        if report is None or not report.stored or report.refusal_if_finished:
            return False
        return outcome_of(0, report.activity, told_to_stop or self.interrupted) == Outcome.FINISHED


def read_pod(pod: Json) -> Pod | None:
    """None for a pod that carries our label but is not one of ours."""
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    job_uid = naming.owner_uid(pod)
    try:
        slot = Slot(labels[names.ROLE_LABEL], int(labels[names.INDEX_LABEL]))
        attempt = int(labels[names.ATTEMPT_LABEL])
        job_name, trainer_name = labels[names.JOB_LABEL], annotations[naming.TRAINER_ANNOTATION]
    except (KeyError, ValueError):
        return None
    if job_uid is None:
        return None

    conditions = {each["type"]: each for each in status.get("conditions") or []}
    inits = status.get("initContainerStatuses") or []
    mains = status.get("containerStatuses") or []
    states = {each["name"]: each["state"] for each in [*inits, *mains]}
    sidecars = {each["name"] for each in spec.get("initContainers", []) if each.get("restartPolicy")}
    trainer = states.get(trainer_name, {})
    has_launcher = annotations.get(naming.LAUNCHER_ANNOTATION) == "true"
    launcher_report = parse_report(_message(trainer)) if has_launcher else None
    init_exits = (_exit(each["name"], each["state"]) for each in inits if each["name"] not in sidecars)
    agent: Json = next((each for each in inits if each["name"] == names.AGENT_CONTAINER), {})
    gates = [each["name"] for each in spec.get("schedulingGates", [])]
    told = annotations.get(names.ASSIGNMENT_ANNOTATION, "")
    assignment = _assignment(without_stamp(told))
    attempt = max(attempt, assignment.attempt) if assignment else attempt
    is_newcomer = _is_for_newcomer(assignment)
    last_attempt = annotations.get(naming.LAST_ATTEMPT_ANNOTATION, "")[:9]
    crash = _agent_crash(agent)
    halted = spec.get("activeDeadlineSeconds") == HALT_SECONDS
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        job_name=job_name,
        job_uid=job_uid,
        slot=slot,
        attempt=attempt,
        recorded_attempt=0 if is_newcomer else attempt,
        has_launcher=has_launcher,
        grace_seconds=spec.get("terminationGracePeriodSeconds", 30),
        assignment=assignment,
        assignment_checksum=checksum_of(told),
        is_newcomer=is_newcomer,
        halted=halted,
        released=naming.RELEASED_ANNOTATION in annotations,
        gated_by=labels.get(names.KUEUE_QUEUE_LABEL) if kueue.GATE in gates else None,
        workload=labels.get(kueue.GROUP_LABEL) if kueue.FINALIZER in metadata.get("finalizers", []) else None,
        is_final=annotations.get(kueue.RETRIABLE_ANNOTATION) == "false",
        created=_time(metadata.get("creationTimestamp")),
        demand=read_demand(spec),
        priority=spec.get("priority", 0),
        node=spec.get("nodeName"),
        nominated="nominatedNodeName" in status,
        ip=status.get("podIP"),
        ports=read_ports(spec),
        port_taken=bool(crash) and agent["lastState"]["terminated"]["exitCode"] == names.EXIT_PORT_TAKEN,
        classic_proxy=mesh.classic_proxy(spec),
        phase=status.get("phase", "Pending"),
        verdict=None if halted and status.get("reason") == "DeadlineExceeded" else _remark(status),
        disruption=_disruption(conditions),
        waiting=Remark("AgentCrashed", crash) if crash else _waiting(conditions, states),
        deletion_deadline=_time(metadata.get("deletionTimestamp")),
        node_lost=_node_lost(conditions, spec),
        has_containers=bool(states),
        trainer_running="running" in trainer,
        others_running=any("running" in each["state"] for each in mains if each["name"] != trainer_name),
        exit=next((each for each in init_exits if each and each.code), _exit(trainer_name, trainer)),
        launcher_report=launcher_report if launcher_report and launcher_report.outcome else None,
        agent_report=_agent_report(agent),
        agent_is_down=bool(agent) and "running" in trainer and "running" not in agent["state"],
        agent_crash=crash,
        agent_keeps_crashing=bool(crash) and "running" in trainer and _keeps_crashing(agent),
    ).recorded_in(int(last_attempt) if last_attempt.isdecimal() else 0)


def _is_for_newcomer(assignment: Assignment | None) -> bool:
    return bool(assignment and assignment.default_shards and assignment.action == Action.PREPARE)


def _agent_report(agent: Json) -> Report | None:
    # The kubelet restarts an agent that has ended to be heard, and it says the same again.
    earlier = parse_report(_message(agent.get("lastState", {})))
    return parse_report(_message(agent.get("state", {}))) or (
        earlier if earlier and (earlier.refusal or earlier.hang) else None
    )


def _agent_crash(agent: Json) -> str | None:
    crash = _exit(names.AGENT_CONTAINER, agent.get("lastState", {}))
    if crash is None or agent.get("started") or parse_report(crash.message):
        return None
    last_line = crash.message.strip().rpartition("\n")[2] or crash.reason
    why = crash.reason if crash.reason == "OOMKilled" else one_line(last_line)
    return f"its agent exited with code {crash.code} ({why})"


def _keeps_crashing(agent: Json) -> bool:
    last = agent["lastState"]["terminated"]
    began, ended = _time(last.get("startedAt")), _time(last.get("finishedAt"))
    was_short = bool(began and ended and ended - began < SHORT_LIFE)
    return was_short and agent.get("restartCount", 0) >= AGENT_RESTARTS


# The pods of a large job then share one list of peers.
@lru_cache(maxsize=32)
def _assignment(text: str) -> Assignment | None:
    try:
        assignment = Assignment.from_json(text)
    except (ValueError, TypeError, AttributeError):
        return None
    return assignment if isinstance(assignment.attempt, int) else None


def _disruption(conditions: Json) -> Remark | None:
    holding = {kind: each for kind, each in conditions.items() if each.get("status") == "True"}
    if stop := holding.get(kueue.STOP_CONDITION):
        return Remark(kueue.STOP_CONDITION, stop.get("message", "")[:MAX_MESSAGE])
    return _remark(holding.get("DisruptionTarget", {}))


def _node_lost(conditions: Json, spec: Json) -> bool:
    """When a node falls silent, the control plane clears Ready alone; a kubelet clears both."""
    return (
        conditions.get("Ready", {}).get("status") == "False"
        and conditions.get("ContainersReady", {}).get("status") == "True"
        and not spec.get("readinessGates")
        and conditions["Ready"].get("reason") != "Evict"  # so does Volcano, when it preempts
    )


def _waiting(conditions: Json, states: Json) -> Remark | None:
    if conditions.get("PodScheduled", {}).get("status") == "False":
        return _remark(conditions["PodScheduled"])
    remarks = (_remark(state.get("waiting", {})) for state in states.values())
    return next((remark for remark in remarks if remark and remark.message), None)


def _exit(container: str, state: Json) -> Exit | None:
    if not (ended := state.get("terminated")):
        return None
    time, message = _time(ended.get("finishedAt")), log_tail(ended.get("message", ""))
    return Exit(container, ended["exitCode"], ended.get("reason", ""), time, message)


def _message(state: Json) -> str | None:
    message: str = state.get("terminated", {}).get("message", "")
    # The kubelet puts the runtime's own words, if there are any, before the container's.
    return message[message.find("{") :] if "{" in message else None


def _remark(source: Json) -> Remark | None:
    return Remark(source["reason"], source.get("message", "")[:MAX_MESSAGE]) if source.get("reason") else None


def _time(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text) if text else None
