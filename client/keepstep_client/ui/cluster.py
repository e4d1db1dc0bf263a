"""The page's documents about a cluster, which it reads with the user's own rights."""

import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from keepstep.protocol.names import JOB_PLURAL, SWEEP_PLURAL
from keepstep_client.checkpoints.locating import locate
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json, Kubectl
from keepstep_client.logs import Logs
from keepstep_client.status import JobStatus, SweepStatus
from keepstep_client.ui.documents import jobs, stored, sweeps
from keepstep_client.ui.feeds import Feeds, Reading
from keepstep_client.ui.sources import changes, logs, progress, stores, watches
from keepstep_client.ui.sources.progress import Progress

T = TypeVar("T")
U = TypeVar("U")


class Cluster:
    def __init__(self, feeds: Feeds, kubectl: Kubectl, endpoint: str | None) -> None:
        self._feeds, self._kubectl, self._endpoint = feeds, kubectl, endpoint
        self._context = kubectl.context
        with suppress(KeepstepError):  # the views say what is wrong
            self._context = self._context or kubectl.run("config", "current-context").strip()

    def about(self) -> Reading[Json]:
        return Reading({"shows": "cluster", "context": self._context})

    def jobs(self) -> Reading[Json]:
        return self._listed(JOB_PLURAL, lambda raw: jobs.row(JobStatus(raw)))

    def sweeps(self) -> Reading[Json]:
        return self._listed(SWEEP_PLURAL, lambda raw: sweeps.row(SweepStatus(raw)))

    def job(self, namespace: str, name: str) -> Reading[Json]:
        def document(found: Progress) -> Json:
            return jobs.details(found.moment, found.curves, time.time()) if found.moment else {"gone": True}

        return _mapped(self._progress(namespace, name), document)

    def sweep(self, namespace: str, name: str) -> Reading[Json]:
        source = partial(watches.watch, self._kubectl, SWEEP_PLURAL, namespace, name)
        reading = self._feeds.read((SWEEP_PLURAL, namespace, name), source)
        return _mapped(
            reading, lambda found: sweeps.details(SweepStatus(found[0])) if found else {"gone": True}
        )

    def stored(self, namespace: str, name: str) -> Reading[bytes]:
        """Also of a job that was deleted, if its run can be found."""
        if (found := self._progress(namespace, name)).value is None:
            return Reading(error=found.error)
        kubectl, job = self._kubectl.within(namespace), self._status(namespace, name)
        if job and "run" not in job.raw.get("status", {}):
            return Reading(stored.NOTHING)

        def version() -> Hashable:
            status = now.raw.get("status", {}) if (now := self._status(namespace, name)) else {}
            return repr([status.get(each) for each in ("phase", "checkpoint", "bestCheckpoint", "model")])

        read = partial(stores.read, name, kubectl, self._endpoint)
        source = partial(changes.on_change, version, lambda: stored.encoded(read()))
        return self._feeds.read(("stored", namespace, name, _uid(job)), source)

    def logs(self, namespace: str, name: str, slot: str) -> Reading[Json]:
        if (job := self._status(namespace, name)) is None:
            return Reading(error=self._progress(namespace, name).error)
        kubectl = self._kubectl.within(namespace)
        store = partial(locate, name, kubectl, self._endpoint)
        reader = partial(Logs, kubectl, store, None if slot == "all" else slot, agent=False)
        source = partial(logs.tail, reader, partial(self._status, namespace, name))
        return _mapped(self._feeds.read(("logs", _uid(job), slot), source), logs.Tail.document)

    def _listed(self, plural: str, row: Callable[[Json], Json]) -> Reading[Json]:
        def document(found: watches.Listing) -> Json:
            return {
                "namespace": found.namespace,
                "refused": found.refused,
                "rows": list(map(row, found.items)),
            }

        return _mapped(self._feeds.read(plural, partial(watches.listings, self._kubectl, plural)), document)

    def _progress(self, namespace: str, name: str) -> Reading[Progress]:
        source = partial(progress.follow, self._kubectl.within(namespace), name)
        return self._feeds.read((JOB_PLURAL, namespace, name), source)

    def _status(self, namespace: str, name: str) -> JobStatus | None:
        found = self._progress(namespace, name).value
        return found.moment.job if found and found.moment else None


def _uid(job: JobStatus | None) -> str | None:
    """A job that is run again under its name has nothing in common with the last."""
    return str(job.raw["metadata"]["uid"]) if job else None


def _mapped(reading: Reading[T], document: Callable[[T], U]) -> Reading[U]:
    return Reading(None if reading.value is None else document(reading.value), reading.error)
