"""A job against time: when it trained and on how many workers, when it stood still, and why."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import Literal

from keepstep.protocol.records import Report
from keepstep.protocol.status import Cause, JobPhase
from keepstep_client.diagnose.restarts import Restart, restarts_of
from keepstep_client.status import Attempt, JobStatus
from keepstep_client.text import some

Kind = Literal["loss", "join", "change", "failure"]

_LOSSES = (Cause.EVICTED, Cause.PREEMPTED, Cause.DELETED, Cause.NODE_LOST, Cause.REJECTED, Cause.KILLED)
_CHANGES = (Cause.RESIZED, Cause.SPEC_CHANGED, Cause.SUSPENDED, Cause.UNSCHEDULABLE)


@dataclass(frozen=True)
class Span:
    """An attempt from its first step to its last, or a plain script's whole. Times are Unix seconds."""

    attempt: int
    workers: int
    start: float
    end: float
    # These are None for a plain script, which reports no steps.
    resumed_step: int | None = None
    last_step: int | None = None
    # The last of its steps that no later attempt did again.
    kept_step: int | None = None


@dataclass(frozen=True)
class Pause:
    start: float
    end: float
    step: int | None


@dataclass(frozen=True)
class Event:
    kind: Kind
    time: float
    step: int | None
    label: str
    detail: str


@dataclass(frozen=True)
class Timeline:
    start: float
    end: float
    spans: list[Span]
    pauses: list[Pause]
    events: list[Event]


def timeline_of(job: JobStatus, now: float, report: Report | None = None) -> Timeline | None:
    """Of the attempts that status still has, once one has started. An agent's report brings it up to date."""
    if not (starts := [each.start_time.timestamp() for each in job.attempts if each.start_time]):
        return None
    spans = _with_kept_steps(list(_spans(job, now, report)))
    events = sorted([*_endings(job, spans), *_joins(job, spans)], key=lambda each: each.time)
    pauses = [Pause(one.end, other.start, one.kept_step) for one, other in pairwise(spans)]
    if spans and _stands_still(job, spans[-1]):
        pauses.append(Pause(spans[-1].end, now, spans[-1].last_step))
    times = [*starts, *(time for each in spans for time in (each.start, each.end))]
    times += [*(each.time for each in events), *[now] * _is_under_way(job)]
    return Timeline(min(times), max(times), spans, [each for each in pauses if each.end > each.start], events)


def kind_of(cause: str) -> Kind:
    return "loss" if cause in _LOSSES else "change" if cause in _CHANGES else "failure"


def _spans(job: JobStatus, now: float, report: Report | None) -> Iterator[Span]:
    for attempt, raw in zip(job.attempts, job.raw["status"]["attempts"], strict=True):
        number, workers = attempt.number, attempt.workers or job.workers  # 0.2.0 did not record them
        heard = report if report and report.attempt == number else Report()
        if heard.first_step_time and heard.last_step_time and (heard.step or 0) > (attempt.last_step or 0):
            start, end = heard.first_step_time, heard.last_step_time
            yield Span(number, workers, start, end, heard.resumed_step or 0, heard.step)
        elif attempt.first_step_time and attempt.last_step_time:
            start, end = attempt.first_step_time.timestamp(), attempt.last_step_time.timestamp()
            yield Span(number, workers, start, end, attempt.resumed_step or 0, attempt.last_step)
        elif job.step is None and attempt.start_time and "trainingTime" in raw:
            start = attempt.start_time.timestamp()
            yield Span(number, workers, start, max(start, _seconds(attempt.end_time) or now))


def _with_kept_steps(spans: list[Span]) -> list[Span]:
    for at, span in enumerate(spans):
        resumed = [each.resumed_step for each in spans[at + 1 :] if each.resumed_step is not None]
        if span.last_step is not None:
            # A rescue may have saved a step that nobody reported.
            last = max([span.last_step, *resumed[:1]])
            spans[at] = replace(span, last_step=last, kept_step=min([last, *resumed]))
    return spans


def _endings(job: JobStatus, spans: list[Span]) -> Iterator[Event]:
    for restart in restarts_of(job):
        ended = restart.ended
        before = [each for each in spans if each.attempt <= ended.number]
        after = spans[len(before) :]
        has_grown = bool(before and after) and after[0].workers > before[-1].workers
        if (time := _seconds(ended.end_time)) and not (ended.cause == Cause.RESIZED and has_grown):
            step = before[-1].kept_step if before else ended.resumed_step
            yield Event(kind_of(str(ended.cause)), time, step, _label(restart), str(restart))


def _label(restart: Restart) -> str:
    lost = restart.ended.lost_steps
    return f"{restart.ended.cause}, {some(lost, 'step')} lost" if lost else str(restart.ended.cause)


def _joins(job: JobStatus, spans: list[Span]) -> Iterator[Event]:
    attempts: dict[int, Attempt] = {each.number: each for each in job.attempts}
    for before, after in pairwise(spans):
        more = after.workers - before.workers
        if more > 0 or (more == 0 and attempts[before.attempt].cause in _LOSSES):
            label = f"{some(more, 'worker')} joined" if more else "Replaced"
            detail = (
                f"Attempt {after.attempt} went on with {some(after.workers, 'worker')}, "
                f"after a pause of {max(0, after.start - before.end):.1f} s."
            )
            yield Event("join", after.start, after.resumed_step, label, detail)


def _stands_still(job: JobStatus, last: Span) -> bool:
    """In a handover, an attempt that has ended trains on."""
    has_ended = last.attempt < job.attempts[-1].number or job.attempts[-1].end_time is not None
    return _is_under_way(job) and has_ended and "handoverUntil" not in job.raw["status"]


def _is_under_way(job: JobStatus) -> bool:
    return not job.is_over and job.phase != JobPhase.SUSPENDED


def _seconds(time: datetime | None) -> float | None:
    return time.timestamp() if time else None
