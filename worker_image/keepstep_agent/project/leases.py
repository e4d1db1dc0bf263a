"""Chooses which pod builds a cache's entry. It only saves work: of two builders, the first to commit wins."""

import io
import secrets
import threading
import time
from contextlib import suppress

from keepstep_agent.storage.errors import StoreError
from keepstep_agent.storage.store import Store

BEAT_SECONDS = 3
SILENCE_SECONDS = 20

_GIVEN_UP = b"given up"


class Lease:
    """Leases are numbered objects, and the highest counts. No clocks are compared: its holder rewrites it."""

    def __init__(self, store: Store, folder: str) -> None:
        self._store, self._folder = store, f"{folder}/leases"
        self._seen: tuple[int, bytes | None] = (0, None)
        self._seen_at = time.monotonic()
        self._over: threading.Event | None = None

    def acquire(self) -> bool:
        """One try. It succeeds if nobody has the lease, or its holder has fallen silent."""
        if self._over:
            return True
        number = max(map(int, filter(str.isdecimal, self._store.children(self._folder))), default=0)
        beat = self._store.read(f"{self._folder}/{number}") if number else _GIVEN_UP
        if (number, beat) != self._seen:
            self._seen, self._seen_at = (number, beat), time.monotonic()
        is_free = beat == _GIVEN_UP or time.monotonic() - self._seen_at > SILENCE_SECONDS
        if is_free and self._store.create(path := f"{self._folder}/{number + 1}", _new_beat()):
            self._over = threading.Event()
            threading.Thread(target=self._hold, args=[path, self._over], daemon=True).start()
        return self._over is not None

    def release(self) -> None:
        if self._over:
            self._over.set()
        self._over = None

    def _hold(self, path: str, over: threading.Event) -> None:
        beat = b""
        while beat != _GIVEN_UP:
            beat = _GIVEN_UP if over.wait(BEAT_SECONDS) else _new_beat()
            with suppress(StoreError):
                self._store.upload(path, io.BytesIO(beat), len(beat))


def _new_beat() -> bytes:
    return secrets.token_hex(8).encode()
