"""One run's folder in S3, through plain S3 calls only."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO
from urllib.parse import urlsplit

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from keepstep_agent.config import StoreConfig
from keepstep_agent.storage.errors import StoreError

AMAZON = "https://s3.amazonaws.com"
CHUNK_BYTES = 1 << 20
PART_BYTES = 16 << 20
MAX_PARTS = 10_000


class MissingError(Exception):
    """The store says that there is no such object."""


class Store:
    def __init__(self, config: StoreConfig) -> None:
        self.url = config.url
        self._endpoint = config.endpoint or AMAZON
        self._bucket, _, self._prefix = config.url.removeprefix("s3://").partition("/")
        # The callers retry, and report the error while they do.
        self._http = urllib3.PoolManager(
            timeout=urllib3.Timeout(connect=5, read=30), retries=urllib3.Retry(total=1), maxsize=4
        )
        endpoint = urlsplit(self._endpoint)
        self._client = Minio(
            endpoint=endpoint.netloc,
            secure=endpoint.scheme == "https",
            access_key=config.access_key,
            secret_key=config.secret_key,
            region=config.region,
            http_client=self._http,
        )

    def children(self, folder: str) -> list[str]:
        """The names of a folder's objects and subfolders."""
        prefix = f"{self._key(folder)}/"
        with self._translated("list", folder):
            found = self._client.list_objects(self._bucket, prefix)
            return [str(each.object_name).removeprefix(prefix).rstrip("/") for each in found]

    def stream(self, path: str) -> Iterator[bytes]:
        with self._translated("read", path):
            try:
                response = self._client.get_object(self._bucket, self._key(path))
            except S3Error as error:
                if error.code == "NoSuchKey":
                    raise MissingError(path) from None
                raise
            try:
                yield from response.stream(CHUNK_BYTES)
            finally:
                response.close()
                response.release_conn()

    def read(self, path: str) -> bytes | None:
        try:
            return b"".join(self.stream(path))
        except MissingError:
            return None

    def upload(self, path: str, source: BinaryIO, size: int) -> None:
        part_size = max(PART_BYTES, size // MAX_PARTS + 1)
        with self._translated("write", path):
            self._client.put_object(self._bucket, self._key(path), source, size, part_size=part_size)

    def create(self, path: str, content: bytes) -> bool:
        """Write the object unless it exists. Returns whether this call wrote it."""
        with self._translated("write", path):
            # minio-py would turn If-None-Match into user metadata, and overwrite.
            url = self._client.presigned_put_object(self._bucket, self._key(path))
            response = self._http.request("PUT", url, body=content, headers={"If-None-Match": "*"})
            if response.status not in (200, 412):
                raise S3Error.fromxml(response) if response.data.startswith(b"<?xml") else _status(response)
            return response.status == 200

    def _key(self, path: str) -> str:
        return f"{self._prefix}/{path}"

    @contextmanager
    def _translated(self, verb: str, path: str) -> Iterator[None]:
        try:
            yield
        except (MinioException, urllib3.exceptions.HTTPError) as error:
            raise StoreError(
                f"Cannot {verb} {self.url}/{path} at {self._endpoint}: {_cause(error)}"
            ) from None


def _status(response: urllib3.BaseHTTPResponse) -> MinioException:
    return MinioException(f"HTTP {response.status} {response.reason}")


def _cause(error: Exception) -> str:
    if isinstance(error, S3Error):
        return f"{error.code}: {error.message}"
    if isinstance(error, urllib3.exceptions.MaxRetryError) and error.reason:
        # Its own text holds the URL, and a presigned URL is a credential.
        return str(error.reason.__cause__ or error.reason)
    return str(error)
