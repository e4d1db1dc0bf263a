"""What all object stores share: each request is retried by itself, and each write is confirmed by a read."""

import math
import secrets
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import BinaryIO, TypeVar

from keepstep_agent.storage.buckets.retries import Backoff, retried
from keepstep_agent.storage.errors import LockedError, MissingError, ReplacedError, StoreError, TransientError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import Store, StoredObject

T = TypeVar("T")

PART_BYTES = 8 << 20
MAX_PARTS = 10_000
# Of a part that the store copies from another object. It must be done before the request times out.
COPIED_BYTES = 64 << 20
PARTS_AT_ONCE = 3
# The entry of an object's metadata that tells its upload from any other. Azure allows no hyphen in the name,
# and nginx drops a header with an underscore.
STAMP = "keepstepupload"


class BucketStore(Store):
    """A subclass speaks one cloud's protocol, by keys, and tries each request once."""

    def __init__(self, location: Location, endpoint: str, prefix: str) -> None:
        self.url, self._location, self._endpoint, self._prefix = location.url, location, endpoint, prefix

    @abstractmethod
    def _translating(self) -> AbstractContextManager[None]:
        """Turns the library's errors into ours."""

    @abstractmethod
    def _list(self, prefix: str) -> list[str]:
        """The keys up to the next slash. A folder's ends in that."""

    @abstractmethod
    def _walk(self, prefix: str) -> Iterator[StoredObject]:
        """The objects whose keys begin so, with those keys as their paths."""

    @abstractmethod
    def _get(self, key: str, offset: int, earlier: str | None = None) -> Iterator[tuple[str, bytes]]:
        """The object's chunks from there on, each with the object's version."""

    @abstractmethod
    def _earlier(self, key: str, version: str) -> str | None:
        """What `_get` takes for a version that has been replaced, if the bucket still has that."""

    @abstractmethod
    def _stat(self, key: str) -> tuple[int, str | None]:
        """The object's size and stamp."""

    @abstractmethod
    def _put(self, key: str, content: bytes, stamp: str) -> None: ...

    @abstractmethod
    def _put_new(self, key: str, content: bytes) -> bool:
        """False if the store says that the object exists."""

    def _put_large(self, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        """In parts, with each request passed through `_request`."""
        self._put_after(StoredObject("", 0, ""), key, source, size, stamp)

    @abstractmethod
    def _put_after(self, start: StoredObject, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        """Likewise, with a copy of that object in front. Its path is a key."""

    @abstractmethod
    def _delete(self, key: str) -> None: ...

    @abstractmethod
    def _retains(self, key: str) -> str | None: ...

    def children(self, folder: str) -> list[str]:
        prefix = self._key(folder and f"{folder}/")
        with self._asking("list", folder):
            keys = self._request(partial(self._list, prefix))
        return sorted({key.removeprefix(prefix).rstrip("/") for key in keys} - {""})

    def objects(self, folder: str, most: int | None = None) -> Iterator[StoredObject]:
        return self._beginning_with(folder and f"{folder}/", most)

    def find(self, path: str) -> StoredObject | None:
        """Of the keys that begin with a path, that path is the first."""
        return next((each for each in self._beginning_with(path, 1) if each.path == path), None)

    def _beginning_with(self, prefix: str, most: int | None) -> Iterator[StoredObject]:
        def listed() -> list[StoredObject]:
            # Consoles mark a folder with an empty object, whose key ends in a slash.
            files = (each for each in self._walk(self._key(prefix)) if not each.path.endswith("/"))
            return [each._replace(path=each.path.removeprefix(self._key(""))) for each in islice(files, most)]

        with self._asking("list", prefix):
            return iter(self._request(listed))

    def stream(self, path: str) -> Iterator[bytes]:
        first_version = None
        with self._asking("read", path):
            for version, chunk in self._chunks(self._key(path), 0):
                if version != (first_version := first_version or version):
                    raise StoreError("it was replaced while it was being read")
                yield chunk

    def stream_version(self, wanted: StoredObject) -> Iterator[bytes]:
        """Raises `ReplacedError` if it is no longer so, and the bucket keeps no earlier versions."""
        key, done = self._key(wanted.path), 0

        def rest(earlier: str | None) -> Iterator[bytes]:
            nonlocal done
            with suppress(MissingError):
                for version, chunk in self._chunks(key, done, earlier) if done < wanted.size else ():
                    if version.strip('"') != wanted.version:
                        return
                    done += len(chunk)
                    yield chunk

        with self._asking("read", wanted.path):
            # To ask for a version takes rights that most keys lack, so the current one is tried first.
            yield from rest(None)
            if done != wanted.size and (
                earlier := self._request(partial(self._earlier, key, wanted.version))
            ):
                yield from rest(earlier)
        if done != wanted.size:
            raise ReplacedError(wanted.path)

    def _chunks(self, key: str, done: int, earlier: str | None = None) -> Iterator[tuple[str, bytes]]:
        backoff = Backoff(mid_transfer=False)
        while True:
            try:
                with self._translating():
                    for version, chunk in self._get(key, done, earlier):
                        done, backoff = done + len(chunk), Backoff(mid_transfer=True)
                        yield version, chunk
                return
            except TransientError as error:
                backoff.wait(error)

    def upload(self, path: str, source: BinaryIO, size: int) -> None:
        with self._asking("write", path):
            self._upload(self._key(path), source, size)

    def _upload(self, key: str, source: BinaryIO, size: int) -> None:
        stamp = secrets.token_hex(16)

        def put(content: bytes) -> None:
            self._put(key, content, stamp)
            self._confirm(key, size, stamp)

        if size <= PART_BYTES:
            self._request(partial(put, read_exactly(source, size)))
        else:
            self._put_large(key, source, size, stamp)
            self._request(partial(self._confirm, key, size, stamp), mid_transfer=True)

    def append(self, path: str, start: StoredObject, source: BinaryIO, size: int) -> None:
        """Like `upload`, of an object that begins with another, which is larger than a part and not sent.

        Raises `ReplacedError` or `MissingError` if that has changed. The path may then hold anything.
        """
        key, stamp = self._key(path), secrets.token_hex(16)
        with self._asking("write", path):
            self._put_after(start._replace(path=self._key(start.path)), key, source, size, stamp)
            self._request(partial(self._confirm, key, start.size + size, stamp))
        # Afterwards, since not every store would honour a condition on the source of the copy.
        if self.find(start.path) != start:
            raise ReplacedError(start.path)

    def create(self, path: str, content: bytes) -> bool:
        key, tries = self._key(path), 0

        def put() -> bool:
            nonlocal tries
            tries += 1
            try:
                with self._translating():
                    wrote = self._put_new(key, content)
            except LockedError:
                wrote = False
            # An earlier try may have written it, and lost the answer.
            if not wrote and tries == 1:
                return False
            with suppress(MissingError):
                return b"".join(chunk for _, chunk in self._get(key, 0)) == content
            raise TransientError("the store does not have what it has just accepted")

        with self._asking("write", path):
            return self._request(put)

    def remove(self, path: str) -> None:
        with self._asking("delete", path):
            self._remove(self._key(path))

    def remove_folder(self, folder: str) -> None:
        with self._asking("delete", folder):
            self._remove_all(self._key(f"{folder}/"))

    def retains(self, path: str) -> str | None:
        with self._asking("look for old versions of", path):
            return self._request(partial(self._retains, self._key(path)))

    def _remove(self, key: str) -> None:
        with suppress(MissingError):
            self._request(partial(self._delete, key))

    def _remove_all(self, prefix: str) -> None:
        for key in self._request(partial(self._list, prefix)):
            if not key.endswith("/"):
                self._remove(key)
            elif key != prefix:
                self._remove_all(key)
        self._remove(prefix)  # stores with real folders, such as SeaweedFS, would go on listing it

    def _confirm(self, key: str, size: int, stamp: str) -> None:
        try:
            with self._translating():
                stored, its_stamp = self._stat(key)
        except MissingError:
            raise TransientError("the store does not have what it has just accepted") from None
        if stored != size:
            raise TransientError(f"the store has {stored} of its {size} bytes")
        # Some S3 gateways keep no metadata.
        if its_stamp not in (stamp, None):
            raise TransientError("the store has another upload in its place")

    def _copy_parts(self, size: int, copy: Callable[[int, range], T]) -> list[T]:
        """Calls `copy` with each part's number, from 1 on, and its bytes. All are of about one size."""
        count = math.ceil(size / COPIED_BYTES)
        spans = [range(size * each // count, size * (each + 1) // count) for each in range(count)]
        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            return list(pool.map(self._request, (partial(copy, *each) for each in enumerate(spans, 1))))

    def _send_parts(
        self, source: BinaryIO, size: int, send: Callable[[int, bytes], T], after: Sequence[T] = ()
    ) -> list[T]:
        """Calls `send` with each part and its number, which follows those. Few are in memory at a time."""
        part_bytes = max(PART_BYTES, size // MAX_PARTS + 1)
        receipts = list(after)
        under_way: deque[Future[T]] = deque()
        with ThreadPoolExecutor(PARTS_AT_ONCE) as pool:
            for number, start in enumerate(range(0, size, part_bytes), len(after) + 1):
                if len(under_way) == PARTS_AT_ONCE:
                    receipts.append(under_way.popleft().result())
                request = partial(send, number, read_exactly(source, min(part_bytes, size - start)))
                under_way.append(pool.submit(self._request, request, mid_transfer=True))
            return receipts + [each.result() for each in under_way]

    def _request(self, request: Callable[[], T], *, mid_transfer: bool = False) -> T:
        def once() -> T:
            with self._translating():
                return request()

        return retried(once, mid_transfer=mid_transfer)

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".lstrip("/")

    @contextmanager
    def _asking(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            raise type(error)(f"Cannot {verb} {self.url}/{path} at {self._endpoint}: {error}") from None


def read_exactly(source: BinaryIO, size: int) -> bytes:
    if len(content := source.read(size)) != size:
        raise OSError("a file has become shorter during its upload")
    return content
