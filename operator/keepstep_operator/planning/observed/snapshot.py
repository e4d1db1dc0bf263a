"""All that goes into one pass over a job or a sweep."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from keepstep.protocol.records import Report
from keepstep.protocol.slot import Slot
from keepstep_operator.manifests.naming import EVALUATOR
from keepstep_operator.planning.observed.nodes import Node
from keepstep_operator.planning.observed.pods import Pod, Remark
from keepstep_operator.planning.observed.scale_ups import ScaleUp
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.sweep import TrainingSweep


@dataclass(frozen=True)
class Observed:
    job: TrainingJob
    # Its pods, with those that were deleted since the last pass.
    pods: Sequence[Pod] = ()
    # What agents last answered, by pod UID. No job fails or succeeds for lack of an answer.
    live_reports: Mapping[str, Report] = field(default_factory=dict)
    # Why the API server refused the last pod or Service.
    refusal: str | None = None
    # The job or sweep that its warm start names, while that is yet to be pinned and if there is one.
    source: TrainingJob | TrainingSweep | None = None
    # By pod UID, the latest warning event of a pod that is stuck. Its status does not name a missing volume.
    warnings: Mapping[str, Remark] = field(default_factory=dict)
    # The UIDs of the pods whose agents this operator has not had the time to ask.
    unasked: Collection[str] = ()
    # Those whose agents have not answered for a few seconds. Their last reports are kept a while longer.
    unanswered: Collection[str] = ()
    # How many unfinished jobs the operator has.
    jobs: int = 1
    # The cluster's, by name, if the operator may read them.
    nodes: Mapping[str, Node] = field(default_factory=dict)
    # By pod UID, the latest that an autoscaler has said. The pods of other jobs are among them.
    scale_ups: Mapping[str, ScaleUp] = field(default_factory=dict)
    # The other unfinished jobs, while only some of this one's pods have a place, or this one is elastic
    # and another elastic job lacks room.
    others: Sequence["Observed"] = ()

    @cached_property
    def trainers(self) -> Sequence[Pod]:
        """The pods that are or were members of an attempt."""
        return [pod for pod in self.pods if pod.slot != EVALUATOR and not pod.is_newcomer]

    @cached_property
    def newcomers(self) -> Sequence[Pod]:
        return [pod for pod in self.pods if pod.is_newcomer]

    @property
    def workers(self) -> list[Pod]:
        """Both of those."""
        return [pod for pod in self.pods if pod.slot != EVALUATOR]

    def newcomers_of(self, job: TrainingJob) -> dict[str, Pod]:
        """By name, those that its status lists."""
        listed = {each.pod for each in job.status.newcomers}
        pods = sorted(self.newcomers, key=lambda pod: (pod.slot, not pod.gone)) if listed else ()
        return {pod.name: pod for pod in pods if pod.name in listed}

    @cached_property
    def evaluators(self) -> Sequence[Pod]:
        return [pod for pod in self.pods if pod.slot == EVALUATOR]

    def pods_of(self, attempt: int) -> Mapping[Slot, Pod]:
        """Of the trainers. A pod that is gone gives way to its namesake."""
        return self._by_attempt.get(attempt, {})

    @cached_property
    def _by_attempt(self) -> Mapping[int, Mapping[Slot, Pod]]:
        by_attempt: dict[int, dict[Slot, Pod]] = {}
        for pod in sorted(self.trainers, key=lambda pod: (pod.slot, not pod.gone)):
            by_attempt.setdefault(pod.attempt, {})[pod.slot] = pod
        return by_attempt

    def obstacle_of(self, pod: Pod) -> Remark | None:
        if pod.waiting and pod.unschedulable and (said := self.scale_ups.get(pod.uid)):
            answer = (
                f"An autoscaler promised a node at {said.time:%H:%M} UTC"
                if said.promised
                else "The autoscaler brings no node"
            )
            return Remark(pod.waiting.reason, f"{answer} ({said.message}). {pod.waiting.message}")
        return pod.waiting or self.warnings.get(pod.uid)

    def preparation_of(self, pod: Pod) -> str | None:
        """What it must finish before it can start a script, such as a download."""
        if report := self.live_reports.get(pod.uid):
            return report.preparing
        may_prepare = (self.job.spec.code or self.job.spec.inputs) and pod.trainer_running
        return "is starting" if may_prepare and pod.uid in self.unasked else None

    def expects_node(self, pods: Iterable[Pod], now: datetime) -> bool:
        """Whether an autoscaler, or the scheduler by preempting, is making room for one of the pods."""
        return any(
            pod.nominated or (pod.uid in self.scale_ups and self.scale_ups[pod.uid].is_under_way(now))
            for pod in pods
        )

    def leader_of(self, job: TrainingJob) -> Pod | None:
        """In the current attempt, which the pass may have opened."""
        return self.pods_of(job.status.attempt).get(job.leader)

    def report_of(self, pod: Pod | None) -> Report | None:
        return (pod.launcher_report or pod.agent_report or self.live_reports.get(pod.uid)) if pod else None

    def leaders_report(self, job: TrainingJob) -> Report | None:
        return self.report_of(self.leader_of(job))

    def reports_of(self, pods: Iterable[Pod]) -> list[tuple[Pod, Report]]:
        return [(pod, report) for pod in pods if (report := self.report_of(pod))]

    def is_heard(self, pod: Pod) -> bool:
        """Whether its agent answers, for all that is known."""
        return pod.uid in self.live_reports or pod.uid in self.unasked

    def has_ended(self, pod: Pod) -> bool:
        """Whether its agent has said that the script has."""
        report = self.live_reports.get(pod.uid)
        return report is not None and report.outcome is not None

    def was_killed(self, pod: Pod) -> bool:
        """Whether its agent has said that the launcher was, which the kubelet is about to."""
        report = self.live_reports.get(pod.uid)
        return report is not None and report.was_killed

    def is_quiet(self, pod: Pod) -> bool:
        """Whether it has ended, and all is stored."""
        return self.has_ended(pod) and self.live_reports[pod.uid].stored


@dataclass(frozen=True)
class ObservedSweep:
    sweep: TrainingSweep
    # Its trials' jobs, by name. If that of a running trial is missing, the API server has said so.
    jobs: Mapping[str, TrainingJob] = field(default_factory=dict)
    # Why the API server refused the last job.
    refusal: str | None = None
