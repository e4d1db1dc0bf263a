"""A spot pool in which the operator's real planner runs one elastic job, on a simulated clock.

Everything but the planner is a model, with the times below. Machines vanish without notice, the harder case.
"""

import heapq
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

from keepstep.protocol.names import EXIT_PEER_LOST, EXIT_STOPPED
from keepstep.protocol.records import Action, Activity, Assignment, Outcome, Report
from keepstep.protocol.status import Reason
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.observed.pods import Pod, Remark, read_pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.planner import plan
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.storage import Storage
from keepstep_operator.runtime.watches.agents import INTERVAL_SECONDS, SILENCE_SECONDS
from keepstep_operator.runtime.watches.asking import TIMEOUT_SECONDS
from keepstep_operator.settings import Settings

# In seconds. A trace counts a machine from when it can run a pod.
PASS = 0.05
TO_REACH_A_POD = 0.25
TO_START_A_POD = 10
TO_WARM_UP = 30
TO_SAVE = 1
TO_REGROUP = 0.5
TO_MISS_A_PEER = 10
TO_MISS_A_NODE = 50
STEP = 0.5
SAVE_EVERY_STEPS = 120

_START = datetime(2026, 1, 1, tzinfo=UTC)
_SETTINGS = Settings(agent_image="agent", default_storage=Storage(url="s3://runs"))
_NO_ROOM = Remark(Reason.UNSCHEDULABLE, "Insufficient nvidia.com/gpu.")


@dataclass(eq=False)
class Worker:
    pod: Pod
    report: Report | None = None
    group: "Group | None" = None
    warm_at: float | None = None
    lost_at: float | None = None


@dataclass
class Group:
    """One attempt, as it really went."""

    size: int
    resumed: int
    members: list[Worker] = field(default_factory=list)
    began: float | None = None
    ended: float | None = None
    # Of its steps, those that no survivor could save.
    lost_steps: int = 0

    def steps(self, now: float) -> int:
        return 0 if self.began is None else int(((self.ended or now) - self.began) / STEP)


class SpotCluster:
    def __init__(self, replicas: int, fewest: int, seed: int = 0) -> None:
        template = {"spec": {"containers": [{"name": "trainer", "image": "tf", "command": ["python"]}]}}
        worker = {"replicas": replicas, "minReplicas": fewest, "gpus": 1, "template": template}
        metadata = dict.fromkeys(("name", "namespace", "uid", "resourceVersion"), "spot")
        self.job = TrainingJob.model_validate(
            {
                "metadata": {**metadata, "generation": 1, "creationTimestamp": _START},
                "spec": {"roles": {"worker": worker}},
            }
        )
        self.now, self._chance = 0.0, random.Random(seed)
        self.groups: dict[int, Group] = {}
        self._workers: dict[str, Worker] = {}
        self._machines: dict[str, Worker | None] = {}
        self._events: list[tuple[float, int, Callable[[], object]]] = []
        self._numbers, self._next_pass = count(), 0.0

    @property
    def time(self) -> datetime:
        return _START + timedelta(seconds=self.now)

    def run_until(self, end: float) -> None:
        while (now := min(self._next_pass, self._events[0][0] if self._events else end)) < end:
            self.now = now
            if now == self._next_pass:
                self._reconcile()
            else:
                heapq.heappop(self._events)[2]()
                self._next_pass = min(self._next_pass, now + PASS)
        self.now = end

    def set_machines(self, number: int) -> None:
        for name in self._chance.sample(list(self._machines), max(0, len(self._machines) - number)):
            if worker := self._machines.pop(name):
                self._lose(worker)
        while len(self._machines) < number:
            self._machines[f"node-{next(self._numbers)}"] = None
        self._after(0, self._schedule)

    def _after(self, seconds: float, act: Callable[..., object], *arguments: Any) -> None:
        heapq.heappush(self._events, (self.now + seconds, next(self._numbers), lambda: act(*arguments)))

    # The operator and the API server.

    def _reconcile(self) -> None:
        workers = self._workers.values()
        silences = {each.pod.uid: self.now - each.lost_at for each in workers if each.lost_at is not None}
        heard = (each for each in workers if silences.get(each.pod.uid, 0) < SILENCE_SECONDS)
        observed = Observed(
            self.job,
            [each.pod for each in workers],
            {each.pod.uid: self._with_steps(each, each.report) for each in heard if each.report},
            unanswered={uid for uid, each in silences.items() if each >= INTERVAL_SECONDS + TIMEOUT_SECONDS},
        )
        decision = plan(observed, _SETTINGS, self.time)
        self._apply(decision)
        wait = (decision.wake_at - self.time).total_seconds() if decision.wake_at else float("inf")
        self._next_pass = self.now + (
            max(wait, PASS) if decision == Decision(wake_at=decision.wake_at) else PASS
        )

    def _apply(self, decision: Decision) -> None:
        if decision.status:
            self.job = self.job.model_copy(update={"status": decision.status})
        for pod, told in decision.assign:
            worker, is_newcomer = self._workers[pod.uid], told.action == Action.PREPARE
            worker.pod = replace(worker.pod, assignment=told, attempt=told.attempt, is_newcomer=is_newcomer)
            self._after(TO_REACH_A_POD, self._follow, worker)
        for pod in decision.delete:
            worker = self._workers[pod.uid]
            worker.pod = replace(
                worker.pod, deletion_deadline=self.time + timedelta(seconds=pod.grace_seconds)
            )
            if worker.lost_at is None:
                self._after(TO_SAVE, self._remove, worker)
        for manifest in decision.create:
            name = manifest["metadata"]["name"]
            made = read_pod({**manifest, "metadata": {**manifest["metadata"], "uid": name}})
            assert made, "the planner makes only pods that it can read"
            self._workers[name] = Worker(made)
        if decision.create:
            self._after(PASS, self._schedule)

    def _schedule(self) -> None:
        free = [name for name, worker in self._machines.items() if worker is None]
        for worker in (each for each in self._workers.values() if not (each.pod.node or each.pod.deleted)):
            node = free.pop() if free else None
            worker.pod = replace(worker.pod, node=node, waiting=None if node else _NO_ROOM)
            if node:
                self._machines[node] = worker
                self._after(TO_START_A_POD, self._run, worker)

    def _remove(self, worker: Worker) -> None:
        if self._workers.pop(worker.pod.uid, None) and worker.pod.node in self._machines:
            self._machines[str(worker.pod.node)] = None
            self._schedule()

    def _lose(self, worker: Worker) -> None:
        worker.lost_at = self.now
        if (group := worker.group) and group.ended is None:
            group.ended = self.now
            self._after(TO_MISS_A_PEER, self._report_end, group, Outcome.PEER_LOST)
        if group and all(each.lost_at is not None for each in group.members):
            steps = group.steps(self.now)
            group.lost_steps = min(steps, (group.resumed + steps) % SAVE_EVERY_STEPS)
        for seconds in (INTERVAL_SECONDS + TIMEOUT_SECONDS, SILENCE_SECONDS):
            self._after(seconds, lambda: None)  # the operator's requests time out
        self._after(TO_MISS_A_NODE, self._remove, worker)

    # The pods.

    def _run(self, worker: Worker) -> None:
        if worker.lost_at is None:
            worker.pod = replace(worker.pod, ip="10.0.0.1", trainer_running=True, has_containers=True)
            worker.report = Report(attempt=worker.pod.attempt, stored=True)
            self._follow(worker)

    def _follow(self, worker: Worker) -> None:
        """Its assignment."""
        told = worker.pod.assignment
        if not (told and worker.report) or worker.lost_at is not None or worker.pod.deleted:
            return
        if worker.warm_at is None and (told.successor or told.action == Action.START):
            worker.warm_at = self.now + TO_WARM_UP
            self._after(TO_WARM_UP, self._follow, worker)
        is_warm = worker.warm_at is not None and self.now >= worker.warm_at
        worker.report = replace(worker.report, successor=told.successor, ready=is_warm)
        if told.action == Action.STOP:
            self._stop(worker, told)
        elif told.action == Action.START and (not worker.group or worker.report.attempt != told.attempt):
            self._join(worker, told)

    def _stop(self, worker: Worker, told: Assignment) -> None:
        if (group := worker.group) and group.ended is None:
            group.ended = self.now
            self._after(TO_SAVE, self._report_end, group, Outcome.STOPPED)
        if not (told.successor or told.may_stay):
            self._after(2 * TO_SAVE, self._remove, worker)

    def _join(self, worker: Worker, told: Assignment) -> None:
        if told.attempt not in self.groups:
            resumed = sum(each.steps(self.now) - each.lost_steps for each in self.groups.values())
            self.groups[told.attempt] = Group(len(told.cluster["worker"]), resumed)
        group = worker.group = self.groups[told.attempt]
        group.members.append(worker)
        worker.report = Report(attempt=told.attempt, resumed_step=group.resumed, can_wait=True, stored=True)
        if len(group.members) == group.size:
            warm_at = max(self.now, *(each.warm_at or 0 for each in group.members))
            self._after(warm_at - self.now + TO_REGROUP, self._begin, group)
        elif len(group.members) == 1:
            self._after(TO_MISS_A_PEER, self._give_up, group)

    def _begin(self, group: Group) -> None:
        if group.ended is None:
            group.began = self.now
            self._after(1.5 * STEP, lambda: None)  # the first step is reported

    def _give_up(self, group: Group) -> None:
        """A member was lost before it could be told to start."""
        if len(group.members) < group.size and group.ended is None:
            group.ended = self.now
            self._report_end(group, Outcome.PEER_LOST)

    def _report_end(self, group: Group, outcome: str) -> None:
        code = EXIT_STOPPED if outcome == Outcome.STOPPED else EXIT_PEER_LOST
        for worker in (each for each in group.members if each.group is group and each.lost_at is None):
            worker.report = worker.report and replace(worker.report, outcome=outcome, pending_exit_code=code)

    def _with_steps(self, worker: Worker, report: Report) -> Report:
        if (group := worker.group) is None:
            return report
        if group.began is None or not (steps := group.steps(self.now)):
            return replace(report, activity=Activity.STARTING)
        began = _START.timestamp() + group.began
        return replace(
            report,
            activity=Activity.TRAINING,
            step=group.resumed + steps,
            first_step_time=began + STEP,
            last_step_time=began + steps * STEP,
        )
