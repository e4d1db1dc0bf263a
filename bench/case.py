"""What a benchmark is: sides that are measured in turn, and targets for their ratios."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

# By names that end in their unit, such as "pause, s".
Figures = Mapping[str, float]
# By side. Each call measures that side once.
Sides = Mapping[str, Callable[[], Figures]]

OURS = "keepstep"


@dataclass(frozen=True)
class Target:
    figure: str
    bound: Literal["at most", "at least"]
    limit: float
    # With a peer, the limit is for the ratio of the medians. Without, it is for every single run.
    peer: str | None = None
    side: str = OURS
    # Where the peer has nothing to match the figure, the one that stands in for it.
    peers_figure: str | None = None


@dataclass(frozen=True)
class Setting:
    # Where a case may leave more than figures, such as a chart.
    output: Path
    # Only shows that the case still runs. Its times mean nothing.
    tiny: bool = False
    # The folder traces/ of uclasystem/bamboo.
    traces: Path | None = None


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    prepare: Callable[[Setting], AbstractContextManager[Sides]]
    targets: Sequence[Target]
    runs: int = 5
    needs_traces: bool = False
