"""How the agent sees at once that the launcher was killed. The kubelet takes up to a second to say so."""

from __future__ import annotations

import contextlib
import fcntl
import os
from pathlib import Path

LOCK = "launcher.lock"


def show_presence(pod_dir: Path) -> None:
    """Until this process ends, when the kernel frees the lock."""
    with contextlib.suppress(OSError):  # a full disk, or a volume without locks
        descriptor = os.open(pod_dir / LOCK, os.O_WRONLY | os.O_CREAT)
        os.fchmod(descriptor, 0o644)
        fcntl.flock(descriptor, fcntl.LOCK_EX)


class Presence:
    def __init__(self, pod_dir: Path) -> None:
        self._lock, self._was_held = pod_dir / LOCK, False

    def has_ended(self) -> bool:
        """Only once the lock was seen held, since not every runtime shows one container's to another."""
        try:
            with self._lock.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            self._was_held = True
        except OSError:
            pass
        else:
            return self._was_held
        return False
