"""Where logged numbers go: the stored history, the pod's progress, TensorBoard, and the best so far."""

import json
import math
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import takewhile
from typing import Any, Protocol

from keepstep._core import json_numbers
from keepstep._core.reporting.curves import Curves
from keepstep._core.reporting.objective import Objective
from keepstep._core.reporting.progress import ProgressReporter, scalars
from keepstep.protocol.records import MAX_METRIC_NAME, Score

FLUSH_SECONDS = 2
EVENTS = "events.out.tfevents.0.keepstep"


class EventWriter(Protocol):
    """For TensorBoard. A new one starts its file over, so that steps which are done again leave no trace."""

    def write(self, step: int, values: Mapping[str, float]) -> None: ...

    def flush(self) -> None: ...


class History:
    def __init__(
        self,
        lines: list[str],
        objective: Objective,
        progress: ProgressReporter,
        events: EventWriter | None,
        *,
        report_at: Collection[int],
        has_evaluator: bool,
    ) -> None:
        """It adds to `lines`. `report_at` numbers the logs after which a sweep wants the objective."""
        self._lines, self.objective, self._progress = lines, objective, progress
        self._report_at, self._scored_at = report_at, report_at if has_evaluator else ()
        self.replay(events)

    def replay(self, events: EventWriter | None) -> None:
        """Derives all else from the lines again, for a new attempt."""
        self._events, self._curves = events, Curves(self.objective.metric, self._report_at)
        self._logs = 0
        self._best = math.inf
        self._latest: Mapping[str, Any] = {}
        self._flushed_at = 0.0
        for number, entry in enumerate(entries_in(self._lines)):
            self._spread(entry, counts=number >= self.objective.since)
        self._latest = {}
        self._report_curves()
        # Since the last save, the objective has improved or a score has fallen due.
        self.wants_save = False

    def add(self, metrics: Mapping[str, Any], **position: int) -> None:
        entry = {**position, "metrics": metrics}
        self._lines.append(json.dumps(json_numbers.encoded(entry)))
        self._spread(entry)
        self._report_curves()
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            self.flush()

    def add_score(self, step: int, lines: Iterable[str], metrics: Mapping[str, float]) -> None:
        """The evaluator's, of a checkpoint. It stands in for an objective that the trainers do not log."""
        name = self.objective.metric
        logs = [each["metrics"] for each in entries_in(lines) if "aside" not in each]
        self.objective.note_logged({each for log in (*logs, metrics) for each in log})
        if name and name in metrics and not any(name in each for each in logs):
            self._curves.add_score(step, len(logs), metrics[name])
            self._report_curves()

    def best_step(self) -> int | None:
        """Of equals, the first. It is read from the lines, which may have become the leader's."""
        if self.objective.metric is None:
            return None
        entries = entries_in(self._lines[self.objective.since :])
        costs = [(cost, each["step"]) for each in entries if (cost := self._cost_of(each)) is not None]
        return min(costs)[1] if costs else None

    def latest(self) -> Mapping[str, Any]:
        """What was added since the last call."""
        latest, self._latest = self._latest, {}
        return latest

    def score_at(self, step: int) -> Score | None:
        """What was measured at the step where the run stands."""
        here = takewhile(lambda each: each["step"] == step, entries_in(reversed(self._lines)))
        measured = [each["metrics"] for each in here if "aside" not in each]
        metrics = {name: value for each in reversed(measured) for name, value in each.items()}
        return self.as_score(metrics) if metrics else None

    def as_score(self, metrics: Mapping[str, Any]) -> Score:
        texts = {name: repr(float(value)) for name, value in scalars(metrics).items()}
        return Score(texts, self.objective.metric, self.objective.goal)

    def flush(self) -> None:
        self._flushed_at = time.monotonic()
        if self._events:
            self._events.flush()

    def _report_curves(self) -> None:
        self._progress.record_curves(self._curves.texts, self._curves.measurements)

    def _cost_of(self, entry: Mapping[str, Any]) -> float | None:
        measured = self.objective.metric in entry["metrics"] and "aside" not in entry
        return self.as_score(entry["metrics"]).cost if measured else None

    def _spread(self, entry: Mapping[str, Any], *, counts: bool = True) -> None:
        """An entry from before the objective was declared does not count for the best."""
        metrics = entry["metrics"]
        self._latest = {**self._latest, **metrics}
        self._progress.record_metrics(metrics)
        if "aside" not in entry:
            self._curves.add(entry["step"], scalars(metrics))
            self.objective.note_logged(scalars(metrics))
            self._logs += 1
            if self._logs in self._scored_at:
                self.wants_save = True
        if counts and (cost := self._cost_of(entry)) is not None and cost < self._best:
            self._best, self.wants_save = cost, True
        if self._events:
            self._events.write(entry["step"], scalars(metrics))


def entries_in(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    return (json_numbers.decoded(json.loads(line)) for line in lines)


def as_number(name: object, value: Any) -> float:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_METRIC_NAME or not name.isprintable():
        raise ValueError(f"A metric's name must be text of 1 to {MAX_METRIC_NAME} characters, not {name!r}.")
    try:
        return float(value.item() if hasattr(type(value), "item") else _untraced(value))
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"The metric {name!r} must be a single number, not {value!r}.") from error


def _untraced(value: Any) -> Any:
    return value.numpy() if hasattr(type(value), "numpy") else value
