"""A job from second to second. Its status lags, so a pod's agent is asked too, where that is allowed."""

import itertools
import json
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from keepstep.protocol.names import AGENT_PORT, AGENT_PORT_NAME, STATUS_ROUTE
from keepstep.protocol.records import Report
from keepstep.protocol.status import JobPhase
from keepstep_client.errors import ClusterError
from keepstep_client.handles import Job
from keepstep_client.kubectl import Kubectl
from keepstep_client.status import JobStatus, as_numbers, leader_of, pod_of

ANSWER_SECONDS = 3
# After the agent was out of reach, as behind a NetworkPolicy.
QUIET_SECONDS = 20
MOST_POINTS = 2000


@dataclass(frozen=True)
class Moment:
    job: JobStatus
    step: int | None
    total_steps: int | None
    metrics: dict[str, float]
    # Steps a second, over the attempt that trains.
    pace: float | None
    losses: list[tuple[int, float]]
    # The agent's, if that knows more than the job's status.
    report: Report | None = None

    @property
    def seconds_left(self) -> float | None:
        """Of the current stage."""
        if not (self.pace and self.total_steps) or self.step is None or self.job.is_over:
            return None
        return max(0, self.total_steps - self.step) / self.pace


class Follower:
    """Makes moments of one job's statuses, which it must be given in their order."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._losses: dict[int, float] = {}
        self._heard: Moment | None = None
        self._ask_at = 0.0

    def at(self, status: JobStatus) -> Moment:
        moment, is_running = from_status(status), status.phase == JobPhase.RUNNING
        if is_running and (began := time.monotonic()) >= self._ask_at:
            report = ask_agent(self._kubectl, status)
            self._heard = _from_report(status, report) if report and report.first_step_time else self._heard
            self._ask_at = began + QUIET_SECONDS if time.monotonic() - began >= ANSWER_SECONDS else 0
        if (heard := self._heard) and not status.is_over and (heard.step or 0) >= (moment.step or 0):
            moment = replace(heard, job=status, pace=heard.pace if is_running else None)
        if moment.step is not None and "loss" in moment.metrics:
            self._losses = extended(self._losses, moment.step, moment.metrics["loss"])
        return replace(moment, losses=sorted((dict(status.curves.get("loss", ())) | self._losses).items()))


def follow(job: Job, seconds: float = 1) -> Iterator[Moment]:
    """Ends with the job."""
    follower = Follower(job._kubectl)
    for status in job._follow(itertools.repeat(seconds)):
        yield follower.at(status)
        if status.is_over:
            return


def extended(curve: dict[int, float], step: int, value: float) -> dict[int, float]:
    """Without the steps that are being done again, and thinned out if it has grown long."""
    earlier = [each for each in curve.items() if each[0] < step]
    return {**dict(earlier[:: 1 + (len(earlier) > MOST_POINTS)]), step: value}


def ask_agent(kubectl: Kubectl, job: JobStatus) -> Report | None:
    """The leader's, or in a handover that of a pod which trains on."""
    status = job.raw["status"]
    # Those of an elastic job are all its members, the leader first.
    kept = status.get("keptPods", []) if "handoverUntil" in status or job.min_workers else []
    pod = next(iter(kept), pod_of(job, leader_of(job)))
    try:
        port = _agent_port(kubectl, job, pod)
        route = f"/api/v1/namespaces/{job.namespace}/pods/{pod}:{port}/proxy{STATUS_ROUTE}"
        return Report.from_json(kubectl.run("get", "--raw", route, seconds=ANSWER_SECONDS))
    except (ClusterError, json.JSONDecodeError, AttributeError):
        return None


def _agent_port(kubectl: Kubectl, job: JobStatus, pod: str) -> int:
    """On the host's network each pod has its own, and the API server's proxy takes no port by name."""
    if not any(role["template"]["spec"].get("hostNetwork") for role in job.raw["spec"]["roles"].values()):
        return AGENT_PORT
    containers = kubectl.within(job.namespace).get("pod", pod)["spec"]["containers"]
    ports = (port for container in containers for port in container.get("ports", ()))
    return next((each["containerPort"] for each in ports if each.get("name") == AGENT_PORT_NAME), AGENT_PORT)


def from_status(job: JobStatus) -> Moment:
    pace = None
    for each in job.attempts[-1:] if job.phase == JobPhase.RUNNING else ():
        if each.first_step_time and each.last_step_time:
            seconds = (each.last_step_time - each.first_step_time).total_seconds()
            pace = _pace(each.resumed_step, each.last_step, seconds)
    return Moment(job, job.step, job.total_steps, job.metrics, pace, [])


def _from_report(job: JobStatus, report: Report) -> Moment:
    seconds = (report.last_step_time or 0) - (report.first_step_time or 0)
    pace = _pace(report.resumed_step, report.step, seconds)
    return Moment(job, report.step, report.total_steps, as_numbers(report.metrics), pace, [], report)


def _pace(resumed: int | None, step: int | None, seconds: float) -> float | None:
    """The clock starts at the end of the first step."""
    steps = (step or 0) - (resumed or 0) - 1
    return steps / seconds if steps > 0 and seconds > 0 else None
