"""A sweep as a row of the list, and in full."""

import math
from collections.abc import Iterable

from keepstep.protocol.records import Goal
from keepstep_client.kubectl import Json
from keepstep_client.status import SweepStatus, Trial
from keepstep_client.ui.documents.numbers import number, points
from keepstep_client.views.leaderboard import usual_range

# A chart leaves the worst values out if they would make its range so many times as wide.
FLATTENING = 20


def row(sweep: SweepStatus) -> Json:
    best = sweep.best
    return {
        "namespace": sweep.namespace,
        "name": sweep.name,
        "created": sweep.created.timestamp(),
        "phase": sweep.phase,
        "ended": sweep.raw.get("status", {}).get("ended", 0),
        "total": sweep.total,
        "objective": sweep.raw["spec"]["objective"]["metric"],
        "best": best and {"job": best.job, "value": number(best.value)},
    }


def details(sweep: SweepStatus) -> Json:
    spec, trials = sweep.raw["spec"], sweep.trials
    goal = spec["objective"].get("goal", Goal.MINIMIZE)
    return {
        **row(sweep),
        "message": sweep.message,
        "method": spec.get("method"),
        "goal": goal,
        "notes": [each.message for each in sweep.notes],
        "space": [{"name": name, "scale": _scale(each)} for name, each in sorted(spec["space"].items())],
        "trials": list(map(_trial, trials)),
        "curveRange": _range((value for each in trials for _, value in each.curve), goal),
        "valueRange": _range((each.value for each in trials if each.value is not None), goal),
    }


def _trial(trial: Trial) -> Json:
    return {
        "job": trial.job,
        "state": trial.state,
        "value": number(trial.value),
        "step": trial.step,
        "parameters": dict(trial.parameters),
        "message": trial.message,
        "curve": points(dict(trial.curve)),
    }


def _scale(dimension: Json) -> str | list[str]:
    """`log`, `linear`, or the values that there are."""
    return list(dimension["values"]) if "values" in dimension else "log" if "log" in dimension else "linear"


def _range(values: Iterable[float], goal: str) -> tuple[float, float] | None:
    """None if a chart can show them all."""
    known = list(filter(math.isfinite, values))
    low, high = usual_range(known, goal)
    return (low, high) if known and 0 < FLATTENING * (high - low) < max(known) - min(known) else None
