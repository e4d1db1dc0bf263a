"""A run's checkpoints and its whole curves."""

import json

from keepstep_client.kubectl import Json
from keepstep_client.ui.documents.numbers import columns, number
from keepstep_client.ui.documents.specs import declared
from keepstep_client.ui.sources.run import Checkpoint, Run


def encoded(run: Run) -> bytes:
    record = run.record or {}
    document = {
        "place": run.place,
        "step": run.checkpoints[-1].step if run.checkpoints else None,
        "checkpoints": list(map(_checkpoint, run.checkpoints)),
        "modelCommand": run.model_command,
        "exact": _exact(run),
        "objective": (record.get("objective") or {}).get("metric"),
        # Each of these three is None if it is not known, and so cannot be compared.
        **(declared(run.spec) if run.spec else {"parameters": record.get("parameters"), "settings": None}),
        "options": _options(record) if record else None,
        "resumed": [{"attempt": attempt, "step": step} for attempt, step in run.resumed.items()],
        "damage": run.damage,
        "curves": columns(run.curves),
    }
    return json.dumps(document, allow_nan=False, separators=(",", ":")).encode()


def _options(record: Json) -> dict[str, str]:
    """Those of `keepstep.init`."""
    return {name.title(): str(record[name]) for name in ("seed", "shards") if record.get(name) is not None}


def _exact(run: Run) -> Json | None:
    if run.record is None:
        return None
    if doubt := run.record.get("inexact"):
        return {"holds": False, "why": doubt}
    if run.is_local:
        return {"holds": True, "why": None}
    return {"holds": None, "why": "The run records no doubt, but only its job's status can tell"}


def _checkpoint(checkpoint: Checkpoint) -> Json:
    score = checkpoint.score
    return {
        "id": checkpoint.id,
        "step": checkpoint.step,
        "time": checkpoint.time,
        "size": checkpoint.size,
        "score": score
        and {"name": score.objective, "value": number(float(score.metrics[score.objective or ""]))},
        "isBest": checkpoint.is_best,
        "remarks": checkpoint.remarks,
        "command": checkpoint.command,
    }


# Of a job that has no storage, or has not been started.
NOTHING = encoded(Run(""))
