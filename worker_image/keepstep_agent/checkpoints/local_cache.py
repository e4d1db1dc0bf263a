"""An attempt's last checkpoint stays in the pod that stored it, so that the next need not download it."""

import shutil
from contextlib import suppress
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import AttemptFolder
from keepstep_agent.storage.manifest import Manifest

FOLDER = "spare"


def keep(folder: AttemptFolder, checkpoint: Path, manifest: Manifest) -> None:
    """Only of files whose very bytes have just been committed under that manifest."""
    cache = folder.path / FOLDER
    shutil.rmtree(cache, ignore_errors=True)
    with suppress(OSError):  # a full disk
        cache.mkdir()
        checkpoint.rename(cache / str(manifest.id))


def take(folder: AttemptFolder, manifest: Manifest) -> bool:
    """Returns whether the checkpoint was there, and is now the attempt's resume point."""
    for cached in (each.path / FOLDER / str(manifest.id) for each in folder.earlier()):
        with suppress(OSError):
            if manifest.has_sizes_of(cached):
                shutil.rmtree(folder.restored, ignore_errors=True)
                cached.rename(folder.restored)
                return True
    return False


def take_offer(folder: AttemptFolder, checkpoint: CheckpointId) -> bool:
    """The same for one that is still being uploaded. An earlier call may have moved it already."""
    for each in reversed(folder.earlier()):
        if not folder.restored.exists() and (offered := each.offer / str(checkpoint.step)).exists():
            offered.rename(folder.restored)
    return folder.restored.exists()


def make_room(folder: AttemptFolder) -> None:
    """Removes the earlier attempts' copies of what the store has."""
    for each in folder.earlier():
        for copy in (each.path / FOLDER, each.offer, each.restored, each.warm_start):
            shutil.rmtree(copy, ignore_errors=True)
