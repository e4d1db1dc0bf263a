"""Asks the agents how far they are. No job fails or succeeds for lack of an answer.

Each pod that is worth asking has a task, so nothing scans all pods and no agent waits for another job's. An
agent holds the request until it has news, so a longer interval means fewer requests and no later answers.
"""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

import aiohttp

from keepstep.protocol.names import ASSIGNMENT_ROUTE, KEY_HEADER, STATUS_ROUTE
from keepstep.protocol.records import Action, Activity, Report, checksum_of, origin_of
from keepstep.protocol.status import ConditionType
from keepstep_operator.manifests.naming import EVALUATOR
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.reports import MAX_REPORT_BYTES, parse_report
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.runtime import metrics
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.watches.cache import Cache
from keepstep_operator.runtime.watches.redelivery import Redelivery, is_behind

INTERVAL_SECONDS = 2
HURRIED_INTERVAL_SECONDS = 0.5
# A pod that takes longer over its assignment is no longer hurried.
HURRIED_SECONDS = 60
TIMEOUT_SECONDS = 3
SILENCE_SECONDS = 10
REQUESTS_PER_JOB = 8
LONGEST_HOLD_SECONDS = 60
# An agent that always has news gets no more of the operator than these allow.
SHORTEST_SECONDS = 0.05
MOST_NEWS = 8
# For so many requests to a leader, one goes to another of its job's pods, which take turns.
ROTATION = 5


@dataclass(frozen=True)
class Delivery:
    """An assignment with its stamp, and the key to the pod's lock."""

    text: str
    key: str


@dataclass
class _Poll:
    # The checksum of the pod's assignment.
    told: int | None = None
    # It goes with the next request.
    delivery: Delivery | None = None
    # The checksum of the last one that the agent did not take.
    missed: int | None = None
    # Its agent has answered, or has been silent for long enough to say so.
    asked: bool = False
    # How many answers in a row had any.
    news: int = 0
    hurried_until: float = 0
    silent_since: float | None = None
    # Ends the present request or pause.
    limit: asyncio.Timeout | None = None
    # It is to be asked once more, even if it is not worth following.
    is_due: bool = False
    # Of a leader's: how often it has been asked, and how many turns the others have had.
    requests: int = 0
    turns: int = 0

    def hurry(self, told: int | None) -> None:
        """For a new assignment."""
        self.told, self.hurried_until = told, time.monotonic() + HURRIED_SECONDS
        if self.limit and not self.limit.expired():
            self.limit.reschedule(0)


class AgentPoller:
    def __init__(
        self, api: Api, cache: Cache, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup
    ) -> None:
        self._api, self._cache, self._session, self._tasks = api, cache, session, tasks
        self._polls: dict[str, _Poll] = {}
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def track(self, observed: Observed) -> set[str]:
        """Returns the UIDs of the pods whose lack of a report means nothing yet."""
        unasked, due = set(), self._due(observed)
        for pod in observed.pods:
            report = observed.live_reports.get(pod.uid)
            if not (pod.uid in due or _worth_asking(observed.job, pod, report)):
                continue
            poll = self._poll_of(pod)
            poll.is_due |= pod.uid in due
            if poll.told != pod.assignment_checksum:
                poll.hurry(pod.assignment_checksum)
            if not poll.asked:
                unasked.add(pod.uid)
        return unasked

    def unanswered(self, observed: Observed) -> set[str]:
        """An agent that has just exited refuses at once, and its kubelet needs a moment to say why."""
        limit, polls = time.monotonic() - TIMEOUT_SECONDS, self._polls
        since = {pod.uid: polls[pod.uid].silent_since for pod in observed.pods if pod.uid in polls}
        return {uid for uid, each in since.items() if each and each <= limit}

    def takes(self, pod: Pod, lock: str) -> bool:
        """Whether its agent answers, and has said that it takes assignments from the holder of that key."""
        poll, report = self._polls.get(pod.uid), self._cache.report(pod)
        is_doubtful = self.has_missed(pod) or (poll and poll.silent_since)
        return bool(report and report.assignment_lock == lock and not is_doubtful)

    def deliver(self, pod: Pod, delivery: Delivery) -> None:
        """If that fails, the job is woken and the pod `has_missed` it."""
        poll = self._poll_of(pod)
        poll.delivery = delivery
        poll.hurry(checksum_of(delivery.text))

    def has_missed(self, pod: Pod) -> bool:
        return (poll := self._polls.get(pod.uid)) is not None and poll.missed == pod.assignment_checksum

    def _poll_of(self, pod: Pod) -> _Poll:
        if (poll := self._polls.get(pod.uid)) is None:
            poll = self._polls[pod.uid] = _Poll(asked=self._cache.report(pod) is not None)
            self._tasks.create_task(self._follow(pod.job_uid, pod.uid, poll))
        return poll

    def _due(self, observed: Observed) -> set[str]:
        """The UIDs of pods that may have a stall, a note or a doubt which their leader has not."""
        job, reports = observed.job, observed.live_reports
        running = [pod for pod in observed.trainers if pod.ip and not (pod.terminal or pod.gone)]
        # To call a stall a hang takes the current word of all. A pod that only serves always tells of one.
        heard = (reports[pod.uid] for pod in running if pod.uid in reports)
        if any(each.stall_seconds and each.activity != Activity.SERVING for each in heard):
            return {pod.uid for pod in running}
        pods = dict(observed.pods_of(job.status.attempt))
        first = pods.pop(job.leader, None)
        poll, report = (self._polls.get(first.uid), reports.get(first.uid)) if first else (None, None)
        # Any one of them may be the first to tell that the leader's node is gone.
        if job.is_elastic and poll and poll.silent_since:
            return {pod.uid for pod in running}
        others = [pod.uid for pod in pods.values() if pod.uid in reports and not (pod.terminal or pod.gone)]
        if not (poll and report and report.activity and others):
            return set()
        due = set()
        if report.inexact == "" and job.status.condition(ConditionType.EXACT) is None:
            due = {uid for uid in others if reports[uid].inexact is None}
        if poll.requests >= ROTATION:
            due.add(others[poll.turns % len(others)])
            poll.requests, poll.turns = 0, poll.turns + 1
        return due

    async def _follow(self, job_uid: str, uid: str, poll: _Poll) -> None:
        turns = self._turns.setdefault(job_uid, asyncio.Semaphore(REQUESTS_PER_JOB))
        redelivery = Redelivery(self._api)
        while (
            (job := self._cache.job(job_uid))
            and (pod := self._cache.pod(job_uid, uid))
            and (
                poll.is_due
                or poll.delivery
                or poll.missed == pod.assignment_checksum
                or _worth_asking(job, pod, self._cache.report(pod))
            )
        ):
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as poll.limit:
                    await self._take_turn(job, pod, poll, turns, redelivery)
        del self._polls[uid]

    async def _take_turn(
        self, job: TrainingJob, pod: Pod, poll: _Poll, turns: asyncio.Semaphore, redelivery: Redelivery
    ) -> None:
        """One request, and the pause after it."""
        known, began = self._cache.report(pod), time.monotonic()
        holds = known is not None and known.attempt is not None and _is_awaited(job, pod, poll, known)
        poll.is_due, poll.requests = False, poll.requests + 1
        async with nullcontext() if holds or poll.delivery or _speaks_for(job, pod) else turns:
            report = await self._refresh(pod, poll, known if holds else None)
        if (
            now := self._cache.pod(pod.job_uid, pod.uid)
        ) and now.assignment_checksum == pod.assignment_checksum:
            await redelivery.check(pod, report, began)
        pause = self._pause(pod, poll, self._cache.report(pod))
        if (
            report
            and report.attempt is not None
            and (holds or known is None)
            and _is_awaited(job, pod, poll, report)
        ):
            has_news = (known is None or report.milestone != known.milestone) and poll.news < MOST_NEWS
            poll.news = poll.news + 1 if has_news else 0
            pause = (SHORTEST_SECONDS if has_news else pause) - (time.monotonic() - began)
        await asyncio.sleep(pause)

    async def _refresh(self, pod: Pod, poll: _Poll, after: Report | None) -> Report | None:
        began, hold, query = time.monotonic(), 0.0, ""
        # A replica that may have lost the Lease tells no pod anything.
        delivery = poll.delivery if poll.delivery and self._api.may_write() else None
        if after:
            # Only the answer shows that an assignment has arrived.
            hold = (
                HURRIED_INTERVAL_SECONDS
                if delivery
                else min(self._pause(pod, poll, after), LONGEST_HOLD_SECONDS)
            )
            query = f"?after={after.milestone}&hold={round(hold * 1000)}"
        route = ASSIGNMENT_ROUTE if delivery else STATUS_ROUTE
        report = await ask(
            self._session, f"http://{pod.url_host}:{pod.ports.agent}{route}{query}", hold, delivery
        )
        if report and report.origin not in (None, origin_of(pod.job_uid, *pod.slot)):
            report = None  # a lost pod's address may have gone to another
        metrics.AGENT_POLLS.labels("answered" if report else "failed").inc()
        if delivery and delivery is poll.delivery:
            poll.delivery = None
            if report is None or report.assignment_checksum != checksum_of(delivery.text):
                poll.missed = checksum_of(delivery.text)
                self._cache.wake(pod.job_uid)
        if pod.default_shards and (report is None or poll.silent_since):
            self._cache.wake(pod.job_uid)
        # An agent that was asked to hold a request for long has not been silent for all that time.
        since = max(began, min(began + hold, time.monotonic()) - INTERVAL_SECONDS)
        poll.silent_since = None if report else poll.silent_since or since
        if poll.silent_since and time.monotonic() - poll.silent_since < SILENCE_SECONDS:
            return None
        self._cache.put_report(pod, report)
        if not poll.asked:
            poll.asked = True
            self._cache.wake(pod.job_uid)
        return report

    def _pause(self, pod: Pod, poll: _Poll, report: Report | None) -> float:
        hurried = time.monotonic() < poll.hurried_until and not _has_obeyed(pod, report)
        pause = interval(self._cache.unfinished_jobs, len(self._polls), hurried=hurried)
        in_doubt = poll.silent_since and (report or not poll.asked)
        return min(pause, SILENCE_SECONDS / 2) if in_doubt else pause


def interval(jobs: int, pods: int, *, hurried: bool) -> float:
    """Keeps to 20 running jobs a second, and to 100 requests, or 200 for pods that a restart waits for."""
    if hurried:
        return max(HURRIED_INTERVAL_SECONDS, pods / 200)
    return max(INTERVAL_SECONDS, jobs / 20, pods / 100)


def _speaks_for(job: TrainingJob, pod: Pod) -> bool:
    """An elastic job's second member tells at once that the first is lost."""
    return pod.slot in (*job.members[: 1 + job.is_elastic], EVALUATOR)


def _has_obeyed(pod: Pod, report: Report | None) -> bool:
    """Whether it has done all that its assignment asks, and so holds no restart up."""
    if not (report and (told := pod.assignment)) or report.preparing or pod.deleted:
        return False
    if told.successor and not (report.successor == told.successor and report.ready):
        return False
    if told.action == Action.STOP:
        return report.outcome is not None and report.stored
    has_resumed = report.attempt in (None, told.attempt) and report.resumed_step is not None
    return told.action != Action.START or (has_resumed and report.activity != Activity.STARTING)


def _is_awaited(job: TrainingJob, pod: Pod, poll: _Poll, report: Report) -> bool:
    """Whether its news are wanted at once. The others are only asked now and then."""
    return poll.is_due or _speaks_for(job, pod) or not _has_obeyed(pod, report)


def _worth_asking(job: TrainingJob, pod: Pod, report: Report | None) -> bool:
    """Besides leader and evaluator, those that restore, have trouble, may be saving, or are late."""
    if not pod.ip or pod.terminal or pod.gone:
        return False
    if is_behind(pod, report) or any(each.finished for each in job.status.attempts[-1:]):
        return True
    is_current = report and report.attempt in (None, pod.attempt)
    settled = report and is_current and report.resumed_step is not None and not report.storage_error
    return (
        _speaks_for(job, pod) or not settled or pod.action == Action.STOP or pod.attempt < job.status.attempt
    )


def agent_session() -> aiohttp.ClientSession:
    # A limit on connections would be shared by all jobs, and silent agents would use it up.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    return aiohttp.ClientSession(
        connector=connector, cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
    )


async def ask(
    session: aiohttp.ClientSession, url: str, hold: float = 0, delivery: Delivery | None = None
) -> Report | None:
    timeout = aiohttp.ClientTimeout(total=hold + TIMEOUT_SECONDS, sock_connect=TIMEOUT_SECONDS)
    method, headers, body = (
        ("PUT", {KEY_HEADER: delivery.key}, delivery.text) if delivery else ("GET", None, None)
    )
    try:
        async with session.request(
            method, url, headers=headers, data=body, timeout=timeout, allow_redirects=False
        ) as response:
            size = response.content_length or 0
            if response.status != 200 or not 0 < size <= MAX_REPORT_BYTES:
                return None
            return parse_report(await response.content.readexactly(size))
    except Exception:  # whatever a pod's bytes make the HTTP parser raise must not end the operator
        return None
