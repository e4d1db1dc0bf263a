"""A job as a row of the list, and in full."""

from collections.abc import Iterator
from dataclasses import asdict

from keepstep.protocol import names
from keepstep.protocol.status import ConditionType, JobPhase
from keepstep_client.diagnose.fixes import last_fault, likely_fixes
from keepstep_client.following import Moment, from_status
from keepstep_client.kubectl import Json
from keepstep_client.status import JobStatus
from keepstep_client.ui.documents.numbers import columns, number
from keepstep_client.ui.sources.run import Curves
from keepstep_client.views import lists, sizes
from keepstep_client.views.restarts import restarts_of
from keepstep_client.views.timeline import kind_of, timeline_of


def row(job: JobStatus) -> Json:
    return _summary(from_status(job))


def details(moment: Moment, curves: Curves, now: float) -> Json:
    job = moment.job
    exact, fault = job.conditions.get(ConditionType.EXACT), last_fault(job)
    timeline, roles = timeline_of(job, now, moment.report), job.raw["spec"]["roles"]
    is_short = job.phase == JobPhase.RUNNING and job.workers_now < job.workers
    return {
        **_summary(moment),
        "uid": job.raw["metadata"]["uid"],
        "message": job.message,
        "pace": moment.pace,
        "shortage": sizes.now(job) if is_short else None,
        "fewest": job.min_workers,
        "wanted": job.workers,
        "uses": job.goodput,
        "objective": _objective(job),
        "exact": exact and {"holds": exact.holds, "why": None if exact.holds else exact.message},
        "notes": [each.message for each in job.notes],
        "warnings": list(_warnings(job)),
        "fixes": likely_fixes(job),
        "lastWords": fault and fault.log_tail,
        "attempts": list(_attempts(job)),
        "timeline": timeline and asdict(timeline),
        "curves": columns(curves),
        "parameters": job.raw["spec"].get("parameters", {}),
        "settings": _settings(job),
        "slots": [f"{name}-{index}" for name, role in roles.items() for index in range(role["replicas"])],
    }


def _summary(moment: Moment) -> Json:
    job, metrics = moment.job, moment.metrics
    uses = job.goodput
    metric = next((each for each in (_objective(job), "loss", *metrics) if each in metrics), None)
    return {
        "namespace": job.namespace,
        "name": job.name,
        "sweep": job.raw["metadata"].get("labels", {}).get(names.SWEEP_LABEL),
        "created": job.created.timestamp(),
        "phase": job.phase,
        "step": moment.step,
        "totalSteps": moment.total_steps,
        "secondsLeft": moment.seconds_left,
        "workers": lists.workers_of(job),
        "restarts": job.restarts,
        "goodput": round(uses["training"] / sum(uses.values()), 3) if any(uses.values()) else None,
        "metric": metric and {"name": metric, "value": number(metrics[metric])},
    }


def _objective(job: JobStatus) -> str | None:
    """The script may have declared it."""
    declared: Json = job.raw["spec"].get("objective") or job.raw.get("status", {}).get("bestCheckpoint", {})
    return declared.get("metric")


def _warnings(job: JobStatus) -> Iterator[str]:
    """The conditions that spell trouble, and that the page shows nowhere else."""
    troubles = {ConditionType.CHECKPOINTING: False, ConditionType.PROGRESSING: False}
    for kind, holds in {**troubles, ConditionType.NOTICE_TOO_SHORT: True}.items():
        if (found := job.conditions.get(kind)) and found.holds is holds:
            yield found.message


def _attempts(job: JobStatus) -> Iterator[Json]:
    pauses = {each.ended.number: each.pause for each in restarts_of(job)}
    for each in job.attempts:
        # A handover trains on past its cause.
        end = each.end_time and max(each.end_time, each.last_step_time or each.end_time)
        yield {
            "number": each.number,
            "start": each.start_time and each.start_time.timestamp(),
            "end": end and end.timestamp(),
            "workers": each.workers,
            "resumedStep": each.resumed_step,
            "lastStep": each.last_step,
            "lostSteps": each.lost_steps,
            "pause": pauses.get(each.number),
            "cause": each.cause,
            "kind": each.cause and kind_of(each.cause),
            "message": each.message,
        }


def _settings(job: JobStatus) -> dict[str, str]:
    """What may explain a difference, beside the parameters. A command or a variable may hold a password."""
    worker = job.raw["spec"]["roles"][names.WORKER]
    least = f"{job.min_workers} to " if job.min_workers else ""
    return {
        "workers": f"{least}{job.workers}",
        "GPUs per worker": str(worker.get("gpus", 0)),
        "image": ", ".join(
            each.get("image", "") for each in worker["template"]["spec"].get("containers", ())
        ),
    }
