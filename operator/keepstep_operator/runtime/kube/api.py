"""The Kubernetes API as raw JSON. The typed client would drop or reject fields that it does not know."""

import asyncio
import json
import os
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from kubernetes.aio import config
from kubernetes.aio.client import ApiClient, Configuration
from pydantic_core import from_json

from keepstep_operator.resource.base import Json
from keepstep_operator.runtime import metrics

REQUEST_SECONDS = 30
# A request that is put off for longer fails, so that its job is planned anew from what is true by then.
RESEND_SECONDS = 10
# The server's own flow control asks for 32 s at most. A proxy's hour must not stop the operator.
LONGEST_DELAY_SECONDS = 60
# The server ends each watch, and the client gives up soon after, so a silent connection cannot blind us.
WATCH_SECONDS = 20
WATCH_CLIENT_SECONDS = 25
PAGE_SIZE = 250
TIMED_WRITES = 16

_JSON = "application/json"
_ONLY_METADATA = f"{_JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# With includeObject=None, the shortest answer that there is.
_ONLY_A_ROW = f"{_JSON};as=Table;g=meta.k8s.io;v=v1,{_JSON}"


class ApiError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class FencedError(Exception):
    """A write was held back, because this replica may no longer be the leader."""


class RewoundError(Exception):
    """etcd was restored from a snapshot. Passes through every retry, up to where the operator starts afresh.

    The server does not say so. It accepts a watch from a version that lies in the future, and sends nothing.
    """


TRANSIENT_ERRORS = (ApiError, FencedError, aiohttp.ClientError, TimeoutError, json.JSONDecodeError)


def collection(root: str, scope: str | None, plural: str) -> str:
    return f"{root}/namespaces/{scope}/{plural}" if scope else f"{root}/{plural}"


def version_of(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])


def check_not_rewound(subject: str, *, known: int, found: int) -> None:
    """`found` is from a consistent read that was sent once `known` was known, so it cannot merely lag."""
    if found < known:
        raise RewoundError(f"{subject} went back from version {known} to {found}")


def code_of(error: Exception) -> int | None:
    return error.code if isinstance(error, ApiError) else None


def is_refusal(error: ApiError) -> bool:
    """Whether the server objects to what was sent, and is not just busy or broken for the moment."""
    if error.code >= 500:
        return "webhook" in str(error)  # one that is down bars such objects until somebody mends it
    return error.code not in (401, 408, 429)


@dataclass(frozen=True)
class Api:
    _client: Any
    _answered: Callable[[], None]
    may_write: Callable[[], bool] = lambda: True
    # A delay outlasts the caller who was told it: the election, which cannot wait, must not ask sooner.
    _not_before: dict[Hashable, float] = field(default_factory=dict)
    _put_seconds: deque[float] = field(default_factory=lambda: deque(maxlen=TIMED_WRITES))

    @classmethod
    async def connect(cls, answered: Callable[[], None]) -> "Api":
        """`answered` is called after each request that succeeds."""
        configuration = Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(os.environ.get("KUBECONFIG"), client_configuration=configuration)
        # No limit: the Lease and the watches must never wait behind jobs, which have a budget.
        configuration.connection_pool_maxsize = 0
        # Trusting it makes aiohttp look for a proxy and a .netrc before each request, in a thread.
        configuration.client_session_kwargs = {"trust_env": _is_proxied(configuration.host)}
        return cls(ApiClient(configuration), answered)

    def fenced(self, may_write: Callable[[], bool]) -> "Api":
        """A process that wakes from a freeze may get to a write before its timers tell it to stop."""
        return replace(self, may_write=may_write)

    def write_seconds(self) -> float:
        """What a write of a status or the Lease takes just now. No webhook for pods holds those up."""
        return statistics.median(self._put_seconds or [0.0])

    async def aclose(self) -> None:
        await self._client.close()

    async def request(
        self, method: str, path: str, body: Json | None = None, *, accept: str = _JSON, **query: str
    ) -> Json:
        began = time.monotonic()
        async with await self._send(method, path, body, query, accept) as response:
            if method == "PUT":
                self._put_seconds.append(time.monotonic() - began)
            return _parse(await response.read())

    async def unless_missing(self, method: str, path: str, body: Json | None = None) -> Json | None:
        try:
            return await self.request(method, path, body)
        except ApiError as error:
            if error.code != 404:
                raise
            return None

    async def create(self, path: str, manifest: Json, **query: str) -> None:
        """Spares both sides the object, which the server would send back whole."""
        await self.request("POST", path, manifest, accept=_ONLY_A_ROW, **query, includeObject="None")

    async def pages(self, path: str, *, only_metadata: bool = False, **query: str) -> AsyncIterator[Json]:
        query["limit"] = str(PAGE_SIZE)
        accept = _ONLY_METADATA if only_metadata else _JSON
        while True:
            page = await self.request("GET", path, None, accept=accept, **query)
            yield {**page, "items": page["items"] or []}
            if not page["metadata"].get("continue"):
                return
            query["continue"] = page["metadata"]["continue"]

    async def watch(self, path: str, **query: str) -> AsyncIterator[Json]:
        query |= {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(WATCH_SECONDS)}
        async with await self._send("GET", path, None, query, _JSON) as response:
            async for line in _lines(response.content):
                event = _parse(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"].get("code", 500), event["object"].get("message", ""))
                yield event

    async def _send(
        self, method: str, path: str, body: Json | None, query: dict[str, str], accept: str
    ) -> aiohttp.ClientResponse:
        give_up_at, request = time.monotonic() + RESEND_SECONDS, (method, path, "watch" in query)
        await self._keep_delay(request)
        while (response := await self._send_once(method, path, body, query, accept)).status >= 400:
            error = ApiError(response.status, await _message(response))
            if (delay := _stated_delay(response)) is None:
                raise error
            metrics.ERRORS.labels("throttled").inc()
            self._not_before[request] = max(self._not_before.get(request, 0), time.monotonic() + delay)
            await self._keep_delay(request)
            if time.monotonic() > give_up_at:
                raise error
        self._answered()
        return response

    async def _keep_delay(self, request: Hashable) -> None:
        while (left := self._not_before.get(request, 0) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(left)
        self._not_before.pop(request, None)

    async def _send_once(
        self, method: str, path: str, body: Json | None, query: dict[str, str], accept: str
    ) -> aiohttp.ClientResponse:
        if method != "GET" and not self.may_write():
            raise FencedError
        content_type = "application/merge-patch+json" if method == "PATCH" else _JSON
        _, url, headers, _, _ = await self._client.param_serialize(
            method,
            path,
            query_params=list(query.items()),
            header_params={"Accept": accept, "Content-Type": content_type},
            auth_settings=["BearerToken"],
        )
        limit = aiohttp.ClientTimeout(total=WATCH_CLIENT_SECONDS if "watch" in query else REQUEST_SECONDS)
        wrapped = await self._client.call_api(method, url, headers, body, _request_timeout=limit)
        response: aiohttp.ClientResponse = wrapped.response
        return response


def _stated_delay(response: aiohttp.ClientResponse) -> int | None:
    """Which answers invite another try, and when, as client-go reads them."""
    retry_after = response.headers.get("Retry-After", "")
    if (response.status == 429 or response.status >= 500) and retry_after.isdecimal():
        return min(max(int(retry_after), 1), LONGEST_DELAY_SECONDS)
    return None


async def _message(response: aiohttp.ClientResponse) -> str:
    content = await response.read()
    try:
        return str(json.loads(content)["message"])
    except (ValueError, KeyError, TypeError):
        return f"{response.status} {response.reason}"  # flow control's line or a proxy's page, not a Status


def _is_proxied(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme in getproxies() and not proxy_bypass(parts.hostname or "")


def _parse(content: bytes) -> Json:
    try:
        parsed: Json = from_json(content)
    except ValueError:
        # The faster parser refuses deep nesting, which one object must not make a whole watch's trouble.
        parsed = json.loads(content.decode(errors="replace"))
    return parsed


async def _lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """aiohttp's own reader has a longest line, and one pod beyond it would break the watch on all."""
    begun: list[bytes] = []
    async for chunk in content.iter_any():
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            yield b"".join([*begun, end])
            begun.clear()
        begun.append(rest)
