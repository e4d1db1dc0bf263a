"""Puts a checkpoint's files into a script's folder, and later tells them from what the script wrote."""

import json
import os
from pathlib import Path

from keepstep.protocol.folder import AttemptFolder, write_text
from keepstep_agent.plain_scripts import formats
from keepstep_agent.plain_scripts.formats import Files
from keepstep_agent.storage.files import list_files
from keepstep_agent.storage.manifest import MIRROR

# Has a folder for each rank, with the files that its pod wrote under the same names as another pod.
RANKS = ".keepstep-ranks"
_RECORD = ".restored.json"


def place(checkpoint: Path, target: Path, rank: int = 0) -> list[Path]:
    """Link a restored checkpoint's files into a script's folder, for any user to change. Returns them."""
    sources = _sources(checkpoint, rank)
    # What names the tensors comes last, for an evaluator that is watching.
    paths = sorted(sources, key=lambda path: os.path.basename(path) in formats.LAST_FILES)
    for path in paths:
        for parent in reversed(Path(path).parents):
            (target / parent).mkdir(exist_ok=True)
            if (target / parent).stat().st_uid == os.getuid():
                (target / parent).chmod(0o777)
        source = checkpoint / MIRROR / sources[path]
        source.chmod(0o666)
        draft = checkpoint / ".placing"
        draft.unlink(missing_ok=True)
        draft.hardlink_to(source)
        draft.replace(target / path)
    return [target / path for path in paths]


def record(folder: AttemptFolder, checkpoint: Path, files: Files, rank: int) -> None:
    """A pod's own version of a file counts as written, since no other pod can stand in for it."""
    common = (path for path, source in _sources(checkpoint, rank).items() if path == source)
    write_text(folder.path / _RECORD, json.dumps({path: files[path].st_mtime_ns for path in common}))


def untouched(folder: AttemptFolder, files: Files) -> set[str]:
    """Those of the files that are as they were restored."""
    times = recorded(folder)
    return {path for path, about in files.items() if times.get(path) == about.st_mtime_ns}


def recorded(folder: AttemptFolder) -> dict[str, int]:
    """The files that were restored, with their times."""
    try:
        return dict(json.loads((folder.path / _RECORD).read_bytes()))
    except FileNotFoundError:
        return {}


def _sources(checkpoint: Path, rank: int) -> dict[str, str]:
    """By the path that the script sees."""
    paths, own = list_files(checkpoint / MIRROR), f"{RANKS}/{rank}/"
    common = {path: path for path in paths if not path.startswith(f"{RANKS}/")}
    return common | {path.removeprefix(own): path for path in paths if path.startswith(own)}
