"""Tells the kinds of data apart, and applies Keras' rules to the data arguments of `fit` and `evaluate`."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from types import GeneratorType
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.data import rows
from keepstep._backends.tensorflow.data.arrays import as_arrays, is_arrays
from keepstep._backends.tensorflow.data.datasets import DatasetPerPart, GlobalBatches
from keepstep._backends.tensorflow.data.examples import Arrays, Examples, Indexable, LoadedExamples
from keepstep._backends.tensorflow.data.generators import Generated
from keepstep._backends.tensorflow.data.py_dataset import NumberedBatches, is_py_dataset
from keepstep._backends.tensorflow.data.source import TensorSource, Use, length_of
from keepstep._core.arguments import require_whole
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.order import EndlessOrder, Order
from keepstep._core.data.source import DIFFERS, Batch, Key
from keepstep._core.reporting.notes import Notes

KERAS_BATCH_SIZE = 32
_BY_LAPS = Use()


class Data(NamedTuple):
    x: Any
    y: Any = None
    sample_weight: Any = None

    @classmethod
    def for_validation(cls, given: Any) -> Data:
        if isinstance(given, (tuple, list)) and 1 <= len(given) <= 3:
            return cls(*given)
        if is_arrays(given):
            raise TypeError("validation_data must be (x, y), (x, y, sample_weight), or a dataset.")
        return cls(given)

    def split(self, fraction: float) -> tuple[Data, Data]:
        if not is_arrays(self.x):
            raise ValueError("validation_split needs arrays: pass validation_data instead.")
        arrays = _arrays(self, "x")
        length = length_of(arrays, "x, y and sample_weight")
        cut = math.floor(length * (1 - fraction))
        if not 0 < cut < length:
            raise ValueError(f"validation_split={fraction} leaves one side of {length} examples empty.")
        first = tf.nest.map_structure(lambda part: rows.between(part, 0, cut), arrays)
        rest = tf.nest.map_structure(lambda part: rows.between(part, cut, length), arrays)
        return Data(*first), Data(*rest)


def keras_source(
    data: Data,
    collective: Collective,
    argument: str,
    batch_size: int | None,
    shuffle: bool,
    use: Use = _BY_LAPS,
) -> TensorSource:
    size = require_whole("batch_size", KERAS_BATCH_SIZE if batch_size is None else batch_size, 1)
    if is_arrays(data.x):
        arrays = Arrays(_arrays(data, argument), argument)
        if batch_size is None and use.steps:
            size = math.ceil(arrays.length / use.steps)
        source = Examples(arrays, Order(arrays.length, size, shuffle), collective)
        return _compared(source, collective, argument)
    for name in ("y", "sample_weight"):
        if getattr(data, name) is not None:
            raise ValueError(f"{name} goes only with arrays: a {type(data.x).__name__} must hold it itself.")
    if brings_batches(data.x):
        # As in Keras, it is ignored. Beside a function, which Keras does not take, it would be ambiguous.
        given = batch_size if callable(data.x) else None
        return _compared(_batched(data.x, collective, argument, given, shuffle, use), collective, argument)
    items = _indexable(data.x, argument, use.notes)
    source = LoadedExamples(items, Order(items.length, size, shuffle), collective, use.epoch_steps)
    return _compared(source, collective, argument)


def loop_source(
    data: Any, collective: Collective, batch_size: int | None, notes: Notes | None = None
) -> TensorSource:
    if brings_batches(data):
        batched = _batched(data, collective, "data", batch_size, True, Use(notes=notes))
        return _compared(batched, collective, "data")
    examples = Arrays(as_arrays(data, "data"), "data") if is_arrays(data) else _indexable(data, "data", notes)
    size = require_whole("batch_size", batch_size, 1 if collective.shards else collective.replicas)
    order = EndlessOrder(examples.length, size)
    if isinstance(examples, Indexable):
        return _compared(LoadedExamples(examples, order, collective, None), collective, "data")
    return _compared(Examples(examples, order, collective), collective, "data")


def _compared(source: TensorSource, collective: Collective, argument: str) -> TensorSource:
    """Each worker takes its rows of what must be the same batches. With shards, more workers may come."""
    if collective.parts == 1 or isinstance(source, DatasetPerPart):
        return source
    source.fingerprint = json.dumps([source.identity, source.digest(source.sample())])
    of_all = collective.or_alone(lambda: collective.exchange(source.fingerprint.encode()))
    identities, digests = zip(*map(json.loads, of_all), strict=True)
    if any(each != identities[0] for each in identities):
        raise ValueError(
            f"Every worker must pass all of {argument}, but they have {identities}. To give each its own "
            "part, pass a function that builds a shard."
        )
    if len(set(digests)) > 1:
        source.doubt = DIFFERS
    return source


def brings_batches(data: Any) -> bool:
    if isinstance(data, (tf.data.Dataset, GeneratorType)) or is_py_dataset(data):
        return True
    return callable(data) and not hasattr(data, "__getitem__")


class ClassWeighted(TensorSource):
    """Another source, with a weight for each example by its class."""

    def __init__(self, inner: TensorSource, weights: Mapping[int, float]) -> None:
        self._inner, self._weights = inner, {int(label): weight for label, weight in weights.items()}
        self.identity, self.batches = inner.identity, inner.batches
        self.endless, self.doubt, self.in_memory = inner.endless, inner.doubt, inner.in_memory
        self.reads_ahead, self.fingerprint = inner.reads_ahead, inner.fingerprint

    def sample(self) -> Any:
        return self._weighted(self._inner.sample())

    def sample_batch(self, collective: Collective) -> Batch:
        return self._weighted_batch(self._inner.sample_batch(collective))

    def spec(self) -> Any:
        return (*self._inner.spec(), tf.TensorSpec([None], keras.config.floatx()))

    def read(self, key: Key, lap: int, start: int) -> Iterator[Batch]:
        return map(self._weighted_batch, self._inner.read(key, lap, start))

    def can_overlap(self) -> bool:
        return self._inner.can_overlap()

    def load_ahead(self, of_next_call: int, most: float) -> None:
        self._inner.load_ahead(of_next_call, most)

    def settle(self, key: Key, laps: int) -> None:
        self._inner.settle(key, laps)

    def leave(self, key: Key, lap: int, offset: int) -> None:
        self._inner.leave(key, lap, offset)

    def end_epoch(self, key: Key, lap: int, offset: int) -> None:
        self._inner.end_epoch(key, lap, offset)

    def has_moved_on(self, lap: int, offset: int) -> bool:
        return self._inner.has_moved_on(lap, offset)

    def _weighted_batch(self, batch: Batch) -> Batch:
        return Batch(tuple(x._replace(data=self._weighted(x.data)) for x in batch.parts), batch.whole)

    def _weighted(self, data: Any) -> Any:
        if not isinstance(data, tuple) or len(data) != 2 or not isinstance(data[1], np.ndarray):
            raise ValueError("class_weight needs a single array y, and no sample_weight.")
        y = data[1]
        classes = np.round(y.argmax(axis=-1) if y.ndim > 1 and y.shape[-1] != 1 else y).astype(int)
        if classes.size != len(y):
            raise ValueError(f"class_weight needs one class for each example, and y has the shape {y.shape}.")
        weights = [self._weights.get(label, 1.0) for label in classes.ravel().tolist()]
        return (*data, np.array(weights, keras.config.floatx()))


def _batched(
    data: Any, collective: Collective, argument: str, batch_size: int | None, shuffle: bool, use: Use
) -> TensorSource:
    if batch_size is not None:
        raise ValueError(f"Leave out batch_size: a {type(data).__name__} brings its own batches.")
    if isinstance(data, tf.data.Dataset):
        return GlobalBatches(data, collective, argument)
    if isinstance(data, GeneratorType):
        return Generated(data, collective, argument, use)
    if is_py_dataset(data):
        return NumberedBatches(data, shuffle, collective, argument, use)
    if inspect.isgeneratorfunction(data):
        raise TypeError(f"{argument} is a generator function: call it, and pass the generator.")
    return DatasetPerPart(data, collective, argument, use.notes)


def _indexable(data: Any, argument: str, notes: Notes | None) -> Indexable:
    if isinstance(data, tf.distribute.DistributedDataset):
        raise TypeError(
            f"{argument} is already distributed. Pass the Dataset or the function that it was made from."
        )
    if isinstance(data, (str, bytes)) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise TypeError(
            f"{argument} is a {type(data).__name__}, which cannot be read again after a restart. Pass "
            "arrays, an object with __len__ and __getitem__, a Dataset, a function that returns one, or a "
            "generator."
        )
    return Indexable(data, argument, notes)


def _arrays(data: Data, argument: str) -> Any:
    if data.y is None and data.sample_weight is not None:
        raise ValueError("sample_weight needs y.")
    names = data._fields if argument == "x" else [f"{argument}[{place}]" for place in range(len(data))]
    return tuple(as_arrays(part, name) for part, name in zip(data, names, strict=True) if part is not None)
