"""A sweep's trials, the best first."""

import csv
import io
import math
import re
from collections.abc import Iterable
from dataclasses import asdict

from keepstep.protocol.records import Goal
from keepstep_client.kubectl import Json
from keepstep_client.status import SweepStatus
from keepstep_client.text import printable, table
from keepstep_client.views.chart import sparkline

CURVE_WIDTH = 16

_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


def as_text(sweep: SweepStatus) -> str:
    trials, spec = sweep.trials, sweep.raw["spec"]
    names, objective = sorted(spec["space"]), spec["objective"]
    lines = [f"{sweep.name}  {sweep.phase}  {printable(sweep.message)}"]
    lines += [f"Note: {printable(each.message)}" for each in sweep.notes]
    if not trials:
        return "\n".join(lines)
    low, high = usual_range((value for each in trials for _, value in each.curve), objective["goal"])
    last = max((step for each in trials for step, _ in each.curve), default=0)
    rows = [
        [
            *(each.job, each.state, None if each.value is None else f"{each.value:.6g}", each.step),
            *(each.parameters.get(name) for name in names),
            sparkline(each.curve, CURVE_WIDTH, last, low, high),
        ]
        for each in trials
    ]
    lines += ["", table([["TRIAL", "STATE", objective["metric"], "STEP", *names, "CURVE"], *rows])]
    if notes := [
        f"{each.job}: {printable(each.message)}"
        for each in trials
        if each.state in ("Failed", "Succeeded") and each.message
    ]:
        lines += ["", *notes]
    if (best := sweep.best) and best.checkpoint:
        lines += ["", f"Best checkpoint: {best.checkpoint.url}"]
    return "\n".join(lines)


def usual_range(values: Iterable[float], goal: str) -> tuple[float, float]:
    """Without the worst tenth, so that one trial which diverges does not flatten all the others."""
    known = sorted(filter(math.isfinite, values)) or [0]
    worst = len(known) // 10
    return (known[worst], known[-1]) if goal == Goal.MAXIMIZE else (known[0], known[-1 - worst])


def as_data(sweep: SweepStatus) -> Json:
    """JSON has no NaN, so a point that is not finite has the value null."""
    trials = [
        {
            "job": each.job,
            "state": each.state,
            "value": each.value,
            "step": each.step,
            "parameters": dict(each.parameters),
            "checkpoint": each.checkpoint and each.checkpoint.url,
            "message": each.message,
            "curve": [
                {"step": step, "value": value if math.isfinite(value) else None} for step, value in each.curve
            ],
        }
        for each in sweep.trials
    ]
    about = {"name": sweep.name, "phase": sweep.phase, "objective": sweep.raw["spec"]["objective"]}
    about["notes"] = list(map(asdict, sweep.notes))
    return {**about, "total": sweep.total, "best": sweep.best and sweep.best.job, "trials": trials}


def as_csv(sweep: SweepStatus) -> str:
    names, text = sorted(sweep.raw["spec"]["space"]), io.StringIO()
    # With its usual line ending, the writer quotes both kinds of line break within a cell.
    writer = csv.writer(text)
    parameters = (f"parameters.{each}" for each in names)
    writer.writerow(["job", "state", "value", "step", *parameters, "checkpoint", "curve", "message"])
    for trial in sweep.trials:
        curve = " ".join(f"{step}={value:g}" for step, value in trial.curve)
        row = (trial.job, trial.state, trial.value, trial.step, *map(trial.parameters.get, names))
        writer.writerow(map(_cell, (*row, trial.checkpoint and trial.checkpoint.url, curve, trial.message)))
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run a text that looks like a formula."""
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value
