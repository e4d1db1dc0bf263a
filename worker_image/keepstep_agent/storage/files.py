"""Reads folders that the trainer owns. It must not get at our credentials, so no link is followed."""

import os
import stat
from pathlib import Path
from typing import BinaryIO

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def stays_inside(path: str) -> bool:
    """Whether a path from a store names a file within the folder that it is joined to."""
    return not ("\0" in path or {"", ".", ".."} & set(path.split("/")))


def list_files(folder: Path, *, changing: bool = False) -> dict[str, os.stat_result]:
    """All but the folders, at any depth, by relative path. If it is `changing`, files may go meanwhile."""
    return dict(sorted(_list(os.open(folder, _FOLDER), "", changing).items()))


def open_file(folder: Path, path: str) -> BinaryIO:
    *parents, name = path.split("/")
    descriptor = os.open(folder, _FOLDER)
    try:
        for parent in parents:
            outer, descriptor = descriptor, os.open(parent, _FOLDER, dir_fd=descriptor)
            os.close(outer)
        opened = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder / path)) from None
    finally:
        os.close(descriptor)
    if not stat.S_ISREG(os.fstat(opened).st_mode):
        os.close(opened)
        raise OSError(f"{folder / path} is not a regular file")
    return open(opened, "rb")


def _list(descriptor: int, prefix: str, changing: bool) -> dict[str, os.stat_result]:
    found: dict[str, os.stat_result] = {}
    try:
        for name in os.listdir(descriptor):
            try:
                about = os.stat(name, dir_fd=descriptor, follow_symlinks=False)
                if stat.S_ISDIR(about.st_mode):
                    found |= _list(os.open(name, _FOLDER, dir_fd=descriptor), f"{prefix}{name}/", changing)
                else:
                    found[prefix + name] = about
            except FileNotFoundError:
                if not changing:
                    raise
    finally:
        os.close(descriptor)
    return found
