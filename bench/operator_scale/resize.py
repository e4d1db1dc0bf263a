"""An elastic job of simulated pods loses one, and goes on without it."""

import asyncio
import resource
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple
from urllib.request import urlopen

import aiohttp

from bench.case import Figures, Sides
from bench.operator_scale import controllers
from bench.operator_scale.cluster import Cluster, fresh_cluster
from bench.operator_scale.jobs import elastic_job, manifests
from bench.operator_scale.pods import PATCH, SimulatedPods
from bench.operator_scale.sides import CPU, MEMORY
from bench.operator_scale.usage import cpu_seconds, peak_megabytes
from keepstep.protocol.names import API_VERSION, JOB_PLURAL
from keepstep_client.local.native.api_server import LOOPBACK

RESIZE = "until the last Start, s"
PAUSE = "of that from the first stop, s"
WRITES = "API writes"
REQUESTS = "requests to agents, per pod"
PASSES = "passes"

LONGEST_SECONDS = 200
LOOK_SECONDS = 0.25
_PASSES_METRIC = "keepstep_operator_reconcile_duration_seconds_count "


class Loss(NamedTuple):
    """Of one pod, in a job that began with so many."""

    pods: int
    notice: bool = True


class ShrinkingJob:
    """It has one pod fewer after each loss."""

    def __init__(
        self, cluster: Cluster, api: aiohttp.ClientSession, pid: int, metrics: str, size: int
    ) -> None:
        self._cluster, self._api, self._pid, self._metrics, self._size = cluster, api, pid, metrics, size
        self._namespace = f"bench-{secrets.token_hex(3)}"
        self._jobs = f"/apis/{API_VERSION}/namespaces/{self._namespace}/{JOB_PLURAL}"
        first_address = IPv4Address(f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}.1")
        self._pods = SimulatedPods(api, self._namespace, size, first_address)

    async def start(self) -> None:
        (await self._api.post("/api/v1/namespaces", json={"metadata": {"name": self._namespace}})).close()
        self._running = asyncio.create_task(self._pods.run())
        (await self._api.post(self._jobs, json=manifests(elastic_job, 1, self._size)[0])).close()
        await self._pods.next_start()
        patch = {"spec": {"roles": {"worker": {"minReplicas": 1}}}}
        (await self._api.patch(f"{self._jobs}/job-0", json=patch, headers=PATCH)).close()
        await self._await_calm()

    async def lose_a_pod(self, *, notice: bool) -> Figures:
        pods = self._pods
        victim, size = next(iter(pods.running.values())), len(pods.running)
        attempt, requests = victim.report.attempt, pods.requests.total()
        writes, passes, cpu = self._cluster.writes(), self._passes(), cpu_seconds(self._pid)
        began = time.monotonic()
        await (pods.evict(victim) if notice else pods.kill(victim))
        started = await pods.next_start()
        figures = {
            RESIZE: started - began,
            PAUSE: started - pods.stopped_at[attempt],
            CPU: cpu_seconds(self._pid) - cpu,
            REQUESTS: (pods.requests.total() - requests) / size,
            PASSES: self._passes() - passes,
        }
        await pods.remove(victim)
        await self._await_calm()
        return {**figures, WRITES: self._cluster.writes() - writes, MEMORY: peak_megabytes(self._pid)}

    async def _await_calm(self) -> None:
        """Until status says that all pods train, and the operator has nothing left to do."""
        while True:
            cpu = cpu_seconds(self._pid)
            await asyncio.sleep(LOOK_SECONDS)
            async with self._api.get(f"{self._jobs}/job-0") as answer:
                status = (await answer.json())["status"]
            trains = status["phase"] == "Running" and status["workers"] == len(self._pods.running)
            if trains and cpu_seconds(self._pid) - cpu < LOOK_SECONDS / 10:
                return

    def _passes(self) -> float:
        with urlopen(self._metrics) as answer:
            return float(answer.read().decode().partition(f"\n{_PASSES_METRIC}")[2].split()[0])


@contextmanager
def shrinking_jobs(losses: Mapping[str, Loss]) -> Iterator[Sides]:
    """One job for each size, under one operator."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with fresh_cluster() as cluster:
        env = controllers.install_chart(cluster)
        metrics = f"http://{LOOPBACK}:{env['KEEPSTEP_METRICS_PORT']}/metrics"
        with controllers.operator(cluster, env) as pid, asyncio.Runner() as runner:
            api = runner.run(_connect(cluster))

            def lose_a_pod(job: ShrinkingJob, *, notice: bool) -> Figures:
                return runner.run(asyncio.wait_for(job.lose_a_pod(notice=notice), LONGEST_SECONDS))

            try:
                jobs = {
                    each.pods: ShrinkingJob(cluster, api, pid, metrics, each.pods) for each in losses.values()
                }
                for job in jobs.values():
                    runner.run(asyncio.wait_for(job.start(), LONGEST_SECONDS))
                yield {
                    side: partial(lose_a_pod, jobs[each.pods], notice=each.notice)
                    for side, each in losses.items()
                }
            finally:
                runner.run(_disconnect(api))


async def _connect(cluster: Cluster) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        f"https://{LOOPBACK}:{cluster.server.port}",
        connector=aiohttp.TCPConnector(ssl=cluster.server.tls),
        timeout=aiohttp.ClientTimeout(),
        read_bufsize=2**20,
        raise_for_status=True,
    )


async def _disconnect(api: aiohttp.ClientSession) -> None:
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await api.close()
