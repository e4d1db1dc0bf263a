"""Unpacks the job's own tar files. They hold code that the pod is about to run, so they are trusted."""

from __future__ import annotations

import contextlib
import tarfile
from pathlib import Path


def unpack(file: Path, target: Path) -> None:
    """Leaves alone the files that are already as the archive has them."""
    with tarfile.open(file) as archive:
        archive.extraction_filter = lambda member, _: member  # newer Pythons refuse a link to an interpreter
        for member in archive:
            path = target / member.name
            with contextlib.suppress(FileNotFoundError):
                about = path.lstat()
                if member.isdir() or (about.st_size, about.st_mtime) == (member.size, member.mtime):
                    continue
                path.unlink()
            archive.extract(member, target)
