"""The little of the history that goes into the job's status."""

from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from keepstep.protocol import curves

LOSS = "loss"


class Curves:
    """It depends on the history alone, so it is the same however often the run was interrupted."""

    def __init__(self, objective: str | None, report_at: Collection[int]) -> None:
        self._objective, self._report_at = objective, report_at
        self._curves = {name: _Curve() for name in (LOSS, objective) if name}
        self.measurements: dict[str, str] = {}

    @property
    def texts(self) -> dict[str, str]:
        return {name: str(curve) for name, curve in self._curves.items() if curve.count}

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        for name in self._curves.keys() & metrics.keys():
            curve = self._curves[name]
            curve.add(step, metrics[name])
            if name == self._objective and curve.count in self._report_at:
                # A new one, since another thread may be writing the old.
                self.measurements = {**self.measurements, str(curve.count): repr(float(metrics[name]))}

    def add_score(self, step: int, logs: int, value: float) -> None:
        """The evaluator's objective, after so many logs of the trainers. A save may have been skipped."""
        assert self._objective
        self._curves[self._objective].add(step, value)
        due = {str(each): repr(float(value)) for each in self._report_at if each <= logs}
        self.measurements = {**due, **self.measurements}

    def dumps(self) -> dict[str, Any]:
        return {
            "of": {name: asdict(x) for name, x in self._curves.items()},
            "measurements": self.measurements,
        }

    def load(self, stored: Mapping[str, Any]) -> None:
        self._curves = {name: _Curve(**each) for name, each in stored["of"].items()}
        self.measurements = stored["measurements"]


@dataclass
class _Curve:
    """Evenly spaced points and the last. When they get too many, every other one goes."""

    count: int = 0
    points: list[str] = field(default_factory=list)
    last: list[str] = field(default_factory=list)
    stride: int = 1

    def add(self, step: int, value: float) -> None:
        self.last = [curves.point(step, value)]
        if self.count % self.stride == 0:
            self.points, self.last = self.points + self.last, []
        if len(self.points) > curves.MOST_POINTS:
            self.points, self.stride = self.points[::2], self.stride * 2
        self.count += 1

    def __str__(self) -> str:
        return " ".join(self.points + self.last)
