"""One run at a time in a folder.

Each process locks a file that is named for its place in the run, and that says which run that is. The kernel
unlocks it however the process ends, so there is never a stale lock to remove.
"""

import errno
import fcntl
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from keepstep._core.cluster.membership import Membership
from keepstep._core.errors import RefusedError
from keepstep.protocol import names

_UNSUPPORTED = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)

# A process belongs to one run.
_held: list[IO[bytes]] = []


def release() -> None:
    while _held:
        _held.pop().close()


# A data loader's process may outlive the one that forked it.
os.register_at_fork(after_in_child=release)


class Lock:
    def __init__(self, folder: Path, locks: Path, membership: Membership) -> None:
        """Raises if another run uses `folder`. The files go into `locks`."""
        self._folder, self._locks = folder, locks
        self._file = locks / f"{membership.name}.lock"
        release()
        locks.mkdir(parents=True, exist_ok=True)
        with self.exclusively():
            for file in locks.glob("*.lock"):
                if (holder := _holder(file)) and (file == self._file or _is_rival(holder, membership)):
                    raise RefusedError(
                        f"{folder} is in use by another run, whose {file.stem} is process {holder['pid']} on "
                        f"{holder['host']}. Stop that run, or set {names.CHECKPOINT_DIR} to another folder."
                    )
            own = self._file.open("wb", buffering=0)
            _held.append(own)
            # False on a file system without locks.
            self.protects = _lock(own, fcntl.LOCK_EX)
            about = {"pid": os.getpid(), "host": socket.gethostname(), "trainers": membership.trainers}
            own.write(json.dumps({**about, "role": membership.role}).encode())
            os.fsync(own.fileno())  # for a reader on another machine
            self._identity = os.fstat(own.fileno())

    @contextmanager
    def exclusively(self) -> Iterator[None]:
        """Around a short change to the folder, which the run's other processes and threads wait for."""
        with (self._locks / "mutex").open("ab") as mutex:
            locked = _lock(mutex, fcntl.LOCK_EX)
            try:
                yield
            finally:
                if locked:
                    fcntl.flock(mutex, fcntl.LOCK_UN)  # closing is not enough if a thread has forked since

    def require_held(self) -> None:
        """A lock goes with its folder, and another run may since have made one of the same name."""
        if not (self._file.exists() and os.path.samestat(self._file.stat(), self._identity)):
            raise FileNotFoundError(f"{self._folder} was deleted or moved while this run was using it.")


def _lock(file: IO[bytes], how: int) -> bool:
    try:
        fcntl.flock(file, how)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def _holder(file: Path) -> Any:
    with file.open("rb") as opened:
        try:
            _lock(opened, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return json.load(opened)
    return None


def _is_rival(holder: Any, membership: Membership) -> bool:
    """A run is known by its trainers' addresses. An evaluator need not list them, and may outlast them."""
    if holder["role"] == names.EVALUATOR or (membership.is_evaluator and not membership.trainers):
        return False
    return bool(holder["trainers"] != membership.trainers)
