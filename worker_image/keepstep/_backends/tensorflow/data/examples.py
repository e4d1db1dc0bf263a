"""Data whose examples are found by number."""

from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.data import rows
from keepstep._backends.tensorflow.data.arrays import narrowed
from keepstep._backends.tensorflow.data.loader import Loader
from keepstep._backends.tensorflow.data.source import TensorSource, length_of
from keepstep._backends.tensorflow.nests import packer
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.order import Order
from keepstep._core.data.source import Batch, Key
from keepstep._core.reporting.notes import Notes


class Arrays:
    def __init__(self, arrays: Any, argument: str) -> None:
        self.length = length_of(arrays, argument)
        self.dense = all(isinstance(each, np.ndarray) for each in tf.nest.flatten(arrays))
        self._pickers = list(map(rows.picker, tf.nest.flatten(arrays)))
        self._pack = packer(arrays)

    def take(self, indices: Any, position: tuple[int, ...]) -> Any:
        return self._pack(narrowed(pick(indices)) for pick in self._pickers)


class Indexable:
    """Anything with `__len__`, and a `__getitem__` that returns one example."""

    def __init__(self, items: Any, argument: str, notes: Notes | None) -> None:
        self._argument, self.length = argument, len(items)
        self.loader = Loader(items, argument, notes)
        if not self.length:
            raise ValueError(f"{argument} has no examples.")

    def take(self, indices: Any, position: tuple[int, ...]) -> Any:
        return self._stack([self.loader.item(index, position) for index in indices.tolist()])

    def _stack(self, parts: list[Any]) -> Any:
        """Tuples and dicts are structure; a list of numbers is one array."""
        first = parts[0]
        if isinstance(first, dict):
            return {name: self._stack([part[name] for part in parts]) for name in first}
        if isinstance(first, tuple) or (isinstance(first, list) and getattr(first[0], "shape", ()) != ()):
            return tuple(self._stack(list(column)) for column in zip(*parts, strict=True))
        try:
            return narrowed(np.stack([np.asarray(part) for part in parts]))
        except ValueError as error:
            raise ValueError(
                f"The examples in {self._argument} differ in shape: pad them, or use a PyDataset."
            ) from error


class Examples(TensorSource):
    def __init__(self, examples: Arrays | Indexable, order: Order, collective: Collective) -> None:
        self._examples, self._order, self._collective = examples, order, collective
        self.identity, self.endless = order.identity, order.endless
        self.batches = None if order.endless else order.per_lap
        self.in_memory = isinstance(examples, Arrays) and examples.dense

    def sample(self) -> Any:
        return self._examples.take(self._order.first_examples(), ())

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        return map(partial(self._batch, key), self._order.batches(key, lap, start))

    def _batch(self, key: Key, order: tuple[Any, int]) -> Batch:
        indices, step = order
        return Batch.cut(len(indices), self._collective, partial(self._take, indices, (key.seed, step)))

    def _take(self, indices: Any, position: tuple[int, ...], run: slice) -> Any:
        return self._examples.take(indices[run], position)


class LoadedExamples(Examples):
    """Of an indexable object, whose loading can go on beside the steps."""

    def __init__(self, examples: Indexable, order: Order, collective: Collective, steps: int | None) -> None:
        """`steps` are the batches of an epoch, if that is not a lap."""
        super().__init__(examples, order, collective)
        self._loader, self._steps = examples.loader, steps

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        def epoch(order: tuple[Any, int]) -> int:
            return (order[1] - key.origin) // self._steps if self._steps else lap

        # Between two epochs a callback may change the object.
        for _, orders in groupby(self._order.batches(key, lap, start), epoch):
            yield from self._loader.each(partial(self._batch, key), orders)

    def can_overlap(self) -> bool:
        return not self._loader.uses_variables

    def load_ahead(self, of_next_call: int, most: float) -> None:
        self._loader.load_ahead(of_next_call, most)
