"""Copies files out of a script's folder, in which the script goes on writing."""

import os
import shutil
import stat
from collections.abc import Collection
from pathlib import Path

from keepstep.protocol import disk
from keepstep_agent.plain_scripts.formats import Files
from keepstep_agent.storage.files import list_files, open_file
from keepstep_agent.storage.manifest import MIRROR
from keepstep_agent.storage.store import CHUNK_BYTES
from keepstep_agent.storage.transfer import Progress


def regular(files: Files) -> Files:
    return {path: about for path, about in files.items() if stat.S_ISREG(about.st_mode)}


def list_regular(folder: Path) -> Files:
    return regular(list_files(folder, changing=True))


def copy(source: Path, files: Files, paths: Collection[str], draft: Path, progress: Progress) -> None:
    """With their times. Whether they have changed meanwhile is for the caller to see."""
    shutil.rmtree(draft, ignore_errors=True)
    # Filling the disk would make the script's own next save fail.
    if disk.is_full(draft.parent, sum(files[path].st_size for path in paths)):
        raise disk.full_error()
    try:
        for path in paths:
            target = draft / MIRROR / path
            target.parent.mkdir(parents=True, exist_ok=True)
            with open_file(source, path) as opened, target.open("wb") as output:
                while chunk := opened.read(CHUNK_BYTES):
                    progress(output.write(chunk))
            os.utime(target, ns=(files[path].st_mtime_ns,) * 2)
    except OSError:
        shutil.rmtree(draft, ignore_errors=True)
        raise
