"""Keras' `PyDataset` and `Sequence`, whose global batches are found by number."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

import tensorflow as tf

from keepstep._training import randomness
from keepstep._training.inputs.source import Batch, Key, Source, as_arrays, narrowed, share_of, spec_of
from keepstep._training.randomness import Purpose
from keepstep._training.team import Team

_SAMPLES = 4


class NumberedBatches(Source):
    def __init__(self, items: Any, shuffle: bool, team: Team, argument: str) -> None:
        self._items, self._shuffle, self._team, self._argument = items, shuffle, team, argument
        self.batches = items.num_batches if hasattr(items, "num_batches") else len(items)
        if self.batches == 0:
            raise ValueError(f"{argument} has no batches.")
        self.endless = self.batches is None
        self.identity = {"batches": self.batches, "shuffle": shuffle}
        self._hooks_called = 0

    def sample(self) -> Any:
        return self._load(0, ())

    def spec(self) -> Any:
        """As in Keras, a dimension is taken to be fixed if the first few batches agree on it."""

        def common(*arrays: Any) -> Any:
            sizes = zip(*(array.shape for array in arrays), strict=True)
            return spec_of([each[0] if len(set(each)) == 1 else None for each in sizes], arrays[0].dtype)

        numbers = range(min(self.batches or _SAMPLES, _SAMPLES))
        return tf.nest.map_structure(common, *(self._load(number, ()) for number in numbers))

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        self._call_hooks(key, 2 * lap + 1)
        position = self._position(key, lap)
        numbers: Iterable[int] = count(start) if self.batches is None else range(start, self.batches)
        if self._shuffle and self.batches:
            numbers = randomness.permutation(self.batches, *position)[start:].tolist()
        for number in numbers:
            yield share_of(self._load(number, position), self._team, f"each batch of {self._argument}")

    def settle(self, key: Key, laps: int) -> None:
        self._call_hooks(key, 2 * laps)

    def _call_hooks(self, key: Key, wanted: int) -> None:
        """The hooks often shuffle in place, so a new process calls them for the laps that it skips too."""
        for number in range(self._hooks_called, wanted):
            lap, ends = divmod(number, 2)
            if hook := getattr(self._items, "on_epoch_end" if ends else "on_epoch_begin", None):
                randomness.reseed(Purpose.NEW_LAP, *self._position(key, lap), ends)
                hook()
            self._hooks_called = number + 1

    def _position(self, key: Key, lap: int) -> tuple[int, int]:
        return key.seed, key.origin + lap * (self.batches or 1)

    def _load(self, number: int, position: tuple[int, ...]) -> Any:
        randomness.reseed(Purpose.LOADING, *position, number)
        batch = self._items[number]
        batch = as_arrays(
            tuple(batch) if isinstance(batch, list) else batch, f"Each batch of {self._argument}"
        )
        return tf.nest.map_structure(narrowed, batch)
