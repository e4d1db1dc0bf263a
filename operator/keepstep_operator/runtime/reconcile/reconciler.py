"""Works off a queue of jobs or of sweeps. Whatever goes wrong in a pass stays with its job or sweep."""

import asyncio
import logging
from abc import ABC, abstractmethod
from datetime import UTC, datetime
from typing import ClassVar

from keepstep.protocol.status import Reason
from keepstep_operator.planning.decision import Decision, Event, SweepDecision
from keepstep_operator.planning.observed.reports import one_line
from keepstep_operator.resource.job import Metadata
from keepstep_operator.runtime import logs, metrics
from keepstep_operator.runtime.events import post_event
from keepstep_operator.runtime.health import Health
from keepstep_operator.runtime.kube.api import TRANSIENT_ERRORS, Api, RewoundError
from keepstep_operator.runtime.reconcile.queue import TurnOverError, WorkQueue
from keepstep_operator.runtime.reconcile.subject import NOUNS, RefusedError, StaleError
from keepstep_operator.runtime.watches.cache import Cache
from keepstep_operator.settings import Settings

LONGEST_RETRY_SECONDS = 20
# After so many in a row, an error of the API server is no longer taken for a passing one.
ERRORS_BEFORE_TELLING = 4
QUIET_SECONDS = 300
# What is created and deleted again while the watch is broken leaves no event to wake its owner.
CREATED_RECHECK_SECONDS = 30
# Every request has a timeout, so a pass that takes this long is stuck in the operator itself.
STUCK_PASS_SECONDS = 300

logger = logging.getLogger(__name__)


class Reconciler(ABC):
    kind: ClassVar[str]

    def __init__(self, api: Api, cache: Cache, queue: WorkQueue, settings: Settings) -> None:
        self._api, self._cache, self._queue, self._settings = api, cache, queue, settings
        self._errors: dict[str, int] = {}
        self._told: set[str] = set()

    @abstractmethod
    def _find(self, uid: str) -> Metadata | None: ...

    @abstractmethod
    async def _reconcile(self, uid: str, subject: Metadata | None) -> None: ...

    @abstractmethod
    def _note_refusal(self, uid: str, refusal: str) -> None:
        """Keeps the API server's words for the next pass to show."""

    async def run(self, health: Health) -> None:
        async def handle(uid: str) -> None:
            with health.watchdog(f"The pass over the {NOUNS[self.kind]} with UID {uid}", STUCK_PASS_SECONDS):
                await self._handle(uid)

        await self._queue.work_off(handle, self._api.write_seconds)

    async def _handle(self, uid: str) -> None:
        errors, subject = self._errors.pop(uid, 0), self._find(uid)
        try:
            await self._reconcile(uid, subject)
        except (StaleError, TurnOverError):
            self._queue.add(uid)
        except RewoundError:
            raise
        except Exception as error:
            await self._note_failure(subject, error, errors + 1)
            self._errors[uid] = errors + 1
            self._queue.add_after(uid, min(0.25 * 2.0 ** min(errors, 16), LONGEST_RETRY_SECONDS))

    async def _note_failure(self, subject: Metadata | None, error: Exception, errors: int) -> None:
        if subject and isinstance(error, RefusedError):
            metrics.ERRORS.labels("refused").inc()
            self._note_refusal(subject.uid, str(error))
            return
        passing = isinstance(error, TRANSIENT_ERRORS)
        metrics.ERRORS.labels("api" if passing else "job").inc()
        if errors == 1:
            logger.warning("The pass will be tried again: %s", logs.describe(error), exc_info=not passing)
        if subject and (not passing or errors >= ERRORS_BEFORE_TELLING):
            trouble = f"The operator cannot handle this {NOUNS[self.kind]}, and keeps trying."
            await self._tell(subject, f"{trouble} {logs.describe(error)}")

    async def _tell(self, subject: Metadata, trouble: str) -> None:
        """Without an event for each retry."""
        if subject.uid not in self._told:
            self._told.add(subject.uid)
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._told.remove, subject.uid)
            event = Event(Reason.RECONCILE_ERROR, one_line(trouble), warning=True)
            await post_event(self._api, subject, event, self.kind)

    def _schedule(self, uid: str, decision: Decision | SweepDecision) -> None:
        pauses: list[float] = [CREATED_RECHECK_SECONDS] if decision.create else []
        if decision.wake_at:
            pauses.append((decision.wake_at - datetime.now(UTC)).total_seconds())
        if pauses:
            self._queue.add_after(uid, min(pauses))
        logger.debug("The pass is done. Seconds until the next: %s", min(pauses, default="no limit"))
