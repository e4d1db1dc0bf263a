"""One run's folder in Azure Blob Storage."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import takewhile
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import requests
import urllib3
from azure.core.exceptions import AzureError, ClientAuthenticationError, HttpResponseError
from azure.core.pipeline.transport import RequestsTransport
from azure.storage.blob import BlobBlock, ContainerClient, generate_blob_sas

from keepstep.protocol import names
from keepstep_agent.storage.buckets import bucket, transport
from keepstep_agent.storage.buckets.session import open_session
from keepstep_agent.storage.errors import (
    LockedError,
    MissingError,
    NoBucketError,
    StoreError,
    TransientError,
)
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import StoredObject

SCOPE = "https://storage.azure.com/.default"
# Azure itself accepts a clock that is 15 minutes off.
SIGNATURE_LASTS = timedelta(minutes=30)

# The library logs every request's headers at the level at which the agent logs, and each failure again.
logging.getLogger("azure").setLevel(logging.ERROR)


class AzureStore(bucket.BucketStore):
    def __init__(self, location: Location) -> None:
        self._account, _, path = location.url.removeprefix("az://").partition("/")
        self._name, _, prefix = path.partition("/")
        endpoint = location.endpoint or f"https://{self._account}.blob.core.windows.net"
        super().__init__(location, endpoint.rstrip("/"), prefix)
        self._client_for = lru_cache(maxsize=1)(self._connect)

    def _list(self, prefix: str) -> list[str]:
        return [each.name for each in self._container.walk_blobs(prefix or None)]

    def _walk(self, prefix: str) -> Iterator[StoredObject]:
        for each in self._container.list_blobs(prefix or None, include=["metadata"]):
            # With a hierarchical namespace, a folder is a blob of its name.
            slash = "/" * ((each.metadata or {}).get("hdi_isfolder") == "true")
            yield StoredObject(each.name + slash, each.size, each.etag.strip('"'))

    def _earlier(self, key: str, version: str) -> str | None:
        versions = self._container.list_blobs(key, include=["versions"])
        own = takewhile(lambda each: each.name == key, versions)
        return next((each.version_id for each in own if each.etag.strip('"') == version), None)

    def _get(self, key: str, offset: int, earlier: str | None = None) -> Iterator[tuple[str, bytes]]:
        with self._translating():
            blob = self._container.get_blob_client(key, version_id=earlier)
            download = blob.download_blob(offset or None, decompress=False)
        for chunk in download.chunks():
            yield download.properties.etag, chunk

    def _stat(self, key: str) -> tuple[int, str | None]:
        about = self._container.get_blob_client(key).get_blob_properties()
        return about.size, about.metadata.get(bucket.STAMP)

    def _put(self, key: str, content: bytes, stamp: str) -> None:
        metadata = {bucket.STAMP: stamp}
        self._container.upload_blob(key, content, metadata=metadata, overwrite=True, validate_content=True)

    def _put_new(self, key: str, content: bytes) -> bool:
        try:
            self._container.upload_blob(key, content, overwrite=False, validate_content=True)
        except HttpResponseError as error:
            if _code(error) in ("BlobAlreadyExists", "ConditionNotMet"):
                return False
            raise
        return True

    def _put_after(self, start: StoredObject, key: str, source: BinaryIO, size: int, stamp: str) -> None:
        def block(number: int) -> BlobBlock:
            """All uploads to one blob share their blocks' names, which must be of one length."""
            return BlobBlock(f"{stamp}-{number:05d}")

        def copy(number: int, span: range) -> BlobBlock:
            self._container.get_blob_client(key).stage_block_from_url(
                block(number).id,
                source_offset=span.start,
                source_length=len(span),
                **self._as_source(start.path),
            )
            return block(number)

        def send(number: int, content: bytes) -> BlobBlock:
            self._container.get_blob_client(key).stage_block(block(number).id, content, validate_content=True)
            return block(number)

        blocks = self._send_parts(source, size, send, self._copy_parts(start.size, copy))

        def commit() -> None:
            self._container.get_blob_client(key).commit_block_list(blocks, metadata={bucket.STAMP: stamp})

        self._request(commit, mid_transfer=True)

    def _as_source(self, key: str) -> dict[str, Any]:
        """Azure reads the source of a copy as any client would, and needs a right to it."""
        blob = self._container.get_blob_client(key)
        if not (account_key := getattr(blob.credential, "account_key", None)):
            token = blob.credential.get_token(SCOPE).token
            return {"source_url": blob.url, "source_authorization": f"Bearer {token}"}
        expiry = datetime.now(UTC) + SIGNATURE_LASTS
        signature = generate_blob_sas(
            self._account, self._name, key, account_key=account_key, permission="r", expiry=expiry
        )
        return {"source_url": f"{blob.url}?{signature}"}

    def _delete(self, key: str) -> None:
        # With a hierarchical namespace, a folder is a blob of its name.
        self._container.delete_blob(key.rstrip("/"))

    def _retains(self, key: str) -> str | None:
        if any(each.name == key for each in self._container.list_blobs(key, include=["versions"])):
            return (
                "The account has blob versioning. Turn that off, or see that a lifecycle rule deletes "
                "previous versions."
            )
        if any(each.name == key for each in self._container.list_blobs(key, include=["deleted"])):
            return "The account has soft delete for blobs, and bills for them until they expire. Turn it off."
        return None

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except HttpResponseError as error:
            raise _failure(error, f"account {self._account}, container {self._name}") from None
        except (AzureError, requests.RequestException, urllib3.exceptions.HTTPError) as error:
            raise transport.breakdown(error) from None
        except ValueError as error:
            raise StoreError(transport.brief(str(error))) from None

    @property
    def _container(self) -> ContainerClient:
        """Made at the first request with each key, where a bad setting is reported."""
        return self._client_for(self._location.current_secret_key())

    def _connect(self, key: str | None) -> ContainerClient:
        http = RequestsTransport(
            session=open_session(self._location),
            session_owner=False,
            connection_timeout=transport.CONNECT_SECONDS,
            read_timeout=transport.READ_SECONDS,
        )
        # An emulator serves all accounts under one name.
        has_account = str(urlsplit(self._endpoint).hostname).startswith(f"{self._account}.")
        return ContainerClient(
            self._endpoint if has_account else f"{self._endpoint}/{self._account}",
            self._name,
            self._credential(key, http),
            transport=http,
            retry_total=0,
            max_single_get_size=bucket.PART_BYTES,
            max_chunk_get_size=bucket.PART_BYTES,
            raw_response_hook=_check_sender,
        )

    def _credential(self, key: str | None, http: RequestsTransport) -> Any:
        location, ambient = self._location, self._location.ambient
        if key and not location.identity:
            if not re.fullmatch(r"([A-Za-z0-9+/]{4})*[A-Za-z0-9+/=]{4}", key):
                raise StoreError(f"{names.AZURE_KEY} is not an account's key")
            return {"account_name": self._account, "account_key": key}
        if location.keys_dir:
            raise StoreError(f"{names.AZURE_KEY} is empty")
        # Slow to import, and of no use with a key.
        from azure.identity import AzureCliCredential, WorkloadIdentityCredential

        if {"AZURE_CLIENT_ID", "AZURE_TENANT_ID", "AZURE_FEDERATED_TOKEN_FILE"} <= set(ambient):
            return WorkloadIdentityCredential(
                tenant_id=ambient["AZURE_TENANT_ID"],
                client_id=ambient["AZURE_CLIENT_ID"],
                token_file_path=ambient["AZURE_FEDERATED_TOKEN_FILE"],
                authority=ambient.get("AZURE_AUTHORITY_HOST"),
                transport=http,
                retry_total=2,
            )
        if location.identity:
            raise StoreError(
                "AKS has given the pod no identity. The cluster needs workload identity, the service account "
                "the annotation azure.workload.identity/client-id, and then the job needs new pods."
            )
        return AzureCliCredential()


def _check_sender(answer: Any) -> None:
    """The library would take any page for an empty list, or for a blob's content."""
    response = answer.http_response
    if response.status_code < 300 and "x-ms-request-id" not in response.headers:
        raise TransientError(transport.NOT_THE_STORE)


def _code(error: Any) -> str:
    return str(error.response.headers.get("x-ms-error-code", "")) if error.response else ""


def _failure(error: HttpResponseError, where: str) -> Exception:
    code, status = _code(error), error.status_code
    if isinstance(error, ClientAuthenticationError) and not code:
        return transport.refusal(status, f"no token from Microsoft Entra: {error.message.splitlines()[0]}")
    if status is None or status < 400:
        return transport.breakdown(error)
    said = transport.brief(f"{code or f'HTTP {status}'}: {error.message.splitlines()[0]}")
    if code == "BlobNotFound":
        return MissingError(said)
    # Other tools begin their az:// URLs with the container.
    said = f"{said.rstrip('.')} ({where})"
    if code in ("ContainerNotFound", "InvalidResourceName"):
        return NoBucketError(said)
    if code.startswith("BlobImmutable"):
        return LockedError(said)
    return transport.refusal(status, said)
