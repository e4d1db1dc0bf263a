"""What a process needs to know of the history, so that a restart need not go through all of it again."""

from __future__ import annotations

import copy
import json
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from keepstep._core import json_numbers
from keepstep._core.reporting.curves import Curves
from keepstep._core.reporting.progress import scalars
from keepstep.protocol.records import Score

# A summary is kept after each so many entries.
BLOCK = 1000
# The workers' histories may differ in their last block, and a step's entries may be taken back.
BLOCKS_KEPT = 3


class Rules(NamedTuple):
    """All that a summary depends on, besides the entries."""

    objective: str | None
    goal: str
    # An entry from before the objective was declared does not count for the best.
    since: int
    # The numbers of the objective's logs that a sweep wants.
    report_at: list[int]


class Summary:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        self.entries = self.logs = 0
        # The cost and step of the best entry. Of equals, the first.
        self.best: tuple[float, int] | None = None
        # The latest value of each, and the names of those that were logged within a step.
        self.metrics: dict[str, float] = {}
        self.names: set[str] = set()
        self.curves = Curves(rules.objective, rules.report_at)

    def add(self, entry: Mapping[str, Any]) -> None:
        values, (objective, goal, since, _) = scalars(entry["metrics"]), self.rules
        self.metrics.update(values)
        self.entries += 1
        if "aside" in entry:
            return
        self.logs += 1
        self.names.update(values)
        self.curves.add(entry["step"], values)
        if objective in values and self.entries > since:
            cost = Score({objective: repr(float(values[objective]))}, objective, goal).cost
            if cost is not None and (self.best is None or cost < self.best[0]):
                self.best = cost, entry["step"]

    def dumps(self) -> dict[str, Any]:
        return {
            "rules": self.rules._asdict(),
            "entries": self.entries,
            "logs": self.logs,
            "best": self.best and list(self.best),
            "metrics": {name: repr(float(value)) for name, value in self.metrics.items()},
            "names": sorted(self.names),
            "curves": self.curves.dumps(),
        }

    @classmethod
    def loads(cls, stored: Mapping[str, Any], rules: Rules) -> Summary:
        summary = cls(rules)
        summary.entries, summary.logs, summary.names = stored["entries"], stored["logs"], set(stored["names"])
        summary.best = stored["best"] and tuple(stored["best"])
        summary.metrics = {name: float(text) for name, text in stored["metrics"].items()}
        summary.curves.load(stored["curves"])
        return summary


class Summaries:
    """Follows a history's lines, whose last ones others may take back or replace with the leader's."""

    def __init__(self, lines: Sequence[str], stored: Mapping[str, Any] | None, rules: Rules) -> None:
        """`stored` is the summary in the checkpoint that the lines have just been read from."""
        self._lines = lines
        is_of_use = stored and stored["rules"] == rules._asdict()
        self.now = Summary.loads(stored, rules) if stored and is_of_use else Summary(rules)
        # What `now` is of. These are the same objects as the lines, so comparing them is quick.
        self._seen = list(lines[: self.now.entries])
        self._of_blocks = deque([copy.deepcopy(self.now)], maxlen=BLOCKS_KEPT)

    def add(self, entry: Mapping[str, Any]) -> None:
        """That of the last line."""
        self._add(self._lines[-1], entry)
        if self.now.entries % BLOCK == 0:
            self.catch_up()

    def catch_up(self) -> Summary:
        while self._seen != self._lines[: len(self._seen)]:
            while self._of_blocks and self._of_blocks[-1].entries >= len(self._seen):
                self._of_blocks.pop()
            self.now = copy.deepcopy(self._of_blocks[-1]) if self._of_blocks else Summary(self.now.rules)
            del self._seen[self.now.entries :]
        news = self._lines[len(self._seen) :]
        for line, entry in zip(news, entries_in(news), strict=True):
            self._add(line, entry)
        return self.now

    def to_store(self) -> dict[str, Any] | None:
        """Of the whole blocks, so that it is the same however often the run was interrupted."""
        return self._of_blocks[-1].dumps() if self.catch_up().entries >= BLOCK else None

    def _add(self, line: str, entry: Mapping[str, Any]) -> None:
        self._seen.append(line)
        self.now.add(entry)
        if self.now.entries % BLOCK == 0:
            self._of_blocks.append(copy.deepcopy(self.now))


def as_text(lines: Sequence[str]) -> Iterator[str]:
    """A block at a time, which is far quicker than a line and takes less memory than all."""
    return ("\n".join([*lines[start : start + BLOCK], ""]) for start in range(0, len(lines), BLOCK))


def entries_in(lines: Iterable[str]) -> Iterator[dict[str, Any]]:
    return (json_numbers.decoded(json.loads(line)) for line in lines)
