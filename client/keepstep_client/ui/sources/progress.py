"""One job from second to second, with the points of its curves that may not be stored yet."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from keepstep.protocol.names import JOB_PLURAL
from keepstep_client.following import Follower, Moment, extended
from keepstep_client.kubectl import Kubectl
from keepstep_client.status import JobStatus
from keepstep_client.ui.feeds import Pause
from keepstep_client.ui.sources.run import Curves
from keepstep_client.ui.sources.watches import watch

ASK_SECONDS = 2


@dataclass(frozen=True)
class Progress:
    # None if there is no such job.
    moment: Moment | None = None
    curves: Curves = field(default_factory=dict)


def follow(kubectl: Kubectl, name: str, pause: Pause) -> Iterator[Progress]:
    uid, last, asked_at = None, Progress(), 0.0
    for found in watch(kubectl, JOB_PLURAL, kubectl.namespace, name, pause):
        if not found:
            yield Progress()
            continue
        if uid != (uid := found[0]["metadata"]["uid"]):
            follower, last = Follower(kubectl), Progress()
        if (
            not last.moment
            or last.moment.job.raw is not found[0]
            or time.monotonic() > asked_at + ASK_SECONDS
        ):
            last, asked_at = advanced(last, follower.at(JobStatus(found[0]))), time.monotonic()
        yield last


def advanced(last: Progress, moment: Moment) -> Progress:
    """A metric keeps its value until it is logged again, so only one that has changed is a new point."""
    step, before = moment.step or 0, last.moment.metrics if last.moment else moment.metrics
    curves = {name: {at: each[at] for at in each if at <= step} for name, each in last.curves.items()}
    for name, value in moment.metrics.items():
        if repr(value) != repr(before.get(name)):  # NaN equals nothing
            curves[name] = extended(curves.get(name, {}), step, value)
    for name, points in moment.job.curves.items():
        curves[name] = dict(sorted((dict(points) | curves.get(name, {})).items()))
    return Progress(moment, curves)
