"""What git knows of a project's folder. That is nothing outside a repository, or without git."""

import os
import subprocess
from collections.abc import Collection
from pathlib import Path

from keepstep_client.kubectl import Json


def tracked_in(root: Path) -> list[str]:
    return _git(root, "ls-files", "-z", "--recurse-submodules")


def origin_of(root: Path, shipped: Collection[str]) -> Json:
    """The fields of `spec.code` that say which commit those files are from."""
    if not (commits := _git(root, "rev-parse", "--verify", "HEAD")):
        return {}
    changed = _git(root, "diff", "-z", "--name-only", "--no-renames", "--relative", "HEAD", "--")
    # A file that was deleted, or a submodule, is among the changed and no file here.
    differs = any(each in shipped or not (root / each).is_file() for each in changed)
    is_modified = differs or not set(tracked_in(root)).issuperset(shipped)
    return {"commit": commits[0], **({"modified": True} if is_modified else {})}


def _git(root: Path, *arguments: str) -> list[str]:
    command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
    try:
        said = subprocess.run(command, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return []
    return list(filter(None, os.fsdecode(said).removesuffix("\n").split("\0")))
