"""One run's folder on a mounted volume, laid out as in a bucket."""

import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from keepstep_agent.storage.errors import MissingError, StoreError
from keepstep_agent.storage.files import list_files
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import CHUNK_BYTES, Store, StoredObject

_DRAFT = re.compile(r"(^|/)\.[0-9a-f]{32}$")


class VolumeStore(Store):
    def __init__(self, location: Location) -> None:
        self.url = location.url
        self._mount = Path(location.mount or location.url)
        self._run = self._mount / urlsplit(location.url).path.lstrip("/") if location.mount else self._mount

    def children(self, folder: str) -> list[str]:
        with self._asking("list", folder) as target:
            try:
                return sorted(name for name in os.listdir(target) if not name.startswith("."))
            except FileNotFoundError:
                return []

    def objects(self, folder: str) -> Iterator[StoredObject]:
        with self._asking("list", folder) as target, suppress(FileNotFoundError):
            for path, about in list_files(target, changing=True).items():
                if not _DRAFT.search(path):
                    yield StoredObject(f"{folder}/{path}".lstrip("/"), about.st_size, str(about.st_mtime_ns))

    def stream(self, path: str) -> Iterator[bytes]:
        with self._asking("read", path) as target:
            try:
                source = target.open("rb")
            except FileNotFoundError:
                raise MissingError(path) from None
            with source:
                yield from iter(lambda: source.read(CHUNK_BYTES), b"")

    def upload(self, path: str, source: BinaryIO, size: int) -> None:
        with self._asking("write", path) as target, self._publishing(target, os.replace) as output:
            while output.tell() < size:
                if not output.write(source.read(min(CHUNK_BYTES, size - output.tell()))):
                    raise OSError("its source has become shorter")

    def create(self, path: str, content: bytes) -> bool:
        with self._asking("write", path) as target:
            try:
                # Unlike a rename, a link never replaces, also over NFS.
                with self._publishing(target, os.link) as output:
                    output.write(content)
                    written = os.fstat(output.fileno())
            except FileExistsError:  # which NFS may also say of this very link
                return os.path.samestat(written, target.stat())
            return True

    def link(self, source: str, path: str) -> None:
        with suppress(OSError):  # an earlier try has made it, or the file is another user's
            os.link(self._run / source, self._run / path)

    def remove(self, path: str) -> None:
        with self._asking("delete", path) as target:
            target.unlink(missing_ok=True)

    def remove_folder(self, folder: str) -> None:
        with self._asking("delete", folder) as target, suppress(FileNotFoundError):
            shutil.rmtree(target)

    @contextmanager
    def _publishing(self, target: Path, publish: Callable[[Path, Path], None]) -> Iterator[BinaryIO]:
        """The content is on the disk before it has its name, and the name before this returns."""
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{uuid.uuid4().hex}")
        try:
            with draft.open("wb") as output:
                yield output
                output.flush()
                os.fsync(output.fileno())
            publish(draft, target)
        finally:
            draft.unlink(missing_ok=True)
        for folder in target.relative_to(self._mount).parents:
            with suppress(FileNotFoundError):  # another pod has read it, and removed its folder
                _sync(self._mount / folder)

    @contextmanager
    def _asking(self, verb: str, path: str) -> Iterator[Path]:
        try:
            self._mount.stat()  # a volume that is not there is no empty one
            yield self._run / path
        except OSError as error:
            hint = ". Set the pod's fsGroup or runAsUser." if isinstance(error, PermissionError) else ""
            raise StoreError(f"Cannot {verb} {self.url}/{path}: {error.strerror or error}{hint}") from None


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
