"""The steps that the leader finished, by its own clock, and the figures that follow from them."""

import statistics
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple


class Step(NamedTuple):
    number: int
    time: float
    # Tells one process from the next.
    process: str = ""
    # How many went on from it. Only the script with shards says so.
    workers: int = 0


def has_restarted(steps: Sequence[Step]) -> bool:
    return steps[0].process != steps[-1].process


def firsts(steps: Sequence[Step]) -> list[Step]:
    """Where every worker records a step, the first record of each."""
    return [next(same) for _, same in groupby(steps, lambda each: each.number)]


def usual_step_seconds(steps: Sequence[Step]) -> float:
    return statistics.median(later.time - earlier.time for earlier, later in pairwise(steps))


def pause(steps: Sequence[Step]) -> float:
    return max(later.time - earlier.time for earlier, later in pairwise(steps))


def before_pause(steps: Sequence[Step]) -> Step:
    return max(pairwise(steps), key=lambda pair: pair[1].time - pair[0].time)[0]


def redone(steps: Sequence[Step]) -> int:
    return len(steps) - len({each.number for each in steps})


def time_to_recover(steps: Sequence[Step]) -> float:
    """From the last step before the pause to the first that gets further."""
    last = before_pause(steps)
    return next(each.time for each in steps if each.number > last.number) - last.time


def headway(steps: Sequence[Step], start: float, end: float) -> int:
    """How much further the run got in that time."""
    return _furthest(steps, end) - _furthest(steps, start)


def _furthest(steps: Sequence[Step], time: float) -> int:
    return max((each.number for each in steps if each.time <= time), default=0)
