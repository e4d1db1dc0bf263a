"""Moves one checkpoint between a local folder and the store, streaming and with checksums."""

import hashlib
import os
import shutil
import stat
import time
from pathlib import Path
from typing import BinaryIO, cast

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import resumable
from keepstep_agent import manifest as manifests
from keepstep_agent.errors import UnsoundError
from keepstep_agent.manifest import File, Manifest
from keepstep_agent.store import MissingError, Store


def read_manifest(store: Store, checkpoint: CheckpointId) -> Manifest | None:
    """None for an upload that was never committed."""
    content = store.read(f"{checkpoint.folder}/{manifests.NAME}")
    return None if content is None else Manifest.decode(content)


def commit(store: Store, checkpoint: CheckpointId, source: Path) -> Manifest:
    """Files first, then the manifest. Calling it again, as after a crash, overwrites nothing committed."""
    if existing := read_manifest(store, checkpoint):
        return existing
    # The trainer owns this folder and must not read our credentials, so no link in it is followed.
    folder = os.open(source, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        files = [_upload(store, checkpoint, folder, name) for name in sorted(os.listdir(folder))]
    finally:
        os.close(folder)
    manifest = Manifest(checkpoint.writer, checkpoint.step, round(time.time(), 3), resumable(source), files)
    store.create(f"{checkpoint.folder}/{manifests.NAME}", manifest.encode())
    return manifest


def restore(store: Store, checkpoint: CheckpointId, manifest: Manifest, target: Path) -> None:
    """`target` appears whole and verified, or not at all."""
    draft = target.with_name(f".{target.name}")
    for leftover in (draft, target):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir()
    for file in manifest.files:
        _download(store, checkpoint, file, draft / file.path)
    draft.rename(target)


def _upload(store: Store, checkpoint: CheckpointId, folder: int, name: str) -> File:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as source:
        about = os.fstat(source.fileno())
        if not stat.S_ISREG(about.st_mode):
            raise OSError(f"{name} is not a regular file")
        reader = _HashingReader(source)
        store.upload(f"{checkpoint.folder}/{name}", cast(BinaryIO, reader), about.st_size)
    return File(name, about.st_size, reader.digest.hexdigest())


def _download(store: Store, checkpoint: CheckpointId, file: File, target: Path) -> None:
    digest = hashlib.sha256()
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("wb") as output:
        try:
            for chunk in store.stream(f"{checkpoint.folder}/{file.path}"):
                digest.update(chunk)
                output.write(chunk)
        except MissingError:
            raise UnsoundError(f"{file.path} is missing") from None
        if output.tell() != file.size:
            raise UnsoundError(f"{file.path} has {output.tell()} bytes instead of {file.size}")
    if digest.hexdigest() != file.sha256:
        raise UnsoundError(f"{file.path} does not match its checksum")


class _HashingReader:
    def __init__(self, source: BinaryIO) -> None:
        self._source = source
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        chunk = self._source.read(size)
        self.digest.update(chunk)
        return chunk
