"""`keepstep describe`."""

import textwrap
from collections.abc import Iterator, Sequence

from keepstep.protocol.records import Goal
from keepstep.protocol.status import ConditionType
from keepstep_client.diagnose.fixes import likely_fixes
from keepstep_client.diagnose.restarts import restarts_of
from keepstep_client.kubectl import Json
from keepstep_client.status import JobStatus, parse_time
from keepstep_client.text import age, duration, fraction, printable, table, values
from keepstep_client.views import sizes
from keepstep_client.views.facts import end_of, last_words, objective_of
from keepstep_client.views.runs import made_with

EVENTS = 10


def describe(job: JobStatus, events: Sequence[Json]) -> str:
    sections = {
        "Notes": table((each.topic, each.message) for each in job.notes),
        "Attempts": _attempts(job),
        "Goodput": _goodput(job),
        "Conditions": _conditions(job),
        "Events": _events(events),
        "End of the failed script's output": "\n".join(map(printable, last_words(job))),
        "Likely fix": "\n".join(map(printable, likely_fixes(job))),
    }
    facts = table((f"{name}:", value) for name, value in _facts(job) if value)
    return "\n\n".join(
        [facts, *(f"{name}:\n{textwrap.indent(text, '  ')}" for name, text in sections.items() if text)]
    )


def _facts(job: JobStatus) -> Iterator[tuple[str, str | None]]:
    spec, status = job.raw["spec"], job.raw.get("status", {})
    yield "Name", job.name
    yield "Namespace", job.namespace
    yield "Age", age(job.created)
    yield "Phase", f"{job.phase}. {job.message}"
    roles = (
        (f"{role['minReplicas']} to " if "minReplicas" in role else "")
        + f"{role['replicas']} {name}"
        + (f" with {role['gpus']} GPU each" if role.get("gpus") else "")
        for name, role in spec["roles"].items()
    )
    yield "Roles", ", ".join(roles)
    yield from made_with(spec)
    yield "Size", sizes.now(job)
    yield "Size over time", sizes.over_time(job)
    yield "Parameters", " ".join(f"{name}={value}" for name, value in spec.get("parameters", {}).items())
    yield "Step", fraction(job.step, job.total_steps)
    yield "Metrics", values(job.metrics)
    causes = ", ".join(f"{count} {cause}" for cause, count in status.get("restartsByCause", {}).items())
    yield "Restarts", causes
    if objective := objective_of(job):
        yield "Objective", f"{objective.get('goal', Goal.MINIMIZE)} {objective['metric']}"
    yield "Run", status.get("run", {}).get("url")
    if last := status.get("checkpoint"):
        yield "Checkpoint", last["url"] + _origin(last)
    if best := status.get("bestCheckpoint"):
        yield "Best", f"{best['url']} ({best['metric']} {float(best['value']):.6g}){_origin(best)}"
    yield "Model", status.get("model", {}).get("url")


def _origin(checkpoint: Json) -> str:
    return ", from an earlier job" if checkpoint.get("inherited") else ""


def _attempts(job: JobStatus) -> str:
    pauses, rows = {each.ended.number: each.pause for each in restarts_of(job)}, []
    for attempt, raw in zip(job.attempts, job.raw.get("status", {}).get("attempts", []), strict=True):
        start, end, pause = attempt.start_time, end_of(attempt), pauses.get(attempt.number)
        ending = f"{attempt.cause}: {attempt.message}" if attempt.cause else "Finished" if end else None
        rows.append(
            [
                attempt.number,
                start and f"{start.astimezone():%Y-%m-%d %H:%M:%S}",
                start and (duration((end - start).total_seconds()) if end else age(start)),
                raw.get("strategy"),
                *([attempt.workers] if job.min_workers else []),
                None if attempt.last_step is None else f"{attempt.resumed_step or 0}-{attempt.last_step}",
                *(attempt.lost_steps, None if pause is None else f"{pause:.1f}s", ending),
            ]
        )
    size = ["WORKERS"] if job.min_workers else []
    header = ["#", "STARTED", "RAN", "CAME BY", *size, "STEPS", "LOST", "PAUSE", "END"]
    return table([header, *rows]) if rows else ""


def _goodput(job: JobStatus) -> str:
    uses = job.goodput
    if not (total := sum(uses.values())):
        return ""
    others = ", ".join(f"{use} {duration(seconds)}" for use, seconds in uses.items() if use != "training")
    lines = [f"{uses['training'] / total:.0%} of {duration(total)} went to training; {others}"]
    if (machines := job.machine_time).get("wanted"):
        held, trained = (f"{machines[use] / machines['wanted']:.0%}" for use in ("held", "training"))
        lines.append(
            f"It wanted {duration(machines['wanted'])} of machine time, had {held} and trained on {trained}"
        )
    return "\n".join(lines)


def _conditions(job: JobStatus) -> str:
    """Those that say more than the phase and the size."""
    rows = [
        (kind, "Unknown" if each.holds is None else each.holds, each.reason, each.message)
        for kind, each in job.conditions.items()
        if each.message != job.message and kind != ConditionType.FULL_SIZE
    ]
    return table(rows)


def _events(events: Sequence[Json]) -> str:
    ordered = sorted(events, key=lambda each: int(each["metadata"]["resourceVersion"]))[-EVENTS:]
    rows = (
        (
            age(parse_time(each["metadata"]["creationTimestamp"])),
            *map(each.get, ("type", "reason", "message")),
        )
        for each in ordered
    )
    return table(rows)
