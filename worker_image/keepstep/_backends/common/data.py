"""The kinds of data that a loop takes: examples that are found by number, and streams."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np

from keepstep._backends.common import nests
from keepstep._core import randomness
from keepstep._core.arguments import require_whole
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.order import EndlessOrder
from keepstep._core.data.source import Batch, Key, Source
from keepstep._core.randomness import Purpose

# So many examples tell whether the workers hold the same data.
SAMPLED = 8
# For a key, from a batch's number on: the indices of each batch, with its step.
Batches = Callable[[Key, int], Iterator[tuple[Sequence[Any], int]]]


class Habits(NamedTuple):
    """How a framework loads data."""

    # Every global generator, from a purpose and a position.
    reseed: Callable[..., None] = randomness.reseed
    # Makes a batch of a list of examples.
    collate: Callable[[list[Any]], Any] = lambda examples: _stacked(examples)
    # An array as NumPy can read it.
    on_host: Callable[[Any], Any] = np.asarray


class _Loop(Source):
    def __init__(self, habits: Habits) -> None:
        self._habits = habits

    def digest(self, data: Any) -> str:
        digest = hashlib.sha256()
        for each in nests.leaves(data):
            if nests.is_array(each) and not (array := self._habits.on_host(each)).dtype.hasobject:
                digest.update(np.ascontiguousarray(array).tobytes())
            elif isinstance(each, (list, str, bytes, int, float)):
                digest.update(repr(each).encode())
        return digest.hexdigest()


@dataclass(frozen=True)
class Fetch:
    """Fills a batch whose parts hold only their indices. It can be sent to a loading process."""

    take: Callable[[Sequence[Any]], Any]
    reseed: Callable[..., None] | None

    def __getitem__(self, order: Batch) -> Batch:
        return order._replace(parts=tuple(x._replace(data=self.of(*x.data)) for x in order.parts))

    def of(self, indices: Sequence[Any], *position: int) -> Any:
        if self.reseed:  # so that what an example draws does not depend on who loads it
            self.reseed(Purpose.LOADING, *position)
        return self.take(indices)


def _in_this_process(fetch: Fetch, orders: Iterator[Batch]) -> Iterator[Batch]:
    return (fetch[each] for each in orders)


class Examples(_Loop):
    endless = True

    def __init__(
        self,
        fetch: Fetch,
        batches: Batches,
        identity: dict[str, Any],
        collective: Collective,
        habits: Habits,
        load: Callable[[Fetch, Iterator[Batch]], Iterator[Batch]] = _in_this_process,
    ) -> None:
        super().__init__(habits)
        self._fetch, self._batches, self._collective, self._load = fetch, batches, collective, load
        self.identity = identity
        if collective.parts > 1:
            first, _ = next(batches(Key(0, 0), 0))
            self.fingerprint = json.dumps([identity, self.digest(fetch.of(first[:SAMPLED]))])

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        def order(indices: Sequence[Any], step: int) -> Batch:
            return Batch.cut(len(indices), self._collective, lambda x: (indices[x], key.seed, step, x.start))

        return self._load(self._fetch, (order(*each) for each in self._batches(key, start)))


class Stream(_Loop):
    """Every worker reads all of it, and takes its rows. A new process reads up to the position."""

    def __init__(
        self,
        begin: Callable[[int], Iterable[Any]],
        collate: Callable[[list[Any]], Any] | None,
        identity: dict[str, Any],
        collective: Collective,
        habits: Habits,
    ) -> None:
        """`begin` gets another number for each lap. It yields global batches, with `collate` as lists."""
        super().__init__(habits)
        self._begin, self._collate, self._collective = begin, collate, collective
        self.identity = {"stream": True, **identity}
        # Where the one open reader stands, so that a worker with new peers need not begin its lap again.
        self._lap: tuple[Key, int] | None = None
        self._reader: Iterator[Any] = iter(())
        self._drawn, self._last = 0, None
        self._sample = self._whole(Key(0, 0), 0, 0) if collective.parts > 1 else None
        if self._sample is not None:
            self.fingerprint = self.digest(self._rows(self._sample, (), slice(SAMPLED)))
            self._lap = None

    def sample_batch(self, collective: Collective) -> Batch:
        return self._cut(self._sample, ())

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        for number in count(start):
            if (whole := self._whole(key, lap, number)) is None:
                return
            yield self._cut(whole, (*key, lap, number))

    def _cut(self, whole: Any, position: tuple[int, ...]) -> Batch:
        rows = len(whole) if self._collate else _length(whole, "Each batch of data")
        return Batch.cut(rows, self._collective, partial(self._rows, whole, position))

    def _whole(self, key: Key, lap: int, number: int) -> Any:
        if self._lap != (key, lap) or number < self._drawn - 1:
            self._habits.reseed(Purpose.NEW_LAP, *key, lap)
            self._lap, self._reader, self._drawn = (key, lap), iter(self._begin(key.origin + lap)), 0
        while self._drawn <= number:
            self._habits.reseed(Purpose.LOADING, *key, lap, self._drawn)
            self._last, self._drawn = next(self._reader, None), self._drawn + 1
        return self._last

    def _rows(self, whole: Any, position: tuple[int, ...], run: slice) -> Any:
        if not self._collate:
            return nests.mapped(lambda each: each[run] if _has_rows(each) else each, whole)
        self._habits.reseed(Purpose.LOADING, *position, run.start or 0)
        return self._collate(whole[run])


def source_of(data: Any, batch_size: int | None, collective: Collective, habits: Habits) -> Source:
    if isinstance(data, Iterator):
        raise TypeError(
            f"data is a {type(data).__name__}, which can be read only once. Pass a function that makes it."
        )
    if isinstance(data, (str, bytes)) or not (callable(data) or isinstance(data, Iterable) or is_sized(data)):
        raise TypeError(
            f"data is a {type(data).__name__}. Pass arrays, a dataset, or a function that iterates."
        )
    if not is_sized(data):
        return stream_of(data, batch_size, collective, habits)
    if batch_size is None:
        raise ValueError(
            "batch_size must be a whole number for arrays and examples. If data has whole batches, pass "
            "`lambda: iter(data)`."
        )
    size = require_whole("batch_size", batch_size, 1 if collective.shards else collective.parts)
    if isinstance(data, (tuple, Mapping)) or nests.is_array(data):
        arrays = nests.mapped(lambda each: each if hasattr(each, "index_select") else np.asarray(each), data)
        length, fetch = _length(arrays, "data"), Fetch(partial(_of_arrays, arrays), None)
    else:
        length, fetch = len(data), Fetch(partial(examples_of, data, habits.collate), habits.reseed)
    if not length:
        raise ValueError("data has no examples.")
    if length == sys.maxsize:
        raise ValueError("data has no end. Leave out repeat(): steps goes through it as often as it needs.")
    if isinstance(data, list) and length < size and nests.is_array(data[0]):
        raise ValueError(
            f"data is a list, so it counts as {length} examples. Pass arrays in a tuple: (x, y)."
        )
    order = EndlessOrder(length, size)
    return Examples(
        fetch, lambda key, start: order.batches(key, 0, start), order.identity, collective, habits
    )


def stream_of(data: Any, batch_size: int | None, collective: Collective, habits: Habits) -> Source:
    """Of examples, or without a `batch_size` of global batches."""

    def begin(lap: int) -> Iterator[Any]:
        set_epoch(data, lap)
        items = iter(data if isinstance(data, Iterable) else data())
        return iter(lambda: list(islice(items, batch_size)), []) if batch_size else items

    identity = {"batch_size": None if batch_size is None else require_whole("batch_size", batch_size, 1)}
    return Stream(begin, habits.collate if batch_size else None, identity, collective, habits)


def is_sized(data: Any) -> bool:
    return hasattr(data, "__len__") and hasattr(data, "__getitem__")


def set_epoch(holder: Any, epoch: int) -> None:
    """By this, samplers and streams are told to shuffle anew."""
    if hasattr(holder, "set_epoch"):
        holder.set_epoch(epoch)


def examples_of(dataset: Any, collate: Callable[[list[Any]], Any], indices: Any) -> Any:
    indices = indices.tolist() if isinstance(indices, np.ndarray) else indices
    at_once = getattr(dataset, "__getitems__", None)
    return collate(at_once(indices) if at_once else [dataset[each] for each in indices])


def _of_arrays(arrays: Any, indices: Any) -> Any:
    return nests.mapped(lambda each: each[indices], arrays)


def _has_rows(leaf: Any) -> bool:
    return isinstance(leaf, list) or (nests.is_array(leaf) and len(leaf.shape) > 0)


def _length(nest: Any, what: str) -> int:
    lengths = sorted({len(each) for each in nests.leaves(nest) if _has_rows(each)})
    if len(lengths) != 1:
        found = f"arrays of {' and '.join(map(str, lengths))} rows" if lengths else "no array"
        raise ValueError(f"{what} must have a row for each example in every array, but has {found}.")
    return lengths[0]


def _stacked(examples: list[Any]) -> Any:
    columns = zip(*map(nests.leaves, examples), strict=True)
    try:
        stacks = iter([np.stack(each) for each in columns])
    except ValueError as error:
        raise ValueError("The examples in data differ in shape: pad them, or pass whole batches.") from error
    return nests.mapped(lambda _: next(stacks), examples[0])
