"""A job as a row of the list, and in full."""

from collections.abc import Iterator
from dataclasses import asdict

from keepstep.protocol import names
from keepstep.protocol.status import ConditionType, JobPhase
from keepstep_client.diagnose.fixes import likely_fixes
from keepstep_client.diagnose.restarts import restarts_of
from keepstep_client.following import Moment, from_status
from keepstep_client.kubectl import Json
from keepstep_client.status import JobStatus
from keepstep_client.ui.documents.numbers import columns, number
from keepstep_client.ui.documents.specs import declared
from keepstep_client.ui.sources.logs import as_a_terminal_leaves_it
from keepstep_client.ui.sources.run import Curves
from keepstep_client.views import lists, sizes
from keepstep_client.views.facts import end_of, last_words, objective_of
from keepstep_client.views.timeline import kind_of, timeline_of


def row(job: JobStatus) -> Json:
    return _summary(from_status(job))


def details(moment: Moment, curves: Curves, now: float) -> Json:
    job = moment.job
    exact = job.conditions.get(ConditionType.EXACT)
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
        "objective": objective_of(job).get("metric"),
        "exact": exact and {"holds": exact.holds, "why": None if exact.holds else exact.message},
        "notes": [each.message for each in job.notes],
        "warnings": list(_warnings(job)),
        "fixes": likely_fixes(job),
        "lastWords": "\n".join(map(as_a_terminal_leaves_it, last_words(job))).strip("\n"),
        "attempts": list(_attempts(job)),
        "timeline": timeline and asdict(timeline),
        "curves": columns(curves),
        **declared(job.raw["spec"]),
        "slots": [f"{name}-{index}" for name, role in roles.items() for index in range(role["replicas"])],
    }


def _summary(moment: Moment) -> Json:
    job, metrics = moment.job, moment.metrics
    uses, objective = job.goodput, objective_of(job).get("metric")
    metric = next((each for each in (objective, "loss", *metrics) if each in metrics), None)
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


def _warnings(job: JobStatus) -> Iterator[str]:
    """The conditions that spell trouble, and that the page shows nowhere else."""
    troubles = {ConditionType.CHECKPOINTING: False, ConditionType.PROGRESSING: False}
    for kind, holds in {**troubles, ConditionType.NOTICE_TOO_SHORT: True}.items():
        if (found := job.conditions.get(kind)) and found.holds is holds:
            yield found.message


def _attempts(job: JobStatus) -> Iterator[Json]:
    pauses = {each.ended.number: each.pause for each in restarts_of(job)}
    for each in job.attempts:
        end = end_of(each)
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
