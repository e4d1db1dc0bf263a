"""The run's curves for TensorBoard."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from keepstep._core.reporting.progress import scalars
from keepstep._core.reporting.summary import entries_in

EVENTS = "events.out.tfevents.0.keepstep"


class EventWriter(ABC):
    """A new one starts its file over, so that steps which are done again leave no trace."""

    @abstractmethod
    def write(self, step: int, values: Mapping[str, float]) -> None: ...

    @abstractmethod
    def flush(self) -> None: ...

    def begin_with(self, history: Sequence[str]) -> None:
        self.write_lines(history)

    def write_lines(self, lines: Iterable[str]) -> None:
        for entry in entries_in(lines):
            self.write(entry["step"], scalars(entry["metrics"]))

    def finish(self) -> None:
        """Returns once the file has all."""
        self.flush()

    def abandon(self) -> None:  # noqa: B027
        """The attempt has ended, and the next has a file of its own."""
