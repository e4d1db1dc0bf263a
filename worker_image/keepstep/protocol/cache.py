"""A folder that is built once and then read by all: the trainer's side of its exchange with the agent.

The trainer asks for an entry by its name. The agent either brings it from the store, or gives this pod the
turn to build it, and stores what was built. Either way the entry appears whole under `ready`.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from keepstep.protocol.folder import write_text

# An entry's name begins with one of these. All of a namespace's jobs share the datasets.
DATASETS = "datasets"
PACKAGES = "packages"

POLL_SECONDS = 0.05
TOUCH_SECONDS = 1
# A request that has not been touched for so long is that of a process which has died.
STALE_SECONDS = 10


class CacheError(Exception):
    """The entry cannot be had, and waiting will not help."""


class Entry:
    def __init__(self, cache: Cache, name: str) -> None:
        self.name, key = name, hashlib.sha256(name.encode()).hexdigest()[:32]
        # Written by the trainer. The request holds the name.
        self.request, self.built = cache.requests / key, cache.built / key
        self.lock, self.draft = cache.built / f".{key}.lock", cache.built / f".{key}.draft"
        # Written by the agent.
        self.ready = cache.ready / key
        self.turn, self.error = cache.ready / f"{key}.turn", cache.ready / f"{key}.error"

    def is_wanted(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return time.time() - self.request.stat().st_mtime < STALE_SECONDS
        return False


class Cache:
    def __init__(self, pod_dir: Path) -> None:
        self.requests, self.built, self.ready = (
            pod_dir / "cache" / each for each in ("requests", "built", "ready")
        )

    def obtain(self, name: str, build: Callable[[Path], None]) -> Path:
        """The entry's folder. `build` fills an empty one, if it falls to this process."""
        entry = Entry(self, name)
        with entry.lock.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # against the pod's other processes
            with _asking_for(entry):
                while not entry.ready.exists():
                    if entry.error.exists():
                        raise CacheError(entry.error.read_text(encoding="utf-8"))
                    # The agent takes the turn away before it moves what was built, so look in this order.
                    if not entry.built.exists() and entry.turn.exists():
                        _build(entry, build)
                    time.sleep(POLL_SECONDS)
        return entry.ready


@contextlib.contextmanager
def _asking_for(entry: Entry) -> Iterator[None]:
    over = threading.Event()

    def keep_asking() -> None:
        while not over.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(entry.request)

    write_text(entry.request, entry.name)
    threading.Thread(target=keep_asking, name="keepstep-cache", daemon=True).start()
    try:
        yield
    finally:
        over.set()
        entry.request.unlink(missing_ok=True)


def _build(entry: Entry, build: Callable[[Path], None]) -> None:
    shutil.rmtree(entry.draft, ignore_errors=True)
    entry.draft.mkdir()
    build(entry.draft)
    for path in (entry.draft, *entry.draft.rglob("*")):  # the agent may be another user
        path.chmod(0o777 if path.is_dir() else 0o644)
    entry.draft.rename(entry.built)
