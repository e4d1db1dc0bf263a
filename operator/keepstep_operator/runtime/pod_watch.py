"""Keeps the cache's pods current. kopf's index would start in quadratic time and miss deletions."""

import asyncio
import logging
from dataclasses import replace

from keepstep.protocol.names import JOB_LABEL
from keepstep_operator.planning.pods import read_pod
from keepstep_operator.runtime.api import TRANSIENT_ERRORS, Api
from keepstep_operator.runtime.cache import Cache

PODS = "/api/v1/pods"
RETRY_SECONDS = 2

logger = logging.getLogger(__name__)


async def watch_pods(api: Api, cache: Cache, listed: asyncio.Event) -> None:
    while True:
        try:
            version = await _list(api, cache)
            listed.set()
            while True:
                version = await _follow(api, cache, version)
        except (*TRANSIENT_ERRORS, ValueError) as error:  # ValueError: an event that was cut off
            logger.warning("Listing the pods again, because their watch broke: %r", error)
            await asyncio.sleep(RETRY_SECONDS)


async def _list(api: Api, cache: Cache) -> str:
    pods = []
    position: dict[str, str] = {}
    while True:
        page = await api.request("GET", PODS, None, labelSelector=JOB_LABEL, limit="500", **position)
        pods += [pod for item in page["items"] if (pod := read_pod(item))]
        if not page["metadata"].get("continue"):
            cache.replace_pods(pods)
            return str(page["metadata"]["resourceVersion"])
        position = {"continue": page["metadata"]["continue"]}


async def _follow(api: Api, cache: Cache, version: str) -> str:
    async for event in api.watch(PODS, labelSelector=JOB_LABEL, resourceVersion=version):
        version = event["object"]["metadata"]["resourceVersion"]
        if event["type"] != "BOOKMARK" and (pod := read_pod(event["object"])):
            cache.put_pod(replace(pod, gone=event["type"] == "DELETED"))
    return version
