"""Moves one checkpoint or model between a local folder and the store, streaming and with checksums."""

import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.disk import write_in_parts
from keepstep.protocol.folder import MANIFEST, SCORE, resumable
from keepstep_agent.storage.errors import LockedError, MissingError, StoreError, UnsoundError
from keepstep_agent.storage.files import list_files, open_file
from keepstep_agent.storage.manifest import MIRROR, File, Manifest
from keepstep_agent.storage.scores import read_score
from keepstep_agent.storage.store import CHUNK_BYTES, Store

# Is told of each chunk's bytes.
Progress = Callable[[int], None]


def read_manifest(store: Store, folder: str) -> Manifest | None:
    """None for an upload that was never committed."""
    content = store.read(f"{folder}/{MANIFEST}")
    if content is None:
        return None
    manifest = Manifest.decode(content)
    if not folder.endswith(f"/{manifest.id}"):
        raise UnsoundError(f"its manifest is that of {manifest.id}")
    return manifest


def require_manifest(store: Store, folder: str) -> Manifest:
    if (manifest := read_manifest(store, folder)) is None:
        raise UnsoundError("it is not there")
    return manifest


def fetch(store: Store, checkpoint: CheckpointId, target: Path) -> None:
    """Restore a checkpoint that should be there."""
    restore(store, checkpoint.folder, require_manifest(store, checkpoint.folder), target)


def commit(
    store: Store,
    folder: str,
    name: CheckpointId,
    source: Path,
    confirm: Callable[[], None] = lambda: None,
    progress: Progress = lambda _: None,
    *,
    subfolder: str | None = None,
    best_step: int | None = None,
    share: Callable[[], list[File]] = list,
    send: Callable[[Store, str, Path, str, Progress], File] | None = None,
) -> Manifest:
    """Files first, then the manifest, unless `confirm` raises between the two.

    Calling it again, as after a crash, overwrites nothing committed. `share` stores some files elsewhere,
    and `send` takes the place of `upload` for the others.
    """
    if existing := read_manifest(store, folder):
        return existing
    paths = list_files(source)
    if MANIFEST in paths:
        raise OSError(f"{source / MANIFEST} has the name that the manifest needs")
    into = f"{folder}/{subfolder}" if subfolder else folder
    shared = {each.path: each for each in share()}
    files = [shared.get(path) or (send or upload)(store, into, source, path, progress) for path in paths]
    for each in shared.values():
        store.link(str(each.shared), f"{into}/{each.path}")
    confirm()
    now, score = round(time.time(), 3), read_score(source, SCORE)
    manifest = Manifest(name.writer, name.step, now, resumable(source), files, score, subfolder, best_step)
    if store.create(f"{folder}/{MANIFEST}", manifest.encode()):
        return manifest
    if existing := read_manifest(store, folder):
        return existing
    raise StoreError(f"{store.url}/{folder} has refused a manifest, and has none.")


def upload(store: Store, folder: str, source: Path, path: str, progress: Progress = lambda _: None) -> File:
    return upload_as(store, f"{folder}/{path}", source, path, progress)


def upload_as(store: Store, target: str, source: Path, path: str, progress: Progress) -> File:
    with open_file(source, path) as opened:
        about = os.fstat(opened.fileno())
        reader = HashingReader(opened, progress)
        try:
            store.upload(target, cast(BinaryIO, reader), about.st_size)
        except LockedError:
            # An earlier try has stored it, in a bucket that lets nothing be replaced.
            if _sha256(store.stream(target)) != reader.finish():
                raise
    mtime = about.st_mtime if path.startswith(f"{MIRROR}/") else None
    return File(path, about.st_size, reader.digest.hexdigest(), mtime)


def sha256_of(source: Path, path: str, progress: Progress) -> str:
    with open_file(source, path) as opened:
        return HashingReader(opened, progress).finish()


def restore(
    store: Store, folder: str, manifest: Manifest, target: Path, progress: Progress = lambda _: None
) -> None:
    """`target` appears whole and verified, or not at all."""
    draft = target.with_name(f".{target.name}")
    for leftover in (draft, target):
        shutil.rmtree(leftover, ignore_errors=True)
    draft.mkdir()
    # Stages with one frozen backbone have the same object.
    fetched: dict[File, Path] = {}
    try:
        for file in manifest.files:
            (draft / file.path).parent.mkdir(parents=True, exist_ok=True)
            if file.shared and (twin := fetched.get(replace(file, path=""))):
                shutil.copyfile(twin, draft / file.path)
                progress(file.size)
                continue
            fetched[replace(file, path="")] = draft / file.path
            with (draft / file.path).open("wb") as output:
                write(output, _verified(store, manifest.folder_of_files(folder), file, progress))
            if file.mtime is not None:
                os.utime(draft / file.path, (file.mtime, file.mtime))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def write(output: BinaryIO, chunks: Iterable[bytes]) -> None:
    for chunk in chunks:
        write_in_parts(output, chunk)


def verify(store: Store, folder: str, manifest: Manifest, progress: Progress = lambda _: None) -> None:
    for file in manifest.files:
        for _ in _verified(store, manifest.folder_of_files(folder), file, progress):
            pass


def _verified(store: Store, folder: str, file: File, progress: Progress) -> Iterator[bytes]:
    """The file's content, and then an error if that was not what the manifest says."""
    digest, size = hashlib.sha256(), 0
    name = f"{file.path} (stored as {file.shared})" if file.shared else file.path
    try:
        for chunk in store.stream(file.shared or f"{folder}/{file.path}"):
            digest.update(chunk)
            size += len(chunk)
            progress(len(chunk))
            yield chunk
    except MissingError:
        raise UnsoundError(f"{name} is missing") from None
    if size != file.size:
        raise UnsoundError(f"{name} has {size} bytes instead of {file.size}")
    if digest.hexdigest() != file.sha256:
        raise UnsoundError(f"{name} does not match its checksum")


def _sha256(chunks: Iterator[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class HashingReader:
    def __init__(self, source: BinaryIO, progress: Progress) -> None:
        self._source, self._progress = source, progress
        self.digest = hashlib.sha256()

    def read(self, size: int = -1) -> bytes:
        chunk = self._source.read(size)
        self.digest.update(chunk)
        self._progress(len(chunk))
        return chunk

    def skip(self, size: int) -> str:
        """Reads so much, or what is left, and returns the digest up to there."""
        while size and (chunk := self.read(min(size, CHUNK_BYTES))):
            size -= len(chunk)
        return self.digest.hexdigest()

    def finish(self) -> str:
        return self.skip(sys.maxsize)
