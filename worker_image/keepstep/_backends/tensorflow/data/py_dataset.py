"""Keras' `PyDataset` and `Sequence`, whose global batches are found by number."""

from collections.abc import Iterator
from enum import IntEnum
from functools import partial
from itertools import count, groupby
from typing import Any

import keras

from keepstep._backends.tensorflow.data.arrays import as_batch
from keepstep._backends.tensorflow.data.loader import Loader
from keepstep._backends.tensorflow.data.source import SAMPLES, TensorSource, Use, common_spec, share_of
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core import randomness
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.source import Batch, Key
from keepstep._core.randomness import Purpose


class _Hook(IntEnum):
    """In their order within an epoch."""

    # Keras 3 calls `on_epoch_end` once more whenever `fit` or an evaluation opens the data.
    OPEN = 0
    BEGIN = 1
    END = 2


def is_py_dataset(data: Any) -> bool:
    return isinstance(data, dialect_of(data).api.utils.Sequence)


class NumberedBatches(TensorSource):
    def __init__(self, items: Any, shuffle: bool, collective: Collective, argument: str, use: Use) -> None:
        self._items, self._shuffle, self._collective, self._use = items, shuffle, collective, use
        self._where = f"each batch of {argument}"
        self.batches = self._length()
        if self.batches == 0:
            raise ValueError(f"{argument} has no batches.")
        self.endless = self.batches is None
        self.identity = {"batches": self.batches, "shuffle": shuffle}
        self._steps, self._loader = use.epoch_steps, Loader(items, argument, use.notes)
        self._opens = use.has_epochs and isinstance(items, keras.utils.PyDataset)
        # On the dataset itself: one that a callback holds is restored, and must not get its hooks twice.
        self._counter = f"_keepstep_hooks_{argument}_{use.evaluating}"
        vars(items)[self._counter] = 0
        if self._opens and not use.evaluating:
            self._call_hooks(Key(use.seed, 0), 0, _Hook.OPEN)

    def sample(self) -> Any:
        return self._load(0, ())

    def spec(self) -> Any:
        samples = min(self._length() or SAMPLES, SAMPLES)
        return common_spec([self._load(number, ()) for number in range(samples)])

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        position = key.seed, key.origin + lap * (self.batches or 1)
        self._call_hooks(key, self._epoch(lap, 0), _Hook.BEGIN)
        length = self._lap_length()
        order = randomness.permutation(length, *position) if self._shuffle and length else None

        def load(place: int) -> Batch:
            batch = self._load(place if order is None else int(order[place]), position)
            return share_of(batch, self._collective, self._where)

        places = count(start) if length is None else range(start, length)
        for epoch, of_epoch in groupby(places, partial(self._epoch, lap)):
            self._call_hooks(key, epoch, _Hook.BEGIN)
            yield from self._loader.each(load, of_epoch)

    def can_overlap(self) -> bool:
        return not self._loader.uses_variables

    def load_ahead(self, of_next_call: int, most: float) -> None:
        self._loader.load_ahead(of_next_call, most)

    def has_moved_on(self, lap: int, offset: int) -> bool:
        # Between two epochs of training, a callback may have changed it too.
        if self._use.evaluating and not any(map(self._own_hook, _Hook)):
            return False
        return bool(vars(self._items)[self._counter] > len(_Hook) * self._epoch(lap, offset - 1) + _Hook.END)

    def end_epoch(self, key: Key, lap: int, offset: int) -> None:
        epoch = self._epoch(lap, offset - 1)
        self._call_hooks(key, epoch, _Hook.BEGIN)
        if self._steps:
            whole = self._epoch(lap, offset) > epoch
        else:
            whole = self._use.evaluating or not self._use.has_epochs or offset == self._lap_length()
        # As in Keras, not after an epoch that a callback cut short.
        if whole:
            self._call_hooks(key, epoch, _Hook.END)

    leave = end_epoch

    def settle(self, key: Key, laps: int) -> None:
        self._call_hooks(key, laps - 1, _Hook.END)

    def _epoch(self, lap: int, place: int) -> int:
        return (lap * (self.batches or 0) + place) // self._steps if self._steps else lap

    def _call_hooks(self, key: Key, epoch: int, last: _Hook) -> None:
        """The hooks often shuffle in place, so a new process calls them for the epochs that it skips too."""
        for number in range(vars(self._items)[self._counter], len(_Hook) * epoch + last + 1):
            of_epoch, hook = divmod(number, len(_Hook))
            due = hook != _Hook.OPEN or (self._opens and (self._use.evaluating or of_epoch == 0))
            if due and (method := self._own_hook(hook)):
                first_step = key.origin + of_epoch * (self._steps or self.batches or 1)
                randomness.reseed(Purpose.NEW_LAP, key.seed, first_step, (hook - _Hook.BEGIN) % len(_Hook))
                method()
            vars(self._items)[self._counter] = number + 1

    def _own_hook(self, hook: int) -> Any:
        """None if it has only the empty one of Keras."""
        name = "on_epoch_begin" if hook == _Hook.BEGIN else "on_epoch_end"
        method, base = getattr(self._items, name, None), dialect_of(self._items).api.utils.Sequence
        return None if getattr(method, "__func__", method) is getattr(base, name, None) else method

    def _length(self) -> int | None:
        items = self._items
        length: int | None = items.num_batches if hasattr(items, "num_batches") else len(items)
        return length

    def _lap_length(self) -> int | None:
        """As in Keras, a hook can make the data shorter, but not longer than it was at first."""
        return self.batches and min(self.batches, self._length() or self.batches)

    def _load(self, number: int, position: tuple[int, ...]) -> Any:
        return as_batch(self._loader.item(number, position), self._where)
