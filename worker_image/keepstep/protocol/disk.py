"""Writing to a pod's volume. When that is full, its records go into blocks that were set aside for them."""

from __future__ import annotations

import contextlib
import errno
import os
from pathlib import Path
from typing import BinaryIO

from keepstep.protocol.names import POD_VOLUME

FULL = (
    f"The pod's volume for checkpoints is full. Give the template a larger volume named {POD_VOLUME}, "
    "or free the node's disk."
)
# A file system refuses writes a little before its last block.
SCANT_BYTES = 64 * 1024
RESERVE_BYTES = 16 * 1024
# Larger writes take large blocks of free memory, which a virtual machine may first have to get from its host.
WRITE_BYTES = 32 * 1024


def write_in_parts(output: BinaryIO, content: bytes | memoryview) -> None:
    output.writelines(content[at : at + WRITE_BYTES] for at in range(0, len(content), WRITE_BYTES))


def is_full(folder: Path, needed: int = 0) -> bool:
    try:
        about = os.statvfs(folder)
    except OSError:
        return False
    # Some file systems count no blocks, or no inodes.
    lacks_blocks = about.f_blocks > 0 and about.f_bavail * about.f_frsize < needed + SCANT_BYTES
    return lacks_blocks or (about.f_files > 0 and about.f_favail == 0)


def means_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_error() -> OSError:
    return OSError(errno.ENOSPC, FULL)


def reserve(record: Path) -> None:
    """For a writer that may be another user."""
    _reserve_of(record).write_bytes(b" " * RESERVE_BYTES)
    _reserve_of(record).chmod(0o666)


def release_reserves(pod_dir: Path) -> None:
    for each in pod_dir.glob("attempts/*/.*.reserve"):
        with contextlib.suppress(OSError):
            each.unlink()


def overwrite(record: Path, content: bytes) -> None:
    """Writes JSON into the record's reserve, or once that is used, over the record itself."""
    target = _reserve_of(record) if _reserve_of(record).exists() else record
    try:
        descriptor = os.open(target, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        raise full_error() from None
    try:
        # It grows by blanks first, so that running out of room leaves the old content valid.
        size = os.fstat(descriptor).st_size
        for piece, at in ((b" " * (len(content) - size), size), (content.ljust(size), 0)):
            if os.pwrite(descriptor, piece, at) < len(piece):
                raise full_error()
    finally:
        os.close(descriptor)
    target.replace(record)


def _reserve_of(record: Path) -> Path:
    return record.with_name(f".{record.name}.reserve")
