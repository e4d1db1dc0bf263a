"""The one folder that the local cluster writes to, and safe ways to fill it."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path


def root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "keepstep"


def cluster_folder() -> Path:
    """What belongs to the running cluster. Everything else under `root` outlives it."""
    return root() / "cluster"


def key(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def content_key(folder: Path) -> str:
    """Depends on the files' names and bytes, and not on their place, times or modes."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return key(*(f"{f.relative_to(folder)} {hashlib.sha256(f.read_bytes()).hexdigest()}" for f in files))


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Waits for other holders. The kernel releases the lock of one that is killed."""
    path = root() / "locks" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def filled_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Calls `fill` on an empty `folder`, unless an earlier call ran to its end.

    The folder is filled in place, not renamed into it, since conda writes its path into the programs.
    """
    complete = folder / ".complete"
    with locked(folder.name):
        if not complete.exists():
            remove(folder)
            folder.mkdir(parents=True)
            fill(folder)
            complete.touch()
    return folder


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def write(path: Path, text: str, mode: int = 0o600) -> Path:
    """A reader sees the whole text or none of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.draft")
    draft.touch(mode)
    draft.write_text(text)
    return draft.replace(path)
