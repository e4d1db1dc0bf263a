"""Hands out a source's batches, and keeps the position among them."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from keepstep._core import randomness
from keepstep._core.data.source import Batch, Key, Source


@dataclass
class Position:
    lap: int = 0
    # Batches taken in this lap.
    offset: int = 0
    # Of one part of the last of them. Without shards, its number is a worker's rank.
    digest: str | None = None
    rank: int = 0


class Cursor:
    def __init__(
        self,
        source: Source,
        key: Key,
        position: Position,
        opening: Callable[[], AbstractContextManager[None]] = nullcontext,
    ) -> None:
        """`opening` surrounds the wait for a lap's first batch, for which a shuffle fills its buffer."""
        self._opening = opening
        self._source, self._key, self._position = source, key, position
        self._rest: Iterator[Batch] | None = None
        self._ahead: list[Batch] = []
        self._last: Batch | None = None
        self._before_take: tuple[int, int, Batch | None] = position.lap, position.offset, None

    def resume(self, held: range) -> bool:
        """Returns whether the batch before the position is still the one that was trained on."""
        position = self._position
        if position.offset == 0 or self._source.has_moved_on(position.lap, position.offset):
            return True
        self._rest = self._source.read(self._key, position.lap, position.offset - 1)
        self._last = next(self._rest, None)
        if position.rank not in held:
            return True
        part = self._last and self._last.parts[held.index(position.rank)]
        return part is not None and self._source.digest(part.data) == position.digest

    def lap_is_over(self) -> bool:
        if self._rest is None:
            with self._opening():
                self._rest = self._source.read(self._key, self._position.lap, self._position.offset)
                return self.lap_is_over()
        if not self._ahead and (batch := next(self._rest, None)):
            self._ahead.append(batch)
        return not self._ahead

    def take(self, most: int) -> list[Batch]:
        """At least one batch, and all from one lap."""
        position = self._position
        self._before_take = position.lap, position.offset, self._last
        if self.lap_is_over() and position.offset:
            position.lap, position.offset, self._rest = position.lap + 1, 0, None
        batches: list[Batch] = []
        while len(batches) < most and not self.lap_is_over():
            batches.append(self._ahead.pop(0))
        if not batches:
            raise ValueError(f"The data gave no batch in pass {position.lap + 1}: it must be readable again.")
        position.offset += len(batches)
        self._last = batches[-1]
        if self._source.reads_ahead:
            self.lap_is_over()
        return batches

    @contextmanager
    def reading_ahead(self, of_next_call: int, most: float) -> Iterator[None]:
        """Around a call. None of the script's code may run until the `most` batches after it are taken."""
        self._source.load_ahead(of_next_call - len(self._ahead), most - len(self._ahead))
        try:
            yield
        except BaseException:
            randomness.reclaim()
            raise

    def take_again(self) -> Batch:
        self._position.offset, self._rest, self._ahead = self._position.offset - 1, None, []
        return self.take(1)[0]

    def give_back(self, taken: list[Batch], used: int) -> None:
        """Count only so many of the last take. The position is then good for a save, not for reading on."""
        position = self._position
        if used:
            position.offset, self._last = position.offset - len(taken) + used, taken[used - 1]
        else:
            position.lap, position.offset, self._last = self._before_take

    def note_last_batch(self, held: range) -> None:
        """Only before a save, since hashing every batch would cost time."""
        randomness.reclaim()  # the save may hold the data's object, which loading must then leave alone
        if self._last:
            self._position.digest, self._position.rank = self._source.digest(self._last.data), held[0]

    def end_epoch(self) -> None:
        """After the last batch of an epoch or an evaluation. A second call does nothing."""
        self._source.end_epoch(self._key, self._position.lap, self._position.offset)

    def settle(self) -> None:
        if self._source.can_overlap():
            self._rest = None  # which ends its loading processes
        self._source.leave(self._key, self._position.lap, self._position.offset)
