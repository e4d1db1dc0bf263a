"""Carries out a decision, and makes none of its own."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable
from datetime import UTC, datetime

from keepstep.protocol.names import ASSIGNMENT_ANNOTATION
from keepstep.protocol.records import Assignment
from keepstep_operator.manifests.naming import owner_uid
from keepstep_operator.planning.decision import Decision, Event
from keepstep_operator.planning.pods import HALT_SECONDS, Pod
from keepstep_operator.planning.reports import MAX_MESSAGE
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import API_VERSION, KIND, PLURAL, TrainingJob
from keepstep_operator.runtime.api import TRANSIENT_ERRORS, Api, ApiError
from keepstep_operator.runtime.cache import Cache

logger = logging.getLogger(__name__)


class StaleError(Exception):
    """The job is no longer as it was observed. The cache has been told."""


class RefusedError(Exception):
    """The API server will not have a pod or the Service."""


class Applier:
    def __init__(self, api: Api, cache: Cache, job: TrainingJob) -> None:
        self._api, self._cache, self._meta = api, cache, job.metadata
        self._job_path = f"/apis/{API_VERSION}/namespaces/{self._meta.namespace}/{PLURAL}/{self._meta.name}"
        self._core = f"/api/v1/namespaces/{self._meta.namespace}"

    async def apply(self, decision: Decision) -> None:
        if decision.status:
            await self._write_status(decision.status.to_api())
        elif decision.create:
            # Pods made for a job that is gone would be collected and made again, without end.
            await self._confirm_current()
        await _all(
            [
                *(self._assign(pod, assignment) for pod, assignment in decision.assign),
                *(self._delete(pod) for pod in decision.delete),
                *(self._halt(pod) for pod in decision.halt),
                self._post(decision.events),
            ]
        )
        if decision.service:
            await self._create("services", decision.service)
        # The first goes alone, so that a template that is refused costs one request.
        await _all(self._create("pods", pod) for pod in decision.create[:1])
        await _all(self._create("pods", pod) for pod in decision.create[1:])

    async def _write_status(self, status: Json) -> None:
        meta = self._meta
        metadata = {"name": meta.name, "uid": meta.uid, "resourceVersion": meta.resource_version}
        body = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
        try:
            written = await self._api.request("PUT", f"{self._job_path}/status", body)
        except ApiError as error:
            if error.code in (404, 409):
                await self._confirm_current()
            raise
        if self._cache.observe(meta.uid):
            self._cache.put_job(TrainingJob.model_validate(written))

    async def _confirm_current(self) -> None:
        found = await _unless_missing(self._api.request("GET", self._job_path))
        if found is None or found["metadata"]["uid"] != self._meta.uid:
            self._cache.drop_job(self._meta.uid)
            raise StaleError
        if found["metadata"]["resourceVersion"] != self._meta.resource_version:
            self._cache.put_job(TrainingJob.model_validate(found))
            raise StaleError

    async def _assign(self, pod: Pod, assignment: Assignment) -> None:
        patch = {"metadata": {"uid": pod.uid, "annotations": {ASSIGNMENT_ANNOTATION: assignment.to_json()}}}
        await _unless_missing(self._api.request("PATCH", f"{self._core}/pods/{pod.name}", patch))

    async def _halt(self, pod: Pod) -> None:
        patch = {"metadata": {"uid": pod.uid}, "spec": {"activeDeadlineSeconds": HALT_SECONDS}}
        await _unless_missing(self._api.request("PATCH", f"{self._core}/pods/{pod.name}", patch))

    async def _delete(self, pod: Pod) -> None:
        options = {"preconditions": {"uid": pod.uid}}
        await _unless_missing(self._api.request("DELETE", f"{self._core}/pods/{pod.name}", options))

    async def _create(self, plural: str, manifest: Json) -> None:
        what = f"{manifest['kind']} {manifest['metadata']['name']}"
        try:
            await self._api.request("POST", f"{self._core}/{plural}", manifest, fieldValidation="Strict")
        except ApiError as error:
            if error.code != 409:
                raise RefusedError(f"{what} was refused: {error}"[:MAX_MESSAGE]) from error
            path = f"{self._core}/{plural}/{manifest['metadata']['name']}"
            if owner_uid(await self._api.request("GET", path)) != self._meta.uid:
                message = f"{what} already exists and is not this job's: delete it, or rename the job."
                raise RefusedError(message) from error

    async def _post(self, events: list[Event]) -> None:
        meta = self._meta
        subject = {"apiVersion": API_VERSION, "kind": KIND, "name": meta.name, "namespace": meta.namespace}
        for event in events:
            logger.info("%s/%s: %s", meta.namespace, meta.name, event.message)
            now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            body = {
                "metadata": {"generateName": f"{meta.name}."},
                "involvedObject": {**subject, "uid": meta.uid},
                "type": "Warning" if event.warning else "Normal",
                "reason": event.reason,
                "message": event.message,
                "source": {"component": "keepstep"},
                "firstTimestamp": now,
                "lastTimestamp": now,
                "count": 1,
            }
            try:
                await self._api.request("POST", f"{self._core}/events", body)
            except TRANSIENT_ERRORS as error:
                logger.warning("%s/%s: an event was not posted: %r", meta.namespace, meta.name, error)


async def _unless_missing(request: Awaitable[Json]) -> Json | None:
    try:
        return await request
    except ApiError as error:
        if error.code != 404:
            raise
        return None


async def _all(requests: Iterable[Awaitable[None]]) -> None:
    """Let every request end before raising, so that none overlaps the job's next pass."""
    for result in await asyncio.gather(*requests, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
