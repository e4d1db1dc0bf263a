"""What the leader runs: the watches that only it needs, and the workers."""

import asyncio

from keepstep_operator.resource.job import Metadata
from keepstep_operator.runtime import metrics
from keepstep_operator.runtime.health import Health
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.reconcile.jobs import JobReconciler
from keepstep_operator.runtime.reconcile.queue import WorkQueue
from keepstep_operator.runtime.reconcile.sweeps import SweepReconciler
from keepstep_operator.runtime.watches.agents import AgentPoller
from keepstep_operator.runtime.watches.cache import Cache
from keepstep_operator.runtime.watches.pods import PodWatch
from keepstep_operator.runtime.watches.stuck_pods import StuckPods
from keepstep_operator.runtime.watches.sweeps import SweepWatch
from keepstep_operator.settings import Settings


class Controller:
    def __init__(self, api: Api, settings: Settings, health: Health) -> None:
        self._api, self._settings, self._health = api, settings, health
        self._queue = WorkQueue()
        # Sweeps have a queue of their own, so that no restart waits for a draw.
        self._sweep_queue: WorkQueue | None = None
        self.cache = Cache(lambda uid: self._queue.add(uid), self._wake_sweep)
        metrics.QUEUE_DEPTH.set_function(lambda: self._queue.depth())

    async def run(self) -> None:
        """One term. Pods are listed only now, so that all that an earlier leader has made is seen."""
        api, cache, settings = self._api, self.cache, self._settings
        self._sweep_queue = WorkQueue()
        sweeps = SweepReconciler(api, cache, self._sweep_queue, settings)
        pod_watches = [PodWatch(api, cache, scope) for scope in settings.scopes]
        sweep_watches = [SweepWatch(api, sweeps.known, scope) for scope in settings.scopes]
        collector = metrics.SweepCollector(sweeps.known.all)
        try:
            with metrics.LEADER.track_inprogress(), metrics.exporting(collector):
                async with asyncio.TaskGroup() as tasks:
                    agents, stuck = AgentPoller(api, cache, tasks), StuckPods(api, cache, tasks)
                    jobs = JobReconciler(api, cache, self._queue, settings, agents, stuck)
                    for part in (jobs, sweeps, *pod_watches, *jobs.capacity.watches, *sweep_watches):
                        tasks.create_task(part.run(self._health))
        finally:
            cache.keep_only_jobs()
            self._queue, self._sweep_queue = WorkQueue(), None

    def _wake_sweep(self, job: Metadata) -> None:
        if self._sweep_queue and job.sweep_uid:
            self._sweep_queue.add(job.sweep_uid)
