"""Numbers for JSON, which has none that is not finite."""

import json
import math

from keepstep_client.kubectl import Json
from keepstep_client.ui.sources.run import Curves


def number(value: float | None) -> float | str | None:
    """NaN and the infinities as the texts that JavaScript's `Number` reads."""
    return value if value is None or math.isfinite(value) else json.dumps(value)


def columns(curves: Curves) -> list[Json]:
    return [{"name": name, **points(each)} for name, each in curves.items() if each]


def points(curve: dict[int, float]) -> Json:
    return {"steps": list(curve), "values": list(map(number, curve.values()))}
