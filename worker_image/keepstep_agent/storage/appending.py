"""Gives each checkpoint in a bucket the whole history, though the pod sends only the newest entries.

The bucket copies the rest from an earlier checkpoint. Whatever speaks against that, the file is sent whole.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from keepstep.protocol.folder import HISTORY
from keepstep_agent.storage import transfer
from keepstep_agent.storage.buckets.bucket import PART_BYTES, BucketStore
from keepstep_agent.storage.errors import MissingError, ReplacedError, StoreError
from keepstep_agent.storage.files import open_file
from keepstep_agent.storage.manifest import File
from keepstep_agent.storage.store import Store, StoredObject

logger = logging.getLogger(__name__)


class Appending:
    def __init__(self, *, keeps_several: bool) -> None:
        """If the run keeps several checkpoints, none copies from the one before, which has to stand in."""
        self._back = 1 + keeps_several
        # The last histories that were stored, oldest first, each with its SHA-256.
        self._stored: list[tuple[StoredObject, str]] = []
        self._store_can_copy = True

    def upload(self, store: Store, folder: str, source: Path, path: str, progress: transfer.Progress) -> File:
        """In place of `transfer.upload`."""
        if not (path == HISTORY and isinstance(store, BucketStore) and self._store_can_copy):
            return transfer.upload(store, folder, source, path, progress)
        target = f"{folder}/{path}"
        self._stored = [each for each in self._stored if each[0].path != target][-self._back :]
        try:
            file = self._appended(store, target, source, progress)
        except StoreError as error:
            file = transfer.upload(store, folder, source, path, progress)
            # It takes uploads, so this was no outage. Each further try could hold a commit up as long.
            self._store_can_copy = False
            logger.info("This attempt sends the history whole. %s", error)
        file = file or transfer.upload(store, folder, source, path, progress)
        if file.size > PART_BYTES and (stored := store.find(target)):
            self._stored.append((stored, file.sha256))
        return file

    def _appended(
        self, store: BucketStore, target: str, source: Path, progress: transfer.Progress
    ) -> File | None:
        """None if the store has nothing that this history begins with."""
        if len(self._stored) < self._back:
            return None
        start, sha256 = self._stored[0]
        with open_file(source, HISTORY) as opened, suppress(MissingError, ReplacedError):
            size, reader = os.fstat(opened.fileno()).st_size, transfer.HashingReader(opened, progress)
            if reader.skip(start.size) == sha256 and store.find(start.path) == start:
                store.append(target, start, cast(BinaryIO, reader), size - start.size)
                return File(HISTORY, size, reader.digest.hexdigest())
        return None
