"""PyTorch's datasets and loaders. A `DataLoader` is not iterated itself: it says how to load."""

import contextlib
import copy
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, islice
from typing import Any

import torch
from torch.utils import data as kinds
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, IterableDataset

from keepstep._backends.common import data
from keepstep._backends.common.data import Examples, Fetch, Habits, Stream
from keepstep._backends.torch.codec import as_numpy
from keepstep._backends.torch.seeding import reseed
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.source import Batch, Key, Source
from keepstep._core.errors import UnsupportedError
from keepstep._core.randomness import Purpose

HABITS = Habits(reseed, kinds.default_collate, as_numpy)
# Each of their passes is as long as any other, and draws only at its start.
_USUAL_SAMPLERS = (
    DistributedSampler,
    kinds.RandomSampler,
    kinds.SequentialSampler,
    kinds.SubsetRandomSampler,
    kinds.WeightedRandomSampler,
)
PARENT_SECONDS = 0.1


def is_pytorchs(given: Any) -> bool:
    return isinstance(given, (DataLoader, kinds.Dataset))


def source_of(given: Any, batch_size: int | None, collective: Collective) -> Source:
    if isinstance(given, IterableDataset):
        return data.stream_of(given, batch_size, collective, HABITS)
    if not isinstance(given, DataLoader):
        return data.source_of(given, batch_size, collective, HABITS)
    if batch_size is not None:
        raise ValueError("Leave out batch_size: the DataLoader's own is that of the global batch.")
    if isinstance(given.dataset, IterableDataset) or given.batch_sampler is None:
        return _stream(given, collective)
    order = _Sampled(given, collective)
    fetch = Fetch(partial(data.examples_of, given.dataset, given.collate_fn), reseed)
    load = [partial(_in_processes, given)] if given.num_workers or given.pin_memory else []
    return Examples(fetch, order.batches, order.identity, collective, HABITS, *load)


def shield_children() -> None:
    """A SIGTERM for the process group would kill loading processes, and PyTorch then the script."""
    parent = os.getpid()
    os.register_at_fork(
        after_in_child=lambda: _leave_process_group(parent) if os.getppid() == parent else None
    )


class _Sampled:
    """The loader's own batches, one pass after another."""

    def __init__(self, loader: Any, collective: Collective) -> None:
        self._dataset = loader.dataset
        self._sampler = sampler = self._copy(loader.batch_sampler)
        inner = getattr(sampler, "sampler", None)
        self._is_usual = type(sampler) is BatchSampler and type(inner) in _USUAL_SAMPLERS
        if isinstance(inner, DistributedSampler):
            if collective.shards:
                raise UnsupportedError(
                    "A DistributedSampler makes the batch depend on the number of workers, so it cannot go "
                    "with shards. Pass shuffle=True and the global batch_size."
                )
            sampler.batch_size *= inner.num_replicas
            inner.num_replicas, inner.rank, inner.num_samples = 1, 0, inner.total_size
        elif self._is_usual and hasattr(inner, "generator"):
            inner.generator = None  # type: ignore[union-attr]
        self.identity = {
            "examples": len(loader.dataset),
            "batch_size": getattr(sampler, "batch_size", None),
            "sampler": type(sampler if inner is None else inner).__name__,
            "drop_last": getattr(sampler, "drop_last", None),
        }

    def batches(self, key: Key, start: int) -> Iterator[tuple[Sequence[Any], int]]:
        sampler = self._copy(self._sampler)
        first, skipped = divmod(start, len(sampler) or 1) if self._is_usual else (0, start)
        drawn = (batch for epoch in count(first) for batch in self._pass(sampler, key, epoch))
        return zip(islice(drawn, skipped, None), count(key.origin + start))

    def _pass(self, sampler: Any, key: Key, epoch: int) -> Iterator[Sequence[Any]]:
        for each in (sampler, getattr(sampler, "sampler", None)):
            data.set_epoch(each, key.origin + epoch)
        reseed(Purpose.DATA_ORDER, *key, epoch)
        number = 0
        for number, indices in enumerate(sampler, 1):
            yield list(indices)
            if not self._is_usual:
                reseed(Purpose.DATA_ORDER, *key, epoch, number)
        if not number:
            raise ValueError("The DataLoader gives no batch: it has too few examples.")

    def _copy(self, sampler: Any) -> Any:
        """A sampler may count its passes, and every reading must find it as the first did."""
        return copy.deepcopy(sampler, {id(self._dataset): self._dataset})


def _stream(loader: Any, collective: Collective) -> Source:
    has_batches = loader.batch_sampler is None
    collate = None if has_batches else loader.collate_fn

    def begin(lap: int) -> Any:
        data.set_epoch(loader.dataset, lap)
        return DataLoader(
            loader.dataset,
            loader.batch_size,
            sampler=None if isinstance(loader.dataset, IterableDataset) else loader.sampler,
            collate_fn=loader.collate_fn if has_batches else list,
            drop_last=loader.drop_last,
            **_processes_of(loader),
        )

    # Each loading process reads a part of the stream, so their number decides the order.
    identity = {"batch_size": loader.batch_size, "num_workers": loader.num_workers}
    return Stream(begin, collate, identity, collective, HABITS)


def _in_processes(loader: Any, fetch: Fetch, orders: Iterator[Batch]) -> Iterator[Batch]:
    dataset: Any = fetch
    options = {"pin_memory": loader.pin_memory, "generator": torch.Generator(), **_processes_of(loader)}
    yield from DataLoader(dataset, None, sampler=orders, collate_fn=_as_it_is, **options)


def _processes_of(loader: Any) -> dict[str, Any]:
    names = ("num_workers", "prefetch_factor", "multiprocessing_context", "timeout")
    begin = partial(_begin_loading, os.getpid(), loader.worker_init_fn)
    return {"worker_init_fn": begin, **{name: getattr(loader, name) for name in names}}


def _as_it_is(batch: Any) -> Any:
    return batch


def _begin_loading(parent: int, own: Callable[[int], None] | None, number: int) -> None:
    _leave_process_group(parent)
    if own:
        own(number)


def _leave_process_group(parent: int) -> None:
    def end_with_parent() -> None:
        with contextlib.suppress(OSError):
            while True:
                os.kill(parent, 0)
                time.sleep(PARENT_SECONDS)
        os._exit(0)

    if os.getpgid(0) != os.getpid():
        os.setpgid(0, 0)
        threading.Thread(target=end_with_parent, daemon=True).start()
