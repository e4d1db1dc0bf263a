"""Stores a file that many checkpoints have, such as a frozen backbone, apart from them and not each time.

An object is named by the checkpoint that brought it and by its content, so no name ever gets other bytes. It
stays for as long as a manifest names it: see `pruning.sweep`.
"""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import is_lasting
from keepstep_agent.storage import transfer
from keepstep_agent.storage.catalog import list_checkpoints
from keepstep_agent.storage.claims import was_passed_over
from keepstep_agent.storage.errors import NewerFormatError, UnsoundError
from keepstep_agent.storage.files import list_files
from keepstep_agent.storage.layout import FILES, shared_file_path
from keepstep_agent.storage.manifest import MIRROR, File, Manifest
from keepstep_agent.storage.store import Store

# A checkpoint that would save less has all its files in its own folder, where any tool finds them.
LEAST_BYTES = 4 << 20
# The requests for a file take about as long as so many bytes.
BYTES_PER_FILE = 256 << 10
# No file system's clock is coarser.
TICK_SECONDS = 2


class Sharing:
    def __init__(self, store: Store, *, keeps_several: bool) -> None:
        """If the run keeps several checkpoints, none shares an object with the one before it.

        That one has to stand in if an object is damaged. So a file has two copies, which take turns.
        """
        self._store, self._keeps_several = store, keeps_several
        self._digests: dict[tuple[int, ...], str] = {}

    def store(self, checkpoint: CheckpointId, source: Path, progress: transfer.Progress) -> list[File]:
        """The lasting files of `source`, each confirmed by the store.

        The checkpoint's folder must show in the store by now, or the objects may be swept meanwhile.
        """
        lasting = {path: about for path, about in list_files(source).items() if is_lasting(about)}
        worth = sum(about.st_size + BYTES_PER_FILE for about in lasting.values())
        if worth < LEAST_BYTES or (source / MIRROR).exists():
            return []
        stored, files = self._on_offer(checkpoint), []
        for path, sha256 in self._sha256_of(source, lasting, progress).items():
            if sha256 not in stored:
                shared = shared_file_path(checkpoint, sha256)
                sent = transfer.upload_as(self._store, shared, source, path, progress)
                if sent.sha256 != sha256:
                    self._digests.clear()
                    raise OSError(f"{source / path} has changed during its upload")
                stored[sha256] = replace(sent, shared=shared)
            files.append(replace(stored[sha256], path=path))
        return files

    def _on_offer(self, checkpoint: CheckpointId) -> dict[str, File]:
        """By SHA-256, the shared files of a recent checkpoint that the store still has."""
        earlier = self._resumable_before(checkpoint)
        stand_in = next(earlier, None) if self._keeps_several else None
        # A later attempt that did not resume from it may have found it damaged.
        if (donor := next(earlier, None)) is None or was_passed_over(self._store, donor.id):
            return {}
        avoided = stand_in.shared if stand_in else set()
        sizes = {each.path: each.size for each in self._store.objects(FILES) if each.path not in avoided}
        return {x.sha256: x for x in donor.files if x.shared and sizes.get(x.shared) == x.size}

    def _resumable_before(self, checkpoint: CheckpointId) -> Iterator[Manifest]:
        """Newest first."""
        for each in reversed(list_checkpoints(self._store)):
            try:
                manifest = transfer.read_manifest(self._store, each.folder) if each < checkpoint else None
            except (UnsoundError, NewerFormatError):
                continue
            if manifest and manifest.resumable:
                yield manifest

    def _sha256_of(
        self, source: Path, files: Mapping[str, os.stat_result], progress: transfer.Progress
    ) -> dict[str, str]:
        """The library links a lasting file into each checkpoint, so it need not be read again."""
        known, self._digests, digests = self._digests, {}, {}
        for path, about in files.items():
            identity = about.st_dev, about.st_ino, about.st_size, about.st_mtime_ns
            # Or another file could get this one's inode and its time.
            is_settled = time.time() - about.st_mtime > TICK_SECONDS
            digests[path] = known.get(identity) or transfer.sha256_of(source, path, progress)
            if is_settled:
                known[identity] = self._digests[identity] = digests[path]
        return digests
