"""What Keepstep needs of a store. Paths are within one run, and any failure is a `StoreError`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import BinaryIO, NamedTuple

from keepstep_agent.storage.errors import MissingError

CHUNK_BYTES = 1 << 20


class StoredObject(NamedTuple):
    path: str
    size: int
    # It changes with the content: an ETag, or Google's generation.
    version: str


class Store(ABC):
    url: str

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """The names of a folder's objects and subfolders."""

    @abstractmethod
    def stream(self, path: str) -> Iterator[bytes]:
        """Raises `MissingError` if the store says that there is no such object."""

    @abstractmethod
    def objects(self, folder: str) -> Iterator[StoredObject]:
        """All that a folder holds, at any depth."""

    @abstractmethod
    def upload(self, path: str, source: BinaryIO, size: int) -> None:
        """The object appears whole, or not at all. When this returns, the store has confirmed it."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Write the object unless it exists. Returns whether this call wrote it.

        After a lost answer, an object with the same content counts as this call's.
        """

    @abstractmethod
    def remove(self, path: str) -> None:
        """The object need not exist."""

    @abstractmethod
    def remove_folder(self, folder: str) -> None:
        """With all that is in it, in any order."""

    def link(self, source: str, path: str) -> None:  # noqa: B027
        """Show an object under a second path too, if that takes no room. Keepstep never reads it there."""

    def abort_uploads(self, abandoned: Callable[[str], bool]) -> None:  # noqa: B027
        """Free what unfinished uploads to such paths hold, if no listing of their folder would show it.

        Only S3 needs it. Google and Azure drop them after a week, and on a volume they go with their folder.
        """

    def retains(self, path: str) -> str | None:
        """If the store still holds a copy of this deleted object: why, and the cure."""
        return None

    def read(self, path: str) -> bytes | None:
        try:
            return b"".join(self.stream(path))
        except MissingError:
            return None
