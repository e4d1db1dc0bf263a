"""What a run holds, wherever it lies."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from keepstep.protocol.folder import HISTORY, RECORD
from keepstep.protocol.records import Score
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json

# By a metric's name, its value at each step, in the order of the steps.
Curves = dict[str, dict[int, float]]


@dataclass(frozen=True)
class Checkpoint:
    id: str
    step: int
    # The command or the code that gets it.
    command: str
    time: float | None = None
    size: int | None = None
    score: Score | None = None
    is_best: bool = False
    remarks: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Run:
    place: str
    # Oldest first.
    checkpoints: list[Checkpoint] = field(default_factory=list)
    # That of the newest checkpoint. A plain script has neither.
    record: Json | None = None
    curves: Curves = field(default_factory=dict)
    # No job has trained it. A job's operator may have had doubts of its exactness that the record lacks.
    is_local: bool = False
    # Why the curves are missing, or end early.
    damage: str | None = None
    # By attempt, the step from which it resumed.
    resumed: dict[int, int] = field(default_factory=dict)
    # What gets the exported model.
    model_command: str | None = None
    # Its job's, if that exists or has left it in the run.
    spec: Json | None = None


def parse_checkpoint(read: Callable[[str], bytes]) -> tuple[Json, Curves]:
    """Its record and its history, from what reads its files. A metric that is a list has no curve."""
    curves: Curves = defaultdict(dict)
    try:
        record = dict(json.loads(read(RECORD)))
        for entry in map(json.loads, read(HISTORY).splitlines()):
            for name, value in entry["metrics"].items():
                if not isinstance(value, list):
                    curves[name][entry["step"]] = float(value)  # NaN and the infinities are text
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise KeepstepError(f"its history cannot be read ({type(error).__name__}: {error})") from None
    return record, {name: dict(sorted(each.items())) for name, each in curves.items()}
