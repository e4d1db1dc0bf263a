"""What a sweep searches, from the words of a command line."""

import math
from collections.abc import Mapping
from contextlib import suppress

from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.manifests import one_of
from keepstep_client.submit.pod import reference_to
from keepstep_client.submit.submission import SweepSubmission, require_parameter_name

# By a range's kind, what its third number is.
_RANGES = {"linear": "points", "log": "points", "integer": "step"}


def search_of(submission: SweepSubmission) -> Json:
    """The sweep's spec, but for its template and its objective."""
    if not (submission.over and submission.objective):
        raise KeepstepError("A sweep needs something to search with --over, and an --objective.")
    if submission.run:
        raise KeepstepError("A sweep takes no run, since each trial has its own.")
    space = {parameter_for(name): _dimension(name, values) for name, values in submission.over.items()}
    method = submission.method or ("Random" if submission.trials else "Grid")
    method = one_of("method", method, ("Grid", "Random", "Adaptive"))
    ranges = (each[kind] for each in space.values() for kind in ("linear", "log") if kind in each)
    if not submission.trials and (method != "Grid" or not all("points" in each for each in ranges)):
        raise KeepstepError(
            "Say with --trials how many to run, or for a grid give ranges as log:MIN:MAX:POINTS."
        )
    limit = {"maxTrials": submission.trials} if submission.trials else {}
    return {"method": method, **limit, "parallelism": submission.parallelism, "space": space}


def parameter_for(name: str) -> str:
    """Of --batch-size, that is batch_size."""
    parameter = name.lstrip("-").replace("-", "_").replace(".", "_").lower() if name.startswith("-") else name
    require_parameter_name(parameter)
    return parameter


def swept_flags(over: Mapping[str, object]) -> list[str]:
    """As one word, since argparse would take a value such as -1e-3 for a flag."""
    flags = (name for name in over if name.startswith("-"))
    return [f"{each}{'=' * each.startswith('--')}{reference_to(parameter_for(each))}" for each in flags]


def _dimension(name: str, values: object) -> Json:
    if isinstance(values, list):
        return {"values": values}
    kind, *numbers = str(values).split(":")
    if kind not in _RANGES or not numbers:
        return {"values": [each.strip() for each in str(values).split(",")]}
    with suppress(ValueError):
        low, high = map(int if kind == "integer" else float, numbers[:2])
        if len(numbers) <= 3 and math.isfinite(low) and math.isfinite(high):
            third = {_RANGES[kind]: int(numbers[2])} if numbers[2:] else {}
            return {kind: {"min": low, "max": high, **third}}
    raise KeepstepError(
        f"The range of {name} must be {kind}:MIN:MAX[:{_RANGES[kind].upper()}], not {values!r}."
    )
