"""Follows each thing that the page shows in a thread of its own, and only while the page asks for it.

So no request waits for a slow cluster, ten tabs cost as much as one, and a closed tab costs nothing.
"""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from keepstep_client.errors import KeepstepError

T = TypeVar("T")
# Waits so many seconds, and says whether the source is still wanted. If not, the source must end.
Pause = Callable[[float], bool]
Source = Callable[[Pause], Iterator[T]]

IDLE_SECONDS = 30
# After an error, and at most after many in a row.
RETRY_SECONDS, LONGEST_RETRY_SECONDS = 1, 15
FIRST_VALUE_SECONDS = 1
CLOSING_SECONDS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Reading(Generic[T]):
    """With neither, it is still loading. With both, the value is the last one from before the error."""

    value: T | None = None
    error: Exception | None = None


class Feeds:
    def __init__(self, idle_seconds: float = IDLE_SECONDS) -> None:
        self._idle_seconds = idle_seconds
        self._feeds: dict[Hashable, _Feed[Any]] = {}
        self._lock, self._closed = threading.Lock(), threading.Event()

    def read(self, key: Hashable, source: Source[T]) -> Reading[T]:
        """The latest of what is followed under that key. `source` is started if nothing is."""
        with self._lock:
            self._feeds = {name: each for name, each in self._feeds.items() if each.thread.is_alive()}
            if key not in self._feeds or not self._feeds[key].renew():
                self._feeds[key] = _Feed(source, self._idle_seconds, self._closed)
            feed: _Feed[T] = self._feeds[key]
        feed.has_spoken.wait(FIRST_VALUE_SECONDS)
        return feed.reading

    def close(self) -> None:
        """Gives the sources time to end their processes."""
        self._closed.set()
        give_up_at = time.monotonic() + CLOSING_SECONDS
        for feed in list(self._feeds.values()):
            feed.thread.join(max(0, give_up_at - time.monotonic()))


class _Feed(Generic[T]):
    def __init__(self, source: Source[T], idle_seconds: float, closed: threading.Event) -> None:
        self.reading: Reading[T] = Reading()
        self.has_spoken = threading.Event()
        self._idle_seconds, self._closed = idle_seconds, closed
        self._wanted_until = time.monotonic() + idle_seconds
        self.thread = threading.Thread(target=self._run, args=(source,), daemon=True)
        self.thread.start()

    def renew(self) -> bool:
        """False if it is too late for that."""
        if is_wanted := self._pause(0):
            self._wanted_until = time.monotonic() + self._idle_seconds
        return is_wanted

    def _pause(self, seconds: float) -> bool:
        return not self._closed.wait(seconds) and time.monotonic() < self._wanted_until

    def _run(self, source: Source[T]) -> None:
        wait = 0.0
        while self._pause(wait):
            try:
                for value in source(self._pause):
                    self.reading, wait = Reading(value), 0
                    self.has_spoken.set()
            except Exception as error:
                if not isinstance(error, KeepstepError) and repr(error) != repr(self.reading.error):
                    logger.exception("The page cannot be kept up to date")
                self.reading = Reading(self.reading.value, error)
            self.has_spoken.set()
            wait = min(max(2 * wait, RETRY_SECONDS), LONGEST_RETRY_SECONDS)
