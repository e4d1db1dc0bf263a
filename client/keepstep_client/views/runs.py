"""Past runs: a line for each, or several side by side."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich import filesize

from keepstep.protocol import names
from keepstep_client.checkpoints.runs import RunSummary
from keepstep_client.kubectl import Json
from keepstep_client.text import age, table

_PARAMETER = re.compile(rf"\$\$|\$\({names.PARAMETER_PREFIX}(\w+)\)")


def as_list(runs: Sequence[RunSummary], *, headless: bool) -> str:
    header = ["RUN", "JOB", "PHASE", "STEP", "BEST", "CODE", "SIZE", "AGE"]
    rows = [
        [
            *(run.name, run.jobs[-1] if run.jobs else None, _phase(run), run.step, _best(run)),
            *(_commit(run.spec), filesize.decimal(run.size), run.time and age(run.time)),
        ]
        for run in runs
    ]
    return table(rows if headless else [header, *rows])


def as_facts(run: RunSummary) -> str:
    facts = [("Run", run.url), ("Jobs", ", ".join(run.jobs)), *_facts(run), ("Trouble", run.trouble)]
    return table((f"{name}:", value) for name, value in facts if value)


def side_by_side(runs: Sequence[RunSummary], *, everything: bool) -> str:
    """Unless `everything` is wanted, only what differs."""
    columns = [dict(_facts(run)) for run in runs]
    titles = dict.fromkeys(title for each in columns for title in each)
    rows = ([title, *(each.get(title) for each in columns)] for title in titles)
    shown = (row for row in rows if any(row[1:]) and (everything or len(set(row[1:])) > 1))
    return table([["", *(run.name for run in runs)], *shown])


def as_data(run: RunSummary) -> Json:
    """JSON has no NaN, so a value that is not finite is null."""
    metrics = {name: value if math.isfinite(value) else None for name, value in run.metrics.items()}
    return asdict(run) | {"time": run.time and run.time.isoformat(), "metrics": metrics}


def made_with(spec: Json) -> Iterator[tuple[str, str | None]]:
    """What a job's spec says of the script and its data."""
    if not spec:
        return
    trainer, code = _trainer_in(spec), spec.get("code")

    def as_run(word: re.Match[str]) -> str:
        return str(spec.get("parameters", {}).get(word[1].lower(), word[0])) if word[1] else "$"

    words = (*trainer.get("command", ()), *trainer.get("args", ()))
    yield "Image", trainer["image"]
    yield "Command", shlex.join(_PARAMETER.sub(as_run, each) for each in words)
    if code:
        commit = (
            f"commit {code['commit'][:12]}{' with changes' * code.get('modified', False)}, "
            if "commit" in code
            else ""
        )
        yield "Code", f"{commit}snapshot {code['sha256'][:12]}"
    for each in spec.get("inputs", ()):
        yield f"Input {each['name']}", each["url"]
    if source := spec.get("warmStart"):
        yield "Warm start", " ".join(f"{name} {each}" for name, each in source.items() if name != "storage")


def _trainer_in(spec: Json) -> Json:
    return names.find_trainer(spec["roles"]["worker"]["template"]["spec"]["containers"])


def _facts(run: RunSummary) -> Iterator[tuple[str, str | None]]:
    yield "Phase", _phase(run)
    yield "Updated", f"{run.time.astimezone():%Y-%m-%d %H:%M:%S}" if run.time else None
    yield from made_with(run.spec)
    yield "Workers", str(run.spec["roles"]["worker"]["replicas"]) if run.spec else None
    yield from ((f"Parameter {name}", value) for name, value in sorted(run.parameters.items()))
    variables = _trainer_in(run.spec).get("env", ()) if run.spec else ()
    yield from ((f"Variable {each['name']}", each["value"]) for each in variables if "value" in each)
    yield "Step", None if run.step is None else str(run.step)
    yield "Objective", run.objective and f"{run.goal} {run.objective}"
    yield "Best", None if run.best_value is None else f"{run.best_value:.6g} at step {run.best_step}"
    yield from ((f"Last {name}", f"{value:.6g}") for name, value in run.metrics.items())


def _phase(run: RunSummary) -> str:
    return "Damaged" if run.trouble else run.phase or "Deleted"


def _best(run: RunSummary) -> str | None:
    return None if run.best_value is None else f"{run.objective}={run.best_value:.6g}"


def _commit(spec: Json) -> str | None:
    code = spec.get("code", {})
    return f"{code['commit'][:8]}{'+' * code.get('modified', False)}" if "commit" in code else None
