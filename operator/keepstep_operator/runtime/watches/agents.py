"""Asks the agents how far they are. No job fails or succeeds for lack of an answer.

Each pod that is worth asking has a task, so nothing scans all pods and no agent waits for another job's. An
agent holds the request until it has news, so a longer interval means fewer requests and no later answers.
"""

import asyncio
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from weakref import WeakValueDictionary

from keepstep.protocol.records import Action, Activity, Report, checksum_of, origin_of
from keepstep.protocol.status import ConditionType
from keepstep_operator.manifests.naming import EVALUATOR
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.snapshot import Observed
from keepstep_operator.resource.job import TrainingJob
from keepstep_operator.runtime import metrics
from keepstep_operator.runtime.kube.api import Api
from keepstep_operator.runtime.watches.asking import TIMEOUT_SECONDS, Delivery, ask
from keepstep_operator.runtime.watches.cache import Cache
from keepstep_operator.runtime.watches.redelivery import Redelivery, is_behind

INTERVAL_SECONDS = 2
HURRIED_INTERVAL_SECONDS = 0.5
# A pod that takes longer over its assignment is no longer hurried.
HURRIED_SECONDS = 60
SILENCE_SECONDS = 10
REQUESTS_PER_JOB = 8
LONGEST_HOLD_SECONDS = 60
# An agent that always has news gets no more of the operator than these allow.
SHORTEST_SECONDS = 0.05
MOST_NEWS = 8
# For so many requests to a leader, one goes to another of its job's pods, which take turns.
ROTATION = 5


@dataclass
class _Poll:
    # The checksum of the pod's assignment, and whether it is being deleted.
    told: tuple[int | None, bool] | None = None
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

    def has_work(self, pod: Pod) -> bool:
        return self.is_due or self.delivery is not None or self.missed == pod.assignment_checksum

    def follow(self, told: tuple[int | None, bool]) -> None:
        if told == self.told:
            return
        self.told, self.news, self.hurried_until = told, 0, time.monotonic() + HURRIED_SECONDS
        if self.limit and not self.limit.expired():
            self.limit.reschedule(0)


class AgentPoller:
    def __init__(self, api: Api, cache: Cache, tasks: asyncio.TaskGroup) -> None:
        self._api, self._cache, self._tasks = api, cache, tasks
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
            poll.follow((pod.assignment_checksum, pod.deleted))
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
        poll.follow((checksum_of(delivery.text), pod.deleted))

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
            and (poll.has_work(pod) or _worth_asking(job, pod, self._cache.report(pod)))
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
        speaks, is_due = _speaks_for(job, pod), poll.is_due
        poll.is_due, poll.requests = False, poll.requests + 1

        def is_awaited(report: Report | None) -> bool:
            """Whether its agent is to hold a request. The others are only asked now and then."""
            can_hold = report is not None and report.attempt is not None
            return can_hold and (speaks or is_due or not _has_obeyed(pod, report))

        # Only the answer shows that an assignment has arrived, so that is not held for long.
        longest = HURRIED_INTERVAL_SECONDS if poll.delivery else LONGEST_HOLD_SECONDS
        hold = min(self._pause(pod, poll, known), longest) if is_awaited(known) else 0
        async with nullcontext() if hold or speaks or poll.delivery else turns:
            report = await self._refresh(pod, poll, known if hold else None, hold)
        now = self._cache.pod(pod.job_uid, pod.uid)
        if now and now.assignment_checksum == pod.assignment_checksum:
            await redelivery.check(pod, report, began)
        if report and is_awaited(report):
            has_news = (known is None or report.milestone != known.milestone) and poll.news < MOST_NEWS
            poll.news = poll.news + 1 if has_news else 0
            await asyncio.sleep(max(0 if has_news else hold, SHORTEST_SECONDS) - (time.monotonic() - began))
        else:
            await asyncio.sleep(self._pause(pod, poll, self._cache.report(pod)))

    async def _refresh(self, pod: Pod, poll: _Poll, after: Report | None, hold: float) -> Report | None:
        # A replica that may have lost the Lease tells no pod anything.
        began, delivery = time.monotonic(), poll.delivery if poll.delivery and self._api.may_write() else None
        report = await ask(pod, after, hold, delivery)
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
    runs = has_resumed and report.activity != Activity.STARTING and report.outcome is None
    return runs or told.action != Action.START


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
