"""Shares workers and requests between jobs, so that a large or slow one cannot crowd the others out."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from functools import partial

WORKERS = 16
# A worker leaves a pass that takes longer to itself, so that jobs behind a slow webhook cannot hold them all.
SLOW_PASS_SECONDS = 0.5
# Nor is it slow before it has lasted as long as so many writes. On a busy server all are slow, and more
# passes at once, each with a TLS handshake, would only make them slower.
SLOW_PASS_WRITES = 10
MOST_PASSES = 512
SHARED_REQUESTS = 32
SHARED_REQUESTS_PER_JOB = 7
TURN_SECONDS = 10


class WorkQueue:
    """Each job stands in it once, and is worked on by one worker at a time."""

    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._wanted: set[str] = set()
        self._taken: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    def depth(self) -> int:
        return self._ready.qsize()

    def add(self, key: str) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._taken:
                self._ready.put_nowait(key)

    def add_after(self, key: str, seconds: float) -> None:
        """Taking the key cancels this: each pass says anew when it wants the next."""
        self._cancel_timer(key)
        self._timers[key] = asyncio.get_running_loop().call_later(seconds, self.add, key)

    async def work_off(
        self, handle: Callable[[str], Coroutine[None, None, None]], write_seconds: Callable[[], float]
    ) -> None:
        room = asyncio.Semaphore(MOST_PASSES)

        def done(key: str, _: object) -> None:
            room.release()
            self._taken.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)

        async def wait_unless_slow(handling: asyncio.Task[None]) -> None:
            began = time.monotonic()
            while True:
                await asyncio.wait([handling], timeout=SLOW_PASS_SECONDS)
                if handling.done() or time.monotonic() - began > SLOW_PASS_WRITES * write_seconds():
                    return

        async def work() -> None:
            while True:
                await room.acquire()
                key = await self._ready.get()
                self._wanted.remove(key)
                self._cancel_timer(key)
                handling = tasks.create_task(handle(key))
                self._taken.add(key)
                handling.add_done_callback(partial(done, key))
                await wait_unless_slow(handling)

        async with asyncio.TaskGroup() as tasks:
            for _ in range(WORKERS):
                tasks.create_task(work())

    def _cancel_timer(self, key: str) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()


class TurnOverError(Exception):
    """Requests are left over. The job's next pass will find them still to be made."""


class RequestBudget:
    """Each job may always have one request in flight, and borrows from a shared budget for more."""

    def __init__(self, turn_seconds: float = TURN_SECONDS) -> None:
        self._turn_seconds = turn_seconds
        self._shared = SHARED_REQUESTS

    async def run(self, requests: Iterable[Awaitable[object]]) -> None:
        """Takes lazy requests. Those begun all end before it raises, so that none overlaps the next pass."""
        waiting, errors = iter(requests), list[Exception]()
        deadline = time.monotonic() + self._turn_seconds

        async def drain() -> None:
            for request in waiting:
                try:
                    await request
                except Exception as error:
                    errors.append(error)
                if time.monotonic() > deadline:
                    errors.append(TurnOverError())
                    return

        async def borrow() -> None:
            if self._shared:
                self._shared -= 1
                try:
                    await drain()
                finally:
                    self._shared += 1

        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(drain())
            for _ in range(SHARED_REQUESTS_PER_JOB):
                tasks.create_task(borrow())
        if errors:
            raise errors[0]
