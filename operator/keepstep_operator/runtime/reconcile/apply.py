"""Carries out a decision, and makes none of its own."""

import asyncio
from collections.abc import Awaitable, Iterator
from dataclasses import replace
from itertools import chain

from keepstep.protocol.names import JOB_KIND
from keepstep_operator.manifests.gang import DIALECTS
from keepstep_operator.manifests.kueue import RETRIABLE_ANNOTATION
from keepstep_operator.manifests.naming import LAST_ATTEMPT_ANNOTATION, RELEASED_ANNOTATION
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.observed.pods import HALT_SECONDS, Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.resource.base import Json
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.kube.pods import delete_pod, patch_pod, patch_pod_status
from keepstep_operator.runtime.reconcile.assigning import Assigner
from keepstep_operator.runtime.reconcile.queue import RequestBudget
from keepstep_operator.runtime.reconcile.subject import RefusedError, Subject
from keepstep_operator.runtime.watches.cache import Cache

# A watch that lags by more may have lost the pod, and its deletion too.
TRUST_SECONDS = 10
_FINAL: Json = {RETRIABLE_ANNOTATION: "false"}
_FAILED: Json = {
    "phase": "Failed",
    "reason": "Abandoned",
    "message": "No kubelet reports this pod's end, which Kueue waits for, so Keepstep did.",
}
_HALTED: Json = {"activeDeadlineSeconds": HALT_SECONDS}


class UnseenPods:
    """The pods that were just created and that the watch has yet to bring, so that none is asked for twice.

    This only saves requests. A name is taken once, so an operator that knows nothing of this is just refused.
    """

    def __init__(self, trust_seconds: float = TRUST_SECONDS) -> None:
        self._trust_seconds = trust_seconds
        self._expiries: dict[tuple[str, str], asyncio.TimerHandle] = {}

    def add(self, job_uid: str, name: str) -> None:
        key = (job_uid, name)
        self._drop(key)
        self._expiries[key] = asyncio.get_running_loop().call_later(self._trust_seconds, self._drop, key)

    def leave_out(self, decision: Decision, observed: Observed) -> Decision:
        uid = observed.job.metadata.uid
        for pod in observed.pods:
            self._drop((uid, pod.name))
        create = [pod for pod in decision.create if (uid, pod["metadata"]["name"]) not in self._expiries]
        if decision.create and not create:
            # These are made for the pods' sake, and before them.
            return replace(decision, create=[], service=None, pod_groups=[])
        return replace(decision, create=create)

    def _drop(self, key: tuple[str, str]) -> None:
        if expiry := self._expiries.pop(key, None):
            expiry.cancel()


class Applier:
    def __init__(
        self,
        api: Api,
        cache: Cache,
        budget: RequestBudget,
        unseen: UnseenPods,
        assigner: Assigner,
        job: TrainingJob,
    ) -> None:
        self._assigner = assigner
        self._api, self._cache, self._budget, self._unseen = api, cache, budget, unseen
        self._meta, self._gang = job.metadata, job.spec.gang
        self._job = Subject(api, JOB_KIND, job.metadata, self._put_job, cache.drop_job)
        self._core = f"/api/v1/namespaces/{self._meta.namespace}"

    async def apply(self, decision: Decision) -> None:
        for name in decision.delete_groups:
            await self._api.unless_missing("DELETE", f"{self._pod_groups()}/{name}")
        await self._budget.run(map(self._record_attempt, decision.record_attempt))
        await self._job.record(decision)
        await self._budget.run(chain(self._assigner.send(decision.assign), change_pods(self._api, decision)))
        if decision.service:
            await self._create(f"{self._core}/services", decision.service)
        for manifest in decision.pod_groups:
            await self._create(self._pod_groups(), manifest)
        if decision.create:
            # The first goes alone, so that a template that is refused costs one request.
            await self._create_pod(decision.create[0])
            await self._budget.run(self._create_pod(pod) for pod in decision.create[1:])
        if decision.expire:
            await self._job.delete()

    async def _record_attempt(self, pod: Pod) -> None:
        await patch_pod(self._api, pod, {LAST_ATTEMPT_ANNOTATION: str(pod.attempt)})
        self._cache.put_attempt(pod)

    def _pod_groups(self) -> str:
        assert self._gang, "only a job with a gang has PodGroups"
        api_version = DIALECTS[self._gang.scheduler].api_version
        return f"/apis/{api_version}/namespaces/{self._meta.namespace}/podgroups"

    async def _create_pod(self, manifest: Json) -> None:
        await self._create(f"{self._core}/pods", manifest)
        self._unseen.add(self._meta.uid, manifest["metadata"]["name"])

    async def _create(self, collection: str, manifest: Json) -> None:
        try:
            await self._job.create(collection, manifest, fieldValidation="Strict")
        except RefusedError as error:
            if error.code != 404 or manifest["kind"] != "PodGroup":
                raise
            definition = f"podgroups.{manifest['apiVersion']}"
            message = f"The cluster has no {definition}: install the scheduler that spec.gang names."
            raise RefusedError(message, error.code) from error

    def _put_job(self, found: Json) -> None:
        if self._cache.job(self._meta.uid):
            self._cache.put_job(TrainingJob.model_validate(found))


def change_pods(api: Api, decision: Decision) -> Iterator[Awaitable[object]]:
    """The requests for the pods that exist, each made only when it is taken."""
    yield from (delete_pod(api, pod) for pod in decision.delete)
    yield from (patch_pod(api, pod, {}, spec=_HALTED) for pod in decision.halt)
    yield from (patch_pod(api, pod, {RELEASED_ANNOTATION: "true"}, spec=_HALTED) for pod in decision.release)
    yield from (patch_pod(api, pod, _FINAL) for pod in decision.mark_final)
    yield from (patch_pod_status(api, pod, _FAILED) for pod in decision.mark_failed)
