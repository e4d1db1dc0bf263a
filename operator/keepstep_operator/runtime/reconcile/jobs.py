"""One pass over one job: observe, plan, apply."""

import asyncio
import logging
from dataclasses import replace
from datetime import UTC, datetime

from keepstep.protocol.names import JOB_KIND, SWEEP_KIND
from keepstep_operator.planning.decision import Decision
from keepstep_operator.planning.lifecycle.warm_start import is_unpinned
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.planning.planner import plan
from keepstep_operator.planning.scheduling.kueue import plan_orphans
from keepstep_operator.resource.job import Metadata, TrainingJob
from keepstep_operator.resource.sweep import TrainingSweep
from keepstep_operator.runtime import logs, metrics
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.reconcile.apply import Applier, UnseenPods, change_pods
from keepstep_operator.runtime.reconcile.assigning import Assigner
from keepstep_operator.runtime.reconcile.queue import RequestBudget, WorkQueue
from keepstep_operator.runtime.reconcile.reconciler import Reconciler
from keepstep_operator.runtime.reconcile.subject import RefusedError, path_of
from keepstep_operator.runtime.watches.agents import AgentPoller
from keepstep_operator.runtime.watches.cache import Cache
from keepstep_operator.runtime.watches.capacity import Capacity
from keepstep_operator.runtime.watches.stuck_pods import StuckPods
from keepstep_operator.settings import Settings

# Building the pods of a larger job would keep the event loop from the Lease and from other jobs.
LARGE_JOB_PODS = 100
# Between two passes over such a job. Its reports gather meanwhile, and do not cause a pass each.
REST_SECONDS_PER_POD = 0.0001
# Events expire, after an hour by default.
REPEAT_SECONDS = 1800

logger = logging.getLogger(__name__)


class JobReconciler(Reconciler):
    kind = JOB_KIND

    def __init__(
        self,
        api: Api,
        cache: Cache,
        queue: WorkQueue,
        settings: Settings,
        agents: AgentPoller,
        stuck: StuckPods,
    ) -> None:
        super().__init__(api, cache, queue, settings)
        self._agents, self._stuck, self.capacity = agents, stuck, Capacity(api, cache, settings)
        self._budget, self._unseen = RequestBudget(), UnseenPods()
        self._assigner = Assigner(api, cache, agents)

    def _find(self, uid: str) -> Metadata | None:
        return self._cache.in_view(uid)

    def _note_refusal(self, uid: str, refusal: str) -> None:
        self._cache.put_refusal(uid, refusal)

    async def _reconcile(self, uid: str, job: Metadata | None) -> None:
        with metrics.RECONCILE_SECONDS.time():
            await (self._reconcile_job(job) if job else self._release_orphans(uid))
        if (size := len(known.slots) if (known := self._cache.job(uid)) else 0) > LARGE_JOB_PODS:
            await asyncio.sleep(size * REST_SECONDS_PER_POD)

    async def _reconcile_job(self, job: Metadata) -> None:
        uid = job.uid
        logs.about(job)
        if trouble := self._cache.take_trouble(uid):
            metrics.ERRORS.labels("job").inc()
            await self._tell(job, trouble)
            self._queue.add_after(uid, REPEAT_SECONDS)
        if (observed := self._cache.observe(uid)) is None:
            return
        logs.about(job, attempt=observed.job.status.attempt)
        observed = replace(
            observed,
            unasked=self._agents.track(observed),
            unanswered=self._agents.unanswered(observed),
            warnings=self._stuck.track(observed),
            source=await self._source_of(observed.job),
        )
        decision = await self._plan(self.capacity.add_to(observed))
        logs.about(job, attempt=(decision.status or observed.job.status).attempt)
        logger.debug("States: %s", " > ".join(decision.states))
        applier = Applier(self._api, self._cache, self._budget, self._unseen, self._assigner, observed.job)
        decision.assign += self._assigner.undelivered(observed, decision)
        try:
            await applier.apply(self._unseen.leave_out(decision, observed))
        except RefusedError:
            # An elastic job trains on, for as long as a quota refuses its newcomers.
            if observed.job.is_elastic:
                self._cache.forget_gone(observed.pods)
            raise
        self._cache.forget_gone(observed.pods)
        self._cache.put_refusal(uid, None)
        self._schedule(uid, decision)

    async def _release_orphans(self, uid: str) -> None:
        pods = self._cache.orphans(uid)
        if not any(pod.workload and pod.deleted for pod in pods):
            return
        path = path_of(JOB_KIND, pods[0].namespace, pods[0].job_name)
        namesake = await self._api.unless_missing("GET", path)
        if namesake and namesake["metadata"]["uid"] == uid:
            return
        decision = plan_orphans(pods, now=datetime.now(UTC))
        await self._budget.run(change_pods(self._api, decision))
        self._schedule(uid, decision)

    async def _plan(self, observed: Observed) -> Decision:
        if len(observed.job.slots) > LARGE_JOB_PODS:
            return await asyncio.to_thread(plan, observed, self._settings, datetime.now(UTC))
        return plan(observed, self._settings, datetime.now(UTC))

    async def _source_of(self, job: TrainingJob) -> TrainingJob | TrainingSweep | None:
        """From the API server: just after a start, the cache lacks jobs that exist."""
        request = job.spec.warm_start if is_unpinned(job) and not job.status.is_over else None
        if not (request and (name := request.job or request.sweep)):
            return None
        path = path_of(JOB_KIND if request.job else SWEEP_KIND, job.metadata.namespace, name)
        found = await self._api.unless_missing("GET", path)
        return (TrainingJob if request.job else TrainingSweep).model_validate(found) if found else None
