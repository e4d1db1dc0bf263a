"""Gives each checkpoint one uploader at a time. The survivors of a crash may each have saved the same step.

The others keep their copies until the manifest is there, and take over from an uploader that falls silent.
That one may only be slow, and its bytes may differ, so each later turn has a subfolder of its own.
"""

import io
import time
from collections.abc import Callable
from contextlib import suppress

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.errors import StoreError
from keepstep_agent.storage.store import Store

MARK = ".uploader"
HEARTBEAT = ".heartbeat"
HEARTBEAT_SECONDS = 3
# Before the second turn, and twice as long before each further one, since each slows the others down.
SILENCE_SECONDS = 10


class Turn:
    """One pod's place among those that hold a checkpoint. It lasts through all tries to commit that."""

    def __init__(
        self, store: Store, checkpoint: CheckpointId, who: str, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.checkpoint = checkpoint
        self._store, self._who, self._clock = store, who.encode(), clock
        self._number = 0
        self._is_anothers = self._has_beaten = False
        self._heard: bytes | None = None
        self._since = clock()

    @property
    def subfolder(self) -> str | None:
        return f"upload-{self._number + 1}" if self._number else None

    def give_way(self) -> None:
        """To a pod that is known to hold the checkpoint too, though it may not have begun to upload."""
        self._is_anothers = True

    def has_come(self) -> bool:
        """Marks go only after the manifest has come, so whoever sets one next finds the manifest."""
        if self._is_anothers:
            if (heard := self._store.read(self._path(HEARTBEAT))) != self._heard:
                self._heard, self._since = heard, self._clock()
            if self._clock() - self._since < SILENCE_SECONDS << self._number:
                return False
            self._number, self._is_anothers = self._number + 1, False
        mark = self._mark(self._number)
        self._is_anothers = not (self._store.create(mark, self._who) or self._store.read(mark) == self._who)
        self._since = self._clock()
        return not self._is_anothers

    def beat(self) -> None:
        """Call it whenever the upload gets further."""
        if (now := self._clock()) - self._since >= HEARTBEAT_SECONDS:
            self._since, self._has_beaten = now, True
            content = b"%s %f" % (self._who, now)
            with suppress(StoreError):  # a bucket that replaces nothing, and then another uploads too
                self._store.upload(self._path(HEARTBEAT), io.BytesIO(content), len(content))

    def end(self) -> None:
        """Once the manifest is there."""
        with suppress(StoreError):  # a key that may not delete
            for number in range(self._number + 1):
                self._store.remove(self._mark(number))
            if self._has_beaten or self._heard:
                self._store.remove(self._path(HEARTBEAT))

    def _mark(self, number: int) -> str:
        return self._path(f"{MARK}-{number + 1}" if number else MARK)

    def _path(self, name: str) -> str:
        return f"{self.checkpoint.folder}/{name}"


def is_anothers(store: Store, checkpoint: CheckpointId, who: str) -> bool:
    return store.read(f"{checkpoint.folder}/{MARK}") not in (None, who.encode())
