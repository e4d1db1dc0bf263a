"""Lays out the pod's shared volume, which is how launcher and library get into any image."""

import errno
import os
import shutil
from pathlib import Path

import keepstep
from keepstep.protocol import disk
from keepstep.protocol.cache import Cache
from keepstep.protocol.folder import LAUNCHER, LIBRARY, AttemptFolder
from keepstep.protocol.project import ProjectFolder


def install(pod_dir: Path) -> None:
    library = pod_dir / LIBRARY
    if not library.exists():
        draft = pod_dir / f".{LIBRARY}"
        try:
            shutil.copytree(Path(keepstep.__file__).parent, draft / "keepstep", dirs_exist_ok=True)
        except shutil.Error as errors:  # which it keeps only as text
            if os.strerror(errno.ENOSPC) in str(errors) or os.strerror(errno.EDQUOT) in str(errors):
                raise disk.full_error() from None
            raise
        (draft / LAUNCHER).write_text("from keepstep.launcher.main import main\n\nmain()\n")
        shutil.copy(draft / "keepstep/launcher/sampler/sitecustomize.py", draft)
        draft.rename(library)
    cache, project = Cache(pod_dir), ProjectFolder(pod_dir)
    for own in (cache.ready, project.inputs):
        own.mkdir(parents=True, exist_ok=True)
    for shared in (cache.requests, cache.built, project.workspace, project.outputs):
        if not os.path.lexists(shared):
            shared.mkdir()
            shared.chmod(0o777)


def make_folder(folder: AttemptFolder) -> None:
    """It appears whole, since the launcher waits for it."""
    if folder.path.exists():
        return
    draft = folder.path.with_name(f".{folder.path.name}")
    exchanged = (folder.outbox, folder.offer, folder.models, folder.inbox, folder.scores, folder.samples)
    # The trainer may run as any user.
    for shared in (draft, *(draft / each.name for each in exchanged), folder.mirrored):
        shared.mkdir(parents=True, exist_ok=True)
        shared.chmod(0o777)
    for record in (folder.store_state, folder.hang, folder.progress, folder.released, folder.ended):
        disk.reserve(draft / record.name)
    draft.rename(folder.path)
