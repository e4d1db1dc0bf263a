"""Asks the agents how far they are. Nothing waits for an answer, and no decision needs one."""

import asyncio

import aiohttp

from keepstep.protocol.names import AGENT_PORT
from keepstep.protocol.records import Report
from keepstep_operator.manifests.naming import EVALUATOR, leader
from keepstep_operator.planning.decision import Observed
from keepstep_operator.planning.pods import Pod
from keepstep_operator.planning.reports import MAX_REPORT_BYTES, parse_report
from keepstep_operator.runtime.cache import Cache

INTERVAL_SECONDS = 2
TIMEOUT = aiohttp.ClientTimeout(total=3)


async def poll_agents(cache: Cache) -> None:
    asking: set[str] = set()

    async def refresh(pod: Pod) -> None:
        cache.put_report(pod, await ask(session, f"http://{pod.url_host}:{AGENT_PORT}/status"))
        asking.remove(pod.uid)

    connector = aiohttp.TCPConnector(limit=256)
    async with aiohttp.ClientSession(connector=connector) as session, asyncio.TaskGroup() as tasks:
        while True:
            for pod in (pod for observed in cache.observe_all() for pod in _worth_asking(observed)):
                if pod.uid not in asking:
                    asking.add(pod.uid)
                    tasks.create_task(refresh(pod))
            await asyncio.sleep(INTERVAL_SECONDS)


def _worth_asking(observed: Observed) -> list[Pod]:
    """Leader and evaluator speak for the job; the others while they restore, or may be the one that saves."""

    def in_between(pod: Pod) -> bool:
        report = observed.live_reports.get(pod.uid)
        return (
            report is not None
            and report.resumed_step is not None
            and pod.attempt == observed.job.status.attempt
        )

    alive = (pod for pod in observed.pods if pod.ip and not (pod.terminal or pod.gone))
    return [pod for pod in alive if pod.slot in (leader(observed.job), EVALUATOR) or not in_between(pod)]


async def ask(session: aiohttp.ClientSession, url: str) -> Report | None:
    try:
        async with session.get(
            url, timeout=TIMEOUT, allow_redirects=False, auto_decompress=False
        ) as response:
            if response.status != 200 or not 0 < (response.content_length or 0) <= MAX_REPORT_BYTES:
                return None
            return parse_report(await response.read())
    except (aiohttp.ClientError, TimeoutError):
        return None
