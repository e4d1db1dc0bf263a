"""One run's folder in Google Cloud Storage, through its JSON API."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, BinaryIO
from urllib.parse import parse_qs, urlsplit

import requests
import urllib3
from google.api_core.exceptions import GoogleAPICallError, NotFound, PreconditionFailed
from google.api_core.retry import Retry
from google.auth.credentials import AnonymousCredentials
from google.cloud.storage import Blob, Bucket, Client
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from keepstep_agent.storage.buckets import bucket, transport
from keepstep_agent.storage.buckets.google_credentials import BearerToken
from keepstep_agent.storage.buckets.session import open_session
from keepstep_agent.storage.errors import (
    LockedError,
    MissingError,
    NoBucketError,
    StoreError,
    TransientError,
)
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import CHUNK_BYTES, StoredObject

GOOGLE = "https://storage.googleapis.com"

# For its traces, the library would ask about the bucket from threads of its own after each missing object.
os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")


class GcsStore(bucket.BucketStore):
    def __init__(self, location: Location) -> None:
        self._name, _, prefix = location.url.removeprefix("gs://").partition("/")
        super().__init__(location, (location.endpoint or GOOGLE).rstrip("/"), prefix)

    @property
    def _once(self) -> dict[str, Any]:
        """The options with which the library tries a request once."""
        return {"retry": None, "timeout": (transport.CONNECT_SECONDS, transport.READ_SECONDS)}

    def _list(self, prefix: str, **options: bool) -> list[str]:
        found = self._bucket.list_blobs(prefix=prefix, delimiter="/", **options, **self._once)
        try:
            return [*(each.name for each in found), *found.prefixes]
        except NotFound:
            raise NoBucketError("there is no such bucket") from None

    def _walk(self, prefix: str) -> Iterator[StoredObject]:
        try:
            for each in self._bucket.list_blobs(prefix=prefix, **self._once):
                yield StoredObject(each.name, each.size or 0, str(each.generation))
        except NotFound:
            raise NoBucketError("there is no such bucket") from None

    def _earlier(self, key: str, version: str) -> str | None:
        versions = self._bucket.list_blobs(prefix=key, delimiter="/", versions=True, **self._once)
        return (
            version if any((each.name, str(each.generation)) == (key, version) for each in versions) else None
        )

    def _get(self, key: str, offset: int, earlier: str | None = None) -> Iterator[tuple[str, bytes]]:
        blob = self._describe(key, int(earlier) if earlier else None)
        generation, size = str(blob.generation), blob.size or 0
        if offset == size:
            return
        # The library downloads only into a file, or in pieces that each cost a request and their memory.
        with self._session.get(
            f"{self._endpoint}/download/storage/v1{blob.path}",
            params={"alt": "media", "generation": generation},
            headers={"Range": f"bytes={offset}-"},
            timeout=self._once["timeout"],
            stream=True,
        ) as response:
            if response.status_code == 404:
                raise TransientError("it has gone while it was being read")
            if response.status_code not in ((206,) if offset else (200, 206)):
                raise _refusal(response)
            if (
                response.headers.get("x-goog-generation") != generation
                and response.headers.get("Content-Range") != f"bytes {offset}-{size - 1}/{size}"
            ):
                raise TransientError(transport.NOT_THE_STORE)
            for chunk in response.raw.stream(CHUNK_BYTES, decode_content=False):
                offset += len(chunk)
                yield generation, chunk
        if offset != size:
            raise TransientError(f"the store has sent {offset} of its {size} bytes")

    def _describe(self, key: str, generation: int | None = None) -> Blob:
        if blob := self._bucket.get_blob(key, generation=generation, **self._once):
            return blob
        # A missing bucket, or a proxy, sends the same 404 as a missing object.
        if key in self._list(key):
            raise TransientError("the store lists it, but does not send it")
        raise MissingError(key)

    def _stat(self, key: str) -> tuple[int, str | None]:
        blob = self._describe(key)
        return blob.size or 0, (blob.metadata or {}).get(bucket.STAMP)

    def _put(self, key: str, content: bytes, stamp: str | None = None, **conditions: int) -> None:
        blob = self._bucket.blob(key)
        if stamp:
            blob.metadata = {bucket.STAMP: stamp}
        blob.upload_from_file(io.BytesIO(content), size=len(content), **conditions, **self._once)

    def _put_new(self, key: str, content: bytes) -> bool:
        try:
            self._put(key, content, if_generation_match=0)
        except PreconditionFailed:
            return False
        return True

    def _put_large(self, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        options = {**self._once, "retry": _EachRequest(partial(self._request, mid_transfer=True))}
        with self._translating():
            blob = self._bucket.blob(key, chunk_size=bucket.PART_BYTES)
            blob.metadata = {bucket.STAMP: stamp}
            blob.upload_from_file(_Counting(source), size=size, **options)

    def _put_after(self, start: StoredObject, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        """Google joins only whole objects, so the new bytes are one for a moment."""
        self._upload(end := f"{key}.end", source, size)

        def compose() -> None:
            blob = self._bucket.blob(key)
            blob.content_type, blob.metadata = "application/octet-stream", {bucket.STAMP: stamp}
            blob.compose([self._bucket.blob(start.path), self._bucket.blob(end)], **self._once)

        try:
            self._request(compose)
        finally:
            with suppress(StoreError):  # a key that may not delete
                self._remove(end)

    def _delete(self, key: str) -> None:
        try:
            self._bucket.delete_blob(key, **self._once)
        except NotFound:
            raise MissingError(key) from None

    def _retains(self, key: str) -> str | None:
        if key in self._list(key, versions=True):
            return (
                "The bucket has Object Versioning. Turn that off, or see that a lifecycle rule deletes "
                "noncurrent versions."
            )
        if key in self._list(key, soft_deleted=True):
            return (
                "The bucket has soft delete, and bills for them until they expire. Turn it off with "
                f"`gcloud storage buckets update gs://{self._name} --clear-soft-delete`."
            )
        return None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (GoogleAPICallError, InvalidResponse) as error:
            raise _refusal(error.response) from None
        except DataCorruption:
            raise StoreError("the store's checksum is not that of what was sent") from None
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise transport.breakdown(error) from None
        except ValueError as error:
            raise StoreError(transport.brief(str(error))) from None

    @cached_property
    def _session(self) -> requests.Session:
        """Made at the first request, where a bad setting is reported and a late ConfigMap is waited for."""
        session = open_session(self._location)
        session.auth = BearerToken(self._location)
        session.hooks["response"].append(_check_sender)
        return session

    @cached_property
    def _bucket(self) -> Bucket:
        client = Client(
            project=None,
            credentials=AnonymousCredentials(),  # type: ignore[no-untyped-call]
            client_options={"api_endpoint": self._endpoint},
            _http=self._session,
        )
        return client.bucket(self._name)


def _check_sender(response: requests.Response, **_: object) -> None:
    """The library would take any JSON for an empty list, and any success for the end of an upload."""
    if not _is_from_gcs(response):
        raise TransientError(transport.NOT_THE_STORE)


def _is_from_gcs(response: requests.Response) -> bool:
    """For the answers that say something of what the store holds."""
    method, status, url = response.request.method, response.status_code, urlsplit(response.url)
    query = parse_qs(url.query)
    is_listing = method == "GET" and url.path.endswith("/o") and url.path.split("/")[-3] == "b"
    # A missing object is confirmed by a listing.
    if status == 412 or (status == 404 and is_listing):
        return isinstance(_field(response, "error"), dict)
    if status >= 300 or query.get("alt") == ["media"]:  # `_get` knows what a download must be
        return True
    if method == "DELETE":  # whose answer has no mark, so a deletion that matters is read back
        return not response.content
    if method == "POST" and query.get("uploadType") == ["resumable"]:
        return "Location" in response.headers
    return _field(response, "kind") == ("storage#objects" if is_listing else "storage#object")


def _field(response: requests.Response, name: str) -> object:
    try:
        return response.json()[name]
    except (ValueError, KeyError, TypeError):
        return None


def _refusal(response: Any) -> StoreError:
    """By the answer alone. The library's message has an upload's URL, which is a credential."""
    status = response.status_code
    if status < 400:
        return TransientError(transport.NOT_THE_STORE)
    try:
        said = str(response.json()["error"]["message"])
    except (ValueError, KeyError, TypeError):
        said = response.text
    if status == 403 and "cannot be deleted" in said:  # for a retention policy, and for a hold
        return LockedError(transport.brief(said))
    return transport.refusal(status, f"HTTP {status} {said or response.reason}")


class _EachRequest(Retry):
    """Hands the requests of a resumable upload to our own retries."""

    def __init__(self, request: Callable[[Callable[[], Any]], Any]) -> None:
        super().__init__()
        self._request = request

    def __call__(self, func: Callable[..., Any], on_error: object = None) -> Callable[..., Any]:
        return partial(self._request, func)


class _Counting:
    """A resumable upload asks its source how far it is."""

    def __init__(self, source: BinaryIO) -> None:
        self._source, self._position = source, 0

    def read(self, size: int) -> bytes:
        self._position += size
        return bucket.read_exactly(self._source, size)

    def tell(self) -> int:
        return self._position
