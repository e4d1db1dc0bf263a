"""Keeps the cache's jobs current from kopf's events, and audits those against a list.

kopf tells neither of a job that was deleted during a gap in its watch, nor that its watch has stalled,
nor that etcd was restored.
"""

import asyncio
import logging

from pydantic import ValidationError

from keepstep.protocol.names import API_VERSION, JOB_PLURAL
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import Metadata, TrainingJob
from keepstep_operator.runtime import metrics
from keepstep_operator.runtime.health import Health
from keepstep_operator.runtime.kube.api import (
    TRANSIENT_ERRORS,
    Api,
    check_not_rewound,
    code_of,
    collection,
    version_of,
)
from keepstep_operator.runtime.kube.reflector import FORBIDDEN_RETRY_SECONDS, RETRY_SECONDS, STALLED_SECONDS
from keepstep_operator.runtime.logs import ErrorLog
from keepstep_operator.runtime.watches.cache import Cache

AUDIT_SECONDS = 20

logger = logging.getLogger(__name__)


class JobWatch:
    def __init__(self, api: Api, cache: Cache, health: Health) -> None:
        self._api, self._cache, self._health = api, cache, health
        # By UID, the last version that kopf brought. The cache's may be the answer to our own write.
        self._heard: dict[str, int] = {}
        # The latest version that kopf or a list has shown, from which a watch may be going on.
        self._revision = 0

    def take(self, event: Json) -> None:
        metadata = Metadata.model_validate(event["object"]["metadata"])
        self._revision = max(self._revision, int(metadata.resource_version))
        if event["type"] == "DELETED":
            self._cache.drop_job(metadata.uid)
            return
        self._heard[metadata.uid] = int(metadata.resource_version)
        known = self._cache.job(metadata.uid)
        if known and known.metadata.resource_version == metadata.resource_version:
            return  # the answer to our own write has brought it
        try:
            self._cache.put_job(TrainingJob.model_validate(event["object"]))
        except ValidationError as error:
            first = error.errors()[0]
            field = ".".join(map(str, first["loc"]))
            trouble = f"The job is left as it is until {field} is corrected: {first['msg']}."
            self._cache.put_unreadable_job(metadata, trouble)

    async def audit(self, scope: str | None) -> None:
        name = "The watch on jobs" + (f" in {scope}" if scope else "")
        up, error_log = metrics.WATCH_UP.labels(JOB_PLURAL, scope or ""), ErrorLog(logger, name)
        earlier: dict[str, int] = {}
        with self._health.watchdog(name, STALLED_SECONDS) as progressed:
            while True:
                try:
                    listed = await self._drop_unlisted(scope)
                except TRANSIENT_ERRORS as error:
                    up.set(0)
                    metrics.ERRORS.labels("watch").inc()
                    error_log.failed(error)
                    if code_of(error) in (403, 429):
                        progressed()  # a restart would bring neither rights nor relief
                    await asyncio.sleep(FORBIDDEN_RETRY_SECONDS if code_of(error) == 403 else RETRY_SECONDS)
                    continue
                error_log.recovered()
                self._health.follows_jobs = True
                keeps_up = all(self._heard.get(uid, 0) >= earlier.get(uid, 0) for uid in listed)
                up.set(keeps_up)
                if keeps_up:
                    progressed()
                earlier = listed
                await asyncio.sleep(AUDIT_SECONDS)

    async def _drop_unlisted(self, scope: str | None) -> dict[str, int]:
        """Returns the versions of the jobs that exist."""
        # Only those from before the list: a job that arrives meanwhile may be too new for it.
        known, revision = self._cache.known_jobs(scope), self._revision
        path = collection(f"/apis/{API_VERSION}", scope, JOB_PLURAL)
        listed: dict[str, int] = {}
        async for page in self._api.pages(path, only_metadata=True):
            listed |= {item["metadata"]["uid"]: version_of(item) for item in page["items"]}
        check_not_rewound("The list of jobs", known=revision, found=version_of(page))
        self._revision = max(self._revision, version_of(page))
        for job in known:
            if job.uid in listed:
                # A restore with --bump-revision moves the list's version on, but not those of the objects.
                subject = f"Job {job.namespace}/{job.name}"
                check_not_rewound(subject, known=int(job.resource_version), found=listed[job.uid])
            else:
                self._cache.drop_job(job.uid)
        self._heard = {uid: version for uid, version in self._heard.items() if self._cache.knows(uid)}
        return listed
