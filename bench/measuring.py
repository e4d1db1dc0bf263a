"""Measures a case's sides in turn, and holds the results to its targets."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from bench.case import Case, Setting, Target

# By side, then by figure: a value for each run.
Samples = dict[str, dict[str, list[float]]]


@dataclass(frozen=True)
class Verdict:
    target: Target
    value: float

    @property
    def met(self) -> bool:
        limit = self.target.limit
        return self.value <= limit if self.target.bound == "at most" else self.value >= limit


def measure(case: Case, setting: Setting, runs: int, report: Callable[[str], None]) -> Samples:
    with case.prepare(setting) as sides:
        names = list(sides)
        samples: Samples = {name: {} for name in names}
        for run in range(runs):
            # No side always follows the same one, or always has the coldest caches.
            first = run % len(names)
            for name in (*names[first:], *names[:first]):
                figures = sides[name]()
                for figure, value in figures.items():
                    samples[name].setdefault(figure, []).append(value)
                said = "; ".join(f"{figure}: {value:.4g}" for figure, value in figures.items())
                report(f"{case.name}, run {run + 1} of {runs}, {name}: {said}")
    return samples


def judge(target: Target, samples: Samples) -> Verdict:
    own = samples[target.side][target.figure]
    if target.peer is None:
        return Verdict(target, max(own) if target.bound == "at most" else min(own))
    theirs = statistics.median(samples[target.peer][target.peers_figure or target.figure])
    return Verdict(target, statistics.median(own) / theirs if theirs else math.inf)
