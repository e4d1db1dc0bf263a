"""What the workers tell each other in each step's all-reduce, and the one decision that follows from it."""

import math
import time
from collections.abc import Sequence
from enum import IntEnum

from keepstep.protocol.folder import AttemptFolder, read_assignment, read_record
from keepstep.protocol.records import Notice

LOOK_SECONDS = 0.05
# Only the operator knows the true grace period. A forced deletion leaves 2 s.
ANSWER_SECONDS = 1.2
# The call that carries the vote, and room for one that is slower.
CALLS_TO_STOP = 3


class Vote(IntEnum):
    GO_ON = 0
    STOP = 1
    LEAVE = 2  # stop, and its pod is going away
    LEAVE_SOON = 3  # its pod is going away, but has time for more steps


# Added to a vote by a worker that has logged much since the workers last compared their histories, or whose
# script has asked for its rank, and so may have logged more than another.
WANTS_HISTORY = 4
# Likewise by one that has a doubt about exactness to share.
HAS_DOUBT = 8
# Now and then a vote also has so many times the checksum of the worker's state.
CHECKSUM = 16


def has_doubt(votes: Sequence[float]) -> bool:
    return any(vote % CHECKSUM >= HAS_DOUBT for vote in votes)


def savers_among(votes: Sequence[float]) -> list[int]:
    """The workers whose pods stay, since their uploads race no grace period."""
    return [rank for rank, vote in enumerate(votes) if vote in (Vote.GO_ON, Vote.STOP)]


def must_stop(votes: Sequence[float], *, only_leader_can_save: bool) -> bool:
    if any(vote in (Vote.STOP, Vote.LEAVE) for vote in votes):
        return True
    return all(votes[:1] if only_leader_can_save else votes)


class Handover:
    """Training goes on after a pod's notice, for as long as that is safe."""

    def __init__(self, pod: AttemptFolder | None) -> None:
        self._pod = pod
        self._notice: Notice | None = None
        self._asked_at: float | None = None
        self._looked_at = -math.inf
        self._heard_at: float | None = None
        # Once all pods are leaving, it is the one that had its notice last, and has the most time.
        self.saver = 0
        self.staying: list[int] = []
        self._is_saver = False

    def vote(self) -> Vote:
        now = time.monotonic()
        call_seconds, self._asked_at = now - (self._asked_at or now), now
        if self._pod and not self._notice and now - self._looked_at >= LOOK_SECONDS:
            self._notice, self._looked_at = read_record(self._pod.notice, Notice), now
        if self._notice:
            has_time = time.time() + CALLS_TO_STOP * call_seconds < self._notice.stop_by
            return Vote.LEAVE_SOON if has_time else Vote.LEAVE
        # The operator answers the first pod that stays first. In a large job the last hears seconds later.
        if self._heard_at and self._is_saver and now - self._heard_at > ANSWER_SECONDS:
            assignment = read_assignment()
            if assignment is None or assignment.successor is None:
                return Vote.STOP
            self._heard_at = math.inf
        return Vote.GO_ON

    def hear(self, votes: Sequence[float], rank: int) -> bool:
        """Returns whether this is the first word of a notice. That is the same on all workers."""
        self.staying = savers_among(votes)
        self.saver = next(iter(self.staying), self.saver)
        self._is_saver = rank == self.saver
        if self._heard_at or Vote.LEAVE_SOON not in list(votes):
            return False
        self._heard_at = time.monotonic()
        return True
