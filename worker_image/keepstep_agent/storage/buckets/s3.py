"""One run's folder in S3, through plain S3 calls only.

minio-py has only private names for a conditional write and for the requests of an upload in parts. The bound
on its version in pyproject.toml keeps them in place.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, BinaryIO
from urllib.parse import quote, urlsplit
from xml.etree.ElementTree import ParseError

import urllib3
from minio import Minio
from minio.datatypes import Part
from minio.error import MinioException, S3Error

from keepstep_agent.storage.buckets import transport
from keepstep_agent.storage.buckets.aws_credentials import provider_for
from keepstep_agent.storage.buckets.bucket import STAMP, BucketStore
from keepstep_agent.storage.buckets.retries import TRANSIENT_STATUSES
from keepstep_agent.storage.errors import (
    MissingError,
    NoBucketError,
    StoreError,
    TransientError,
    UnsafeStoreError,
)
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import CHUNK_BYTES, StoredObject

AMAZON = "https://s3.amazonaws.com"
# These come with a status that does not say so.
_TRANSIENT_CODES = (
    *("InternalError", "SlowDown", "ServiceUnavailable"),
    *("RequestTimeout", "IncompleteBody", "BadDigest", "ConditionalRequestConflict", "OperationAborted"),
)
_STAMP_HEADER = f"x-amz-meta-{STAMP}"
# The documents that we ask for. Servers differ in how these names end.
_DOCUMENT = re.compile(rb"<(ListBucket|ListVersions|LocationConstraint|\w+MultipartUpload|\w*Lifecycle)")


class S3Store(BucketStore):
    def __init__(self, location: Location) -> None:
        self._bucket, _, prefix = location.url.removeprefix("s3://").partition("/")
        super().__init__(location, location.endpoint or AMAZON, prefix)

    def _list(self, prefix: str) -> list[str]:
        return [str(each.object_name) for each in self._client.list_objects(self._bucket, prefix)]

    def _walk(self, prefix: str) -> Iterator[StoredObject]:
        for each in self._client.list_objects(self._bucket, prefix, recursive=True):
            yield StoredObject(str(each.object_name), each.size or 0, str(each.etag))

    def _earlier(self, key: str, version: str) -> str | None:
        try:
            versions = self._client.list_objects(self._bucket, key, recursive=True, include_version=True)
            own = takewhile(lambda each: each.object_name == key, versions)
            return next((each.version_id for each in own if each.etag == version), None)
        except S3Error as error:
            if error.response.status in (403, 501):
                return None
            raise

    def _get(self, key: str, offset: int, earlier: str | None = None) -> Iterator[tuple[str, bytes]]:
        with self._translating():
            response = self._client.get_object(self._bucket, key, offset, version_id=earlier)
        try:
            if offset and response.status != 206:
                raise StoreError("the download broke off, and the store cannot send the rest")
            for chunk in response.stream(CHUNK_BYTES):
                yield response.headers.get("ETag", ""), chunk
        finally:
            response.close()
            response.release_conn()

    def _stat(self, key: str) -> tuple[int, str | None]:
        about = self._client.stat_object(self._bucket, key)
        return about.size or 0, (about.metadata or {}).get(_STAMP_HEADER)

    def _put(self, key: str, content: bytes, stamp: str) -> None:
        self._client._put_object(self._bucket, key, content, _headers({_STAMP_HEADER: stamp}))

    def _put_new(self, key: str, content: bytes) -> bool:
        try:
            self._client._put_object(self._bucket, key, content, _headers({"If-None-Match": "*"}))
        except S3Error as error:
            if error.response.status == 412:
                return False
            if error.response.status == 501:
                raise UnsafeStoreError(self.url) from None
            raise
        return True

    def _put_after(self, start: StoredObject, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        bucket = self._bucket
        upload = self._request(
            lambda: self._client._create_multipart_upload(bucket, key, _headers({_STAMP_HEADER: stamp}))
        )

        def copy(number: int, span: range) -> Part:
            headers: dict[str, Any] = {
                "x-amz-copy-source": quote(f"/{bucket}/{start.path}"),
                "x-amz-copy-source-range": f"bytes={span[0]}-{span[-1]}",
            }
            return Part(number, self._client._upload_part_copy(bucket, key, upload, number, headers)[0])

        def send(number: int, content: bytes) -> Part:
            return Part(number, self._client._upload_part(bucket, key, content, None, upload, number))

        def complete(parts: list[Part]) -> None:
            try:
                self._client._complete_multipart_upload(bucket, key, upload, parts)
            except S3Error as error:
                # An earlier try may have lost its answer. The object's confirmation tells.
                if error.code != "NoSuchUpload":
                    raise

        try:
            parts = self._send_parts(source, size, send, self._copy_parts(start.size, copy))
            self._request(partial(complete, parts), mid_transfer=True)
        except (StoreError, MissingError, OSError):
            with suppress(StoreError), self._translating():
                self._client._abort_multipart_upload(bucket, key, upload)
            raise

    def _delete(self, key: str) -> None:
        self._client.remove_object(self._bucket, key)

    def _retains(self, key: str) -> str | None:
        # Unlike the bucket's settings, this answer takes no further right.
        answer = self._client._execute("DELETE", self._bucket, key).headers
        if answer.get("x-amz-version-id", "null") == "null" or self._expires_versions(key):
            return None
        return (
            "The bucket has versioning or Object Lock. Give it a lifecycle rule that expires noncurrent "
            "versions, or use a bucket without versioning."
        )

    def _expires_versions(self, key: str) -> bool:
        try:
            lifecycle = self._client.get_bucket_lifecycle(self._bucket)
        except (S3Error, ValueError):  # no right to ask, or a rule that minio-py cannot parse
            return False
        return any(
            rule.status == "Enabled"
            and rule.noncurrent_version_expiration
            and key.startswith((rule.rule_filter and rule.rule_filter.prefix) or "")
            for rule in (lifecycle.rules if lifecycle else ())
        )

    def abort_uploads(self, abandoned: Callable[[str], bool]) -> None:
        # It lists 1,000; the next attempt does the rest.
        def uploads(prefix: str | None) -> list[Any]:
            return self._request(
                lambda: self._client._list_multipart_uploads(self._bucket, prefix=prefix).uploads
            )

        def abort(key: str, upload: str) -> None:
            self._request(lambda: self._client._abort_multipart_upload(self._bucket, key, upload))

        run = self._key("")
        with self._asking("clean up", ""):
            # MinIO takes a prefix for an object's whole name.
            for each in uploads(run) or uploads(None):
                if each.object_name.startswith(run) and abandoned(each.object_name.removeprefix(run)):
                    abort(each.object_name, each.upload_id)

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except S3Error as error:
            said = transport.brief(f"{error.code}: {error.message}")
            if error.code == "NoSuchKey":
                raise MissingError(said) from None
            if error.code in ("NoSuchBucket", "InvalidBucketName"):
                raise NoBucketError(said) from None
            if error.code in _TRANSIENT_CODES:
                raise TransientError(said) from None
            raise transport.refusal(error.response.status, said) from None
        except (urllib3.exceptions.HTTPError, ParseError) as error:
            raise transport.breakdown(error) from None
        except (MinioException, ValueError) as error:
            raise StoreError(transport.brief(str(error))) from None

    @cached_property
    def _client(self) -> Minio:
        """Made at the first request, where a bad setting is reported and a late ConfigMap is waited for."""
        location, endpoint = self._location, urlsplit(self._endpoint)
        options: dict[str, Any] = {
            "timeout": urllib3.Timeout(connect=transport.CONNECT_SECONDS, read=transport.READ_SECONDS),
            "retries": False,
            "ssl_context": transport.trust(location),
        }
        client = Minio(
            endpoint=endpoint.netloc,
            secure=endpoint.scheme == "https",
            credentials=provider_for(location, urllib3.PoolManager(**options)),
            region=location.region,
            http_client=_CheckingPool(maxsize=transport.CONNECTIONS, **options),
        )
        if location.addressing == "VirtualHost":
            client.enable_virtual_style_endpoint()  # type: ignore[no-untyped-call]
        elif location.addressing == "Path":
            client.disable_virtual_style_endpoint()  # type: ignore[no-untyped-call]
        return client


class _CheckingPool(urllib3.PoolManager):
    """Rejects the answers that minio-py would take for a success, or for a final refusal."""

    def urlopen(  # type: ignore[override]
        self, method: str, url: str, redirect: bool = True, **options: Any
    ) -> urllib3.BaseHTTPResponse:
        response = super().urlopen(method, url, redirect=False, **options)
        kind = response.headers.get("Content-Type", "")
        if response.status in TRANSIENT_STATUSES and (method == "HEAD" or "xml" not in kind):
            response.drain_conn()
            raise TransientError(f"HTTP {response.status} {response.reason}")
        # S3 sends 200 before it joins an upload's parts, and a failure then follows in the body.
        is_download = not options.get("preload_content")
        if response.status == 200 and not is_download and b"<Error>" in response.data:
            raise S3Error.fromxml(response)
        if response.status < 300 and not _is_from_s3(response, method, is_download=is_download):
            response.drain_conn()
            raise TransientError(transport.NOT_THE_STORE)
        return response


def _is_from_s3(response: urllib3.BaseHTTPResponse, method: str, *, is_download: bool) -> bool:
    """By what the protocol demands of a success. Not every server sends a request id."""
    headers = response.headers
    if method == "DELETE":  # whose answer has no mark, so a deletion that matters is read back
        return not response.data
    if method in ("GET", "POST") and not is_download:
        return bool(_DOCUMENT.search(response.data))
    if method == "PUT" and b"<CopyPartResult" in response.data:
        return True
    # Web servers give their pages an ETag too, and frameworks give everything a weak one.
    is_page = "html" in headers.get("Content-Type", "") and "x-amz-request-id" not in headers
    etag = headers.get("ETag", "")
    return response.status in (200, 206) and bool(etag) and not etag.startswith("W/") and not is_page


def _headers(more: dict[str, str]) -> dict[str, Any]:
    """New for each request, since minio-py adds to them."""
    return {"Content-Type": "application/octet-stream", **more}
