"""What comes out of the planners."""

from dataclasses import dataclass, field
from datetime import datetime

from keepstep.protocol.records import Assignment
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.resource.status import Status
from keepstep_operator.resource.sweep import SweepStatus


@dataclass(frozen=True)
class Event:
    reason: str
    message: str
    warning: bool = False


@dataclass
class Decision:
    """The status is written first. If that fails, nothing else happens."""

    status: Status | None = None
    events: list[Event] = field(default_factory=list)
    assign: list[tuple[Pod, Assignment]] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    # To be ended by the kubelet, and kept for their logs.
    halt: list[Pod] = field(default_factory=list)
    # Likewise, but their trainers have exited, and only sidecars keep them running.
    release: list[Pod] = field(default_factory=list)
    # The job itself is to be deleted, unless it has changed since it was observed.
    expire: bool = False
    # To be marked as never to be replaced, so that Kueue finishes their Workload.
    mark_final: list[Pod] = field(default_factory=list)
    # To be marked Failed, which Kueue waits for and no kubelet is going to do.
    mark_failed: list[Pod] = field(default_factory=list)
    # These two go before the status, which forgets them. The pods are to be marked with their attempt.
    record_attempt: list[Pod] = field(default_factory=list)
    delete_groups: list[str] = field(default_factory=list)
    service: Json | None = None
    pod_groups: list[Json] = field(default_factory=list)
    create: list[Json] = field(default_factory=list)
    wake_at: datetime | None = None
    # The states that the job went through in this pass, from the one that it was in.
    states: list[str] = field(default_factory=list, compare=False)

    def wake_by(self, time: datetime) -> None:
        self.wake_at = min(time, self.wake_at or time)

    def wait_until(self, time: datetime, now: datetime) -> bool:
        """Returns whether that is still to come, and if so sees to a pass then."""
        if now < time:
            self.wake_by(time)
        return now < time


@dataclass
class SweepDecision:
    """The status is written first, so no job exists that it does not list."""

    status: SweepStatus | None = None
    events: list[Event] = field(default_factory=list)
    patch: list[tuple[TrainingJob, Json]] = field(default_factory=list)
    delete: list[TrainingJob] = field(default_factory=list)
    create: list[Json] = field(default_factory=list)
    wake_at: datetime | None = None
