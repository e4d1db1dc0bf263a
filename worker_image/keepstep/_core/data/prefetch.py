"""Loads batches in other threads while the steps run, and hands them out in order.

All threads share the global generators. So the script's thread lends them out, and waits for the loading
before it seeds them again. Several threads load without seeds, which is right only if nothing draws. If the
generators have moved, what they have loaded is dropped and loaded again.
"""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

from keepstep._core import randomness
from keepstep._core.data.processes import in_processes
from keepstep._core.data.source import Batch

Load = Callable[[Any], Batch]


class Way(NamedTuple):
    threads: int = 1
    processes: int = 0
    is_seeded: bool = True


class Policy(Protocol):
    def way(self) -> Way: ...

    def load(self, load: Load, order: Any, *, is_seeded: bool) -> Batch:
        """In any thread."""

    def has_drawn(self) -> None:
        """From now on, the way must be seeded."""

    def has_failed_beside(self) -> None: ...


class Prefetch:
    """As `map(load, orders)`. The first is always loaded here, which shows the policy what that takes."""

    def __init__(self, load: Load, orders: Iterator[Any], policy: Policy) -> None:
        self._load, self._orders, self._policy = load, orders, policy
        self._queue: deque[tuple[Any, Future[Batch]]] = deque()
        # They come after the queue and before the other orders.
        self._returned: deque[Any] = deque()
        self._stack, self._is_first = ExitStack(), True
        self._fetch: Load | None = None
        # Of the generators, while they are lent to threads that must not draw.
        self._states: Any = None

    def __iter__(self) -> Iterator[Batch]:
        try:
            while batch := self._from_queue() or self._from_here():
                yield batch
        finally:
            self._drop()
            self._orders, self._returned = iter(()), deque()

    def fill(self, count: int) -> None:
        """Has so many batches loaded ahead. None of the script's other code may run until they are taken."""
        if self._is_first or count <= len(self._queue):
            return
        fetch = self._started()
        for order in islice(iter(self._next_order, None), count - len(self._queue)):
            if not randomness.is_lent_to(self._settle):
                randomness.lend(self._settle)
                self._states = None if self._way.is_seeded else randomness.states()
            self._queue.append((order, self._threads.submit(fetch, order)))

    def _from_queue(self) -> Batch | None:
        if not self._queue:
            return None
        # Some loaders work only in the script's own thread. Any other error comes again there.
        if self._queue[0][1].exception():
            self._drop()
            self._policy.has_failed_beside()
            return None
        self._drop_if_drawn()
        batch = self._queue.popleft()[1].result() if self._queue else None
        if not self._queue:
            randomness.reclaim()
        return batch

    def _from_here(self) -> Batch | None:
        fetch = None if self._is_first or not self._policy.way().processes else self._started()
        if (order := self._next_order()) is None:
            return None
        self._is_first = False
        return fetch(order) if fetch else self._policy.load(self._load, order, is_seeded=True)

    def _next_order(self) -> Any:
        return self._returned.popleft() if self._returned else next(self._orders, None)

    def _started(self) -> Load:
        if self._fetch is None:
            randomness.reclaim()  # a forked process could not wait for a thread
            self._way = way = self._policy.way()
            self._fetch = lambda order: self._policy.load(self._load, order, is_seeded=way.is_seeded)
            if way.processes:
                orders = chain(list(self._returned), self._orders)
                self._fetch = self._stack.enter_context(in_processes(self._fetch, orders, way.processes))
            self._threads = self._stack.enter_context(ThreadPoolExecutor(way.threads, "keepstep-loader"))
        return self._fetch

    def _settle(self) -> None:
        """Before the generators go back."""
        self._finish_begun()
        self._drop_if_drawn()
        self._states = None

    def _finish_begun(self) -> None:
        while self._queue and self._queue[-1][1].cancel():
            self._returned.appendleft(self._queue.pop()[0])
        wait([future for _, future in self._queue])

    def _drop_if_drawn(self) -> None:
        if self._queue and self._states is not None and randomness.states() != self._states:
            self._drop()
            self._policy.has_drawn()

    def _drop(self) -> None:
        self._finish_begun()
        self._returned.extendleft(order for order, _ in reversed(self._queue))
        self._queue.clear()
        self._stack.close()
        self._fetch, self._is_first = None, True
        if randomness.is_lent_to(self._settle):
            randomness.reclaim()
