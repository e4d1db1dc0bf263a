"""A job's output, across its workers and attempts."""

import heapq
import queue
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from keepstep.protocol import names
from keepstep_client.errors import ClusterError, KeepstepError, NotFoundError
from keepstep_client.kubectl import Kubectl
from keepstep_client.logs import gone
from keepstep_client.logs.pod import LogLine, PodLog
from keepstep_client.status import JobStatus

__all__ = ["LogLine", "Logs"]

# Each takes a process.
MOST_FOLLOWED = 64
_POD_HAS_ENDED = ("Succeeded", "Failed")


class Logs:
    def __init__(
        self,
        kubectl: Kubectl,
        store: gone.OpenStore,
        slot: str | None,
        *,
        agent: bool,
        attempt: int | None = None,
    ) -> None:
        self._kubectl, self._store, self._agent, self._attempt = kubectl, store, agent, attempt
        self._slot = f"{names.WORKER}-{slot}" if slot and slot.isdecimal() else slot
        self._pods: dict[str, PodLog] = {}
        # The slots and attempts of which there has been a line.
        self._heard: set[tuple[str, int]] = set()
        self._arrived: queue.SimpleQueue[LogLine] = queue.SimpleQueue()

    def so_far(self, job: JobStatus, tail: int | None) -> list[LogLine]:
        with ThreadPoolExecutor(8) as pool:
            timed = heapq.merge(*pool.map(PodLog.read, self._list(job)), key=lambda each: each[0])
        live = self._noted(line for _, line in timed)
        lines = [*self._of_gone_pods(job, ()), *live]
        roles = job.raw["spec"]["roles"].items()
        slots = (f"{name}-{index}" for name, role in roles for index in range(role["replicas"]))
        if not (lines or any(map(self._wants, slots))):
            raise KeepstepError(f"{job.name} has no {self._slot}. Name a role or a slot, such as worker-0.")
        if self._attempt and self._attempt > (current := job.raw.get("status", {}).get("attempt", 1)):
            warnings.warn(f"{job.name} has only come to attempt {current}.", stacklevel=1)
        return lines if tail is None else _last(lines, tail)

    def of_deleted_job(self, missing: NotFoundError, tail: int | None) -> list[LogLine]:
        if self._agent:
            raise missing
        try:
            lines = gone.of_deleted_job(self._store, lambda slot, _: self._wants(slot))
        except KeepstepError as error:
            raise NotFoundError(str(error), missing.reason) from None
        return self._noted(lines) if tail is None else _last(self._noted(lines), tail)

    def as_they_come(self, statuses: Iterable[JobStatus]) -> Iterator[LogLine]:
        before = None
        try:
            for job in statuses:
                with suppress(ClusterError):  # an outage, which `statuses` puts a limit to
                    listed = self._list(job)
                    if job.is_over:
                        yield from self._last_words(job, listed)
                        return
                    if len(listed) > MOST_FOLLOWED:
                        raise KeepstepError(
                            f"{len(listed)} pods are too many to follow: name a role or a slot."
                        )
                    yield from self._news()
                    # A pod may have come and gone since the last look.
                    if before != (before := (listed, len(gone.cut_short(job)))):
                        yield from self._of_gone_pods(job, listed)
                    for pod in listed:
                        pod.follow(self._arrived.put)
                yield from self._news()
        finally:
            self._close()

    def _last_words(self, job: JobStatus, listed: Sequence[PodLog]) -> list[LogLine]:
        self._close()
        live = [*self._news(), *self._noted(line for each in listed for _, line in each.read())]
        return [*self._of_gone_pods(job, ()), *live]

    def _list(self, job: JobStatus) -> list[PodLog]:
        listed = []
        for pod in self._kubectl.items("pods", f"--selector={names.JOB_LABEL}={job.name}"):
            if job.raw["metadata"]["uid"] in (
                each["uid"] for each in pod["metadata"].get("ownerReferences", [])
            ):
                new = PodLog(self._kubectl, job, pod, agent=self._agent)
                log = self._pods.setdefault(pod["metadata"]["uid"], new)
                log.has_ended = pod["status"].get("phase") in _POD_HAS_ENDED
                listed.append(log)
        return [each for each in listed if self._wants(each.slot)]

    def _wants(self, slot: str) -> bool:
        return self._slot in (None, slot, slot.partition("-")[0])

    def _of_gone_pods(self, job: JobStatus, yet_to_speak: Sequence[PodLog]) -> list[LogLine]:
        def is_missing(slot: str, attempt: int) -> bool:
            may_come = any(each.slot == slot and each.made_for <= attempt for each in yet_to_speak)
            return self._wants(slot) and (slot, attempt) not in self._heard and not may_come

        if self._agent:
            return []
        cut = [each for each in self._pods.values() if each.was_cut and each not in yet_to_speak]
        rests = [line for each in cut for line in self._rest_of(each, job)]
        return self._noted([*rests, *gone.lines_of(job, self._store, is_missing)])

    def _rest_of(self, pod: PodLog, job: JobStatus) -> list[LogLine]:
        last = pod.slot, pod.latest[-1].attempt
        tail = gone.lines_of(job, self._store, lambda *which: which == last)
        pod.was_cut = not tail
        return gone.after([each for each in pod.latest if each.attempt == last[1]], tail)

    def _news(self) -> list[LogLine]:
        return self._noted(self._arrived.get() for _ in range(self._arrived.qsize()))

    def _noted(self, lines: Iterable[LogLine]) -> list[LogLine]:
        taken = list(lines)
        self._heard.update((each.slot, each.attempt) for each in taken)
        return [each for each in taken if self._attempt in (None, each.attempt)]

    def _close(self) -> None:
        for pod in self._pods.values():
            pod.close()


def _last(lines: list[LogLine], count: int) -> list[LogLine]:
    left = Counter(each.slot for each in lines)
    kept = []
    for line in lines:
        kept += [line] * (left[line.slot] <= count)
        left[line.slot] -= 1
    return kept
