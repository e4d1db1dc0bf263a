"""What all kinds of data have in common: laps of numbered batches, so that two numbers are a position."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.tree import part_of

DIFFERS = "the workers hold different data, so examples may be missed; shuffle and split it after init"


class Part(NamedTuple):
    """The rows of a batch that go to one shard, or without shards to one worker."""

    # One without any still takes part, with a stand-in example that counts for nothing.
    data: Any
    rows: int


class Batch(NamedTuple):
    """This worker's share of a global batch, which has `whole` rows."""

    parts: tuple[Part, ...]
    whole: int

    @classmethod
    def cut(cls, whole: int, collective: Collective, take: Callable[[slice], Any]) -> "Batch":
        runs = [part_of(whole, each, collective.parts) for each in collective.held]
        return cls(
            tuple(Part(take(slice(x.start, x.stop) if x else slice(0, 1)), len(x)) for x in runs), whole
        )

    @property
    def data(self) -> Any:
        """Of the first part, which without shards is the only one."""
        return self.parts[0].data

    @property
    def own(self) -> int:
        return sum(each.rows for each in self.parts)


class Key(NamedTuple):
    """What the order of the data derives from."""

    seed: int
    # The steps that came before this reading of the data.
    origin: int


class Source(ABC):
    """A lap is one pass over the data."""

    # What a position depends on, and so must not change between attempts.
    identity: dict[str, Any]
    # Batches in a lap, where that is known and finite.
    batches: int | None = None
    endless = False
    # Why a second reading may not give the same batches.
    doubt: str | None = None
    # The same, for a reader that starts new laps without ending the old ones.
    doubt_if_reopened: str | None = None
    # Reading gives NumPy arrays, runs none of the script's code, and never waits.
    in_memory = False
    # Reading asks the peers, so the next batch is read before a step, when a loss can still be undone.
    reads_ahead = False
    # This process can read its current lap again from the beginning.
    can_rewind = True
    # The same on all workers that hold the same data. Empty where that cannot be told.
    fingerprint = ""

    @abstractmethod
    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        """The rest of a lap. Laps are asked for in rising order, and alike on all workers."""

    @abstractmethod
    def digest(self, data: Any) -> str:
        """Of a batch's data, by which a new process knows it again."""

    def can_overlap(self) -> bool:
        """Whether other threads may load while steps run. Their batches may be dropped and loaded again."""
        return False

    def load_ahead(self, of_next_call: int, most: float) -> None:  # noqa: B027
        """Begin to load the batches of the next call, and perhaps more, for the latest reader."""

    def sample_batch(self, collective: Collective) -> Batch:
        """One of the usual size, which moves nothing on."""
        return next(self.read(Key(0, 0), 0, 0))

    def settle(self, key: Key, laps: int) -> None:  # noqa: B027
        """Leave the script's object as so many laps would have, for whoever reads it next."""

    def leave(self, key: Key, lap: int, offset: int) -> None:
        """Likewise, for a stage that ends after so many batches of this lap."""
        self.settle(key, lap + 1)

    def end_epoch(self, key: Key, lap: int, offset: int) -> None:  # noqa: B027
        """An epoch or an evaluation has ended after so many batches of this lap."""

    def has_moved_on(self, lap: int, offset: int) -> bool:
        """Whether the script's object is past the state in which it gave the batch before this position."""
        return False
