"""One run's folder in S3, through plain S3 calls only."""

import re
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO
from urllib.parse import urlsplit
from xml.etree.ElementTree import ParseError

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from keepstep_agent.storage.credentials import CredentialsError, provider_for
from keepstep_agent.storage.errors import MissingError, NoBucketError, StoreError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import CHUNK_BYTES, Store

AMAZON = "https://s3.amazonaws.com"
PART_BYTES = 8 << 20
MAX_PARTS = 10_000
# An error can hold a proxy's whole page.
MAX_CAUSE = 300
TIMEOUT = urllib3.Timeout(connect=10, read=30)

_FAILURES = (MinioException, urllib3.exceptions.HTTPError, CredentialsError, ParseError, ValueError)


class S3Store(Store):
    def __init__(self, location: Location) -> None:
        self.url = location.url
        self._location = location
        self._endpoint = location.endpoint or AMAZON
        self._bucket, _, self._prefix = location.url.removeprefix("s3://").partition("/")
        self._connection: tuple[Minio, urllib3.PoolManager] | None = None

    def children(self, folder: str) -> list[str]:
        prefix = self._key(folder and f"{folder}/")
        with self._asking("list", folder) as client:
            found = client.list_objects(self._bucket, prefix)
            return [str(each.object_name).removeprefix(prefix).rstrip("/") for each in found]

    def stream(self, path: str) -> Iterator[bytes]:
        with self._asking("read", path) as client:
            try:
                response = client.get_object(self._bucket, self._key(path))
            except S3Error as error:
                if error.code == "NoSuchKey":
                    raise MissingError(path) from None
                raise
            try:
                yield from response.stream(CHUNK_BYTES)
            finally:
                response.close()
                response.release_conn()

    def upload(self, path: str, source: BinaryIO, size: int) -> None:
        part_size = max(PART_BYTES, size // MAX_PARTS + 1)
        with self._asking("write", path) as client:
            client.put_object(self._bucket, self._key(path), source, size, part_size=part_size)

    def create(self, path: str, content: bytes) -> bool:
        with self._asking("write", path) as client:
            # minio-py would turn If-None-Match into user metadata, and overwrite.
            url = client.presigned_put_object(self._bucket, self._key(path))
            response = self._connect()[1].request("PUT", url, body=content, headers={"If-None-Match": "*"})
            if response.status not in (200, 412):
                raise S3Error.fromxml(response) if response.data.startswith(b"<?xml") else _status(response)
            return response.status == 200

    def remove(self, path: str) -> None:
        with self._asking("delete", path) as client:
            client.remove_object(self._bucket, self._key(path))

    def remove_folder(self, folder: str) -> None:
        with self._asking("delete", folder) as client:
            self._remove_all(client, self._key(f"{folder}/"))

    def _remove_all(self, client: Minio, prefix: str) -> None:
        for key in [str(each.object_name) for each in client.list_objects(self._bucket, prefix)]:
            if not key.endswith("/"):
                client.remove_object(self._bucket, key)
            elif key != prefix:
                self._remove_all(client, key)
        client.remove_object(self._bucket, prefix)  # SeaweedFS would go on listing the empty folder

    def abort_uploads(self, abandoned: Callable[[str], bool]) -> None:
        # minio-py has only private names for these two calls. It lists 1,000; the next attempt does the rest.
        run = self._key("")
        with self._asking("clean up", "") as client:
            uploads = client._list_multipart_uploads(self._bucket, prefix=run).uploads
            # MinIO takes a prefix for an object's whole name.
            for each in uploads or client._list_multipart_uploads(self._bucket).uploads:
                if each.object_name.startswith(run) and abandoned(each.object_name.removeprefix(run)):
                    client._abort_multipart_upload(self._bucket, each.object_name, str(each.upload_id))

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}".lstrip("/")

    @contextmanager
    def _asking(self, verb: str, path: str) -> Iterator[Minio]:
        try:
            yield self._connect()[0]
        except _FAILURES as error:
            no_bucket = isinstance(error, S3Error) and error.code in ("NoSuchBucket", "InvalidBucketName")
            raise (NoBucketError if no_bucket else StoreError)(
                f"Cannot {verb} {self.url}/{path} at {self._endpoint}: {_cause(error)}"
            ) from None

    def _connect(self) -> tuple[Minio, urllib3.PoolManager]:
        """At the first request, where a bad setting is reported and a late ConfigMap is waited for."""
        if self._connection is None:
            location, endpoint = self._location, urlsplit(self._endpoint)
            # The callers retry, and report the error while they do.
            http = urllib3.PoolManager(
                timeout=TIMEOUT, retries=urllib3.Retry(total=1), maxsize=4, ssl_context=_trust(location)
            )
            client = Minio(
                endpoint=endpoint.netloc,
                secure=endpoint.scheme == "https",
                credentials=provider_for(location, http),
                region=location.region,
                http_client=http,
            )
            if location.addressing == "VirtualHost":
                client.enable_virtual_style_endpoint()  # type: ignore[no-untyped-call]
            elif location.addressing == "Path":
                client.disable_virtual_style_endpoint()  # type: ignore[no-untyped-call]
            self._connection = client, http
        return self._connection


def _trust(location: Location) -> ssl.SSLContext | None:
    """The private CA beside the public ones, since STS may have another than the store."""
    if location.ca_file is None:
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(location.ca_file)
    except OSError as error:
        raise ValueError(
            f"no CA certificate in {location.ca_file} ({error.strerror}); a ConfigMap must have it as ca.crt"
        ) from None
    return context


def _status(response: urllib3.BaseHTTPResponse) -> MinioException:
    return MinioException(f"HTTP {response.status} {response.reason}")


def _cause(error: BaseException) -> str:
    if isinstance(error, S3Error):
        return f"{error.code}: {error.message}"
    if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason:
        # Its own text holds the URL, and a presigned URL is a credential.
        error = error.reason.__cause__ or error.reason
    # An object's address would make each retry's message, and so the job's status, a new one.
    return re.sub(r" at 0x[0-9a-f]+", "", str(error))[:MAX_CAUSE]
