"""The agent may be another user than the script, and only a file's owner can let it in."""

from __future__ import annotations

import contextlib
import os
import stat
import threading
from pathlib import Path

from keepstep.protocol.folder import AttemptFolder
from keepstep.protocol.polling import PollBudget
from keepstep.protocol.project import ProjectFolder

SHARE_SECONDS = 0.5


def share(folder: AttemptFolder) -> None:
    """Let the agent read, and remove, all that the script has left for it."""
    _share(*_of_the_script(folder), *_of_the_library(folder))


def keep_sharing(folder: AttemptFolder, over: threading.Event) -> None:
    budget = PollBudget()
    while not over.wait(SHARE_SECONDS):
        _share(*_of_the_library(folder))
        if budget.begin():
            _share(*_of_the_script(folder))
            budget.end()


def _of_the_script(folder: AttemptFolder) -> tuple[Path, ...]:
    return folder.mirrored, ProjectFolder(folder.pod_dir).outputs


def _of_the_library(folder: AttemptFolder) -> tuple[Path, ...]:
    return folder.outbox, folder.models, folder.scores, folder.tensorboard


def _share(*tops: Path) -> None:
    for top in tops:
        _open_up(str(top))
        for parent, folders, files in os.walk(top):
            for name in (*folders, *files):
                _open_up(os.path.join(parent, name))


def _open_up(path: str) -> None:
    with contextlib.suppress(OSError):  # gone already, or the agent's own
        mode = os.lstat(path).st_mode
        wanted = mode | (0o777 if stat.S_ISDIR(mode) else 0o444)
        if wanted != mode and not stat.S_ISLNK(mode):
            os.chmod(path, stat.S_IMODE(wanted))
