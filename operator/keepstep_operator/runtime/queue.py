"""A queue of jobs to look at, in which each stands once and is worked on by one worker at a time."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self) -> None:
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        self._wanted: set[K] = set()
        self._taken: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._taken:
                self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Taking the key cancels this: each pass says anew when it wants the next."""
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    @asynccontextmanager
    async def take(self) -> AsyncIterator[K]:
        key = await self._ready.get()
        self._wanted.remove(key)
        self._taken.add(key)
        self._cancel_timer(key)
        try:
            yield key
        finally:
            self._taken.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
