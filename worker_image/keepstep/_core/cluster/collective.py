"""The workers that run the script in step, and what they can ask of each other.

A back end supplies one operation, the sum. Every worker must make the same calls in the same order.
"""

import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.tree import part_of

# Of all that `gather` and a short `exchange` sum, since a framework may compile a sum for each length.
SHORTEST_SUM = 1024
# An evaluation that cannot be undone holds up a restart for so long, which is half of the usual grace period.
FINISH_SECONDS = 15

T = TypeVar("T")


class StepClock:
    """Times steps, and the part of them that a worker spends waiting for the others.

    Workers that run in step all take as long as the slowest, so only the waiting tells which one that is.
    """

    def __init__(self) -> None:
        self._waited = self._began = self._waited_before = 0.0
        self._is_waiting = False

    def start(self) -> None:
        self._began, self._waited_before = time.perf_counter(), self._waited_so_far()

    def read(self) -> tuple[float, float]:
        """The seconds since `start`, and those of them in all-reduces."""
        seconds = time.perf_counter() - self._began
        return seconds, min(max(self._waited_so_far() - self._waited_before, 0.0), seconds)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self._is_waiting, began = True, time.perf_counter()
        try:
            yield
        finally:
            self._is_waiting, self._waited = False, self._waited + time.perf_counter() - began

    def _waited_so_far(self) -> float:
        return self._waited


class Group(Protocol):
    """The connections of workers with local variables. A process can leave a group, and form another."""

    rank: int
    size: int

    def leave(self) -> None:
        """Fails all that waits for this worker, or is yet to ask it."""

    def prepare(self, membership: Membership) -> str | None:
        """Asks nobody. Returns why this process cannot be that member, if so."""

    def meet(self, meanwhile: Callable[[], None]) -> None:
        """Blocks until every member has come, or until `meanwhile` raises."""

    def broadcast(self, array: Any) -> Any:
        """The leader's. The others pass one of the same shape, which is filled."""


class Collective(ABC):
    # What the framework raises when one of its operations fails.
    Error: ClassVar[type[Exception]]
    shards: int | None = None
    # A run with shards always has one.
    group: Group | None = None
    # So many ranks in a row are the processes of one worker.
    processes = 1
    # Grows whenever this worker's peers have changed.
    generation = 0
    # Of a peer. This worker has left the group since, and computes every shard until it can regroup.
    loss: Exception | None = None
    _lost_at = 0.0

    def __init__(self, rank: int, size: int, devices: int, clock: StepClock) -> None:
        """Each worker has one replica of the state on each of its devices."""
        self.rank, self.size, self.devices, self.clock = rank, size, devices, clock
        # True while the script is outside a stage, in a process that can regroup.
        self.may_go_on_alone: Callable[[], bool] = lambda: False

    @property
    def replicas(self) -> int:
        """How many compute a step, each on its own examples."""
        return self.shards or self.size * self.devices

    @property
    def parts(self) -> int:
        """Into how many a batch is cut: one for each shard, or else for each worker."""
        return self.shards or self.size

    @property
    def held(self) -> range:
        """This worker's parts."""
        return part_of(self.parts, self.rank % self.size, self.size)

    def follow_group(self, *, apart: bool = False) -> None:
        """A worker that is `apart` keeps its rank, but computes every shard and asks the others nothing."""
        assert self.group
        self.rank, self.size = self.group.rank, 1 if apart else self.group.size
        self.generation += 1

    def go_on_alone(self, loss: Exception) -> None:
        assert self.group
        self.loss, self._lost_at = loss, time.monotonic()
        self.group.leave()
        self.follow_group(apart=True)

    def or_alone(self, ask: Callable[[], T]) -> T:
        """Asks with the peers, or else once more without them, if the process `may_go_on_alone`."""
        try:
            return ask()
        except self.Error as error:
            if not (self.is_peer_loss(error) and self.may_go_on_alone()):
                raise
            self.go_on_alone(error)
        return ask()

    def require_peers(self, *, after_a_while: bool = False) -> None:
        """Alone, an evaluation may take far longer than a new process would."""
        if self.loss and not (after_a_while and time.monotonic() - self._lost_at < FINISH_SECONDS):
            raise self.loss

    @abstractmethod
    def _sum(self, values: Any) -> Any:
        """Of every worker's array of float64."""

    @staticmethod
    @abstractmethod
    def is_broken_by(error: BaseException) -> bool:
        """Whether this is how the framework reports that a peer has gone."""

    @property
    def is_asynchronous(self) -> bool:
        """With parameter servers the leader is a group of one, which the other processes serve."""
        return False

    @property
    def uses_nccl(self) -> bool:
        return False

    def digest_of_a_sum(self) -> str:
        """With NCCL, something that changes with the order in which its all-reduce adds."""
        raise NotImplementedError

    def is_peer_loss(self, error: BaseException) -> bool:
        has_peers = self.size > 1 or (self.group is not None and self.group.size > 1)
        return (has_peers or self.is_asynchronous) and self.is_broken_by(error)

    def confirm(self) -> None:
        """That the script's own all-reduces were whole. NCCL reports one that was aborted as done."""
        if self.uses_nccl:
            self.gather(0)

    def gather(self, number: int) -> list[int]:
        """Every worker's number, by rank."""
        if self.size == 1:
            return [number]
        own = np.zeros(max(SHORTEST_SUM, self.size))
        own[self.rank] = number
        return [int(each) for each in self._timed_sum(own)[: self.size]]

    def any(self, holds: bool) -> bool:
        return any(self.gather(int(holds)))

    def exchange(self, content: bytes) -> list[bytes]:
        """Every worker's content, by rank."""
        if self.size == 1:
            return [content]
        packed = zlib.compress(content, 1)
        words = np.frombuffer(packed + bytes(-len(packed) % 4), np.uint32)
        ends = np.cumsum(self.gather(len(words)))
        own = np.zeros(max(SHORTEST_SUM, 1 << int(ends[-1]).bit_length()))
        own[ends[self.rank] - len(words) : ends[self.rank]] = words
        parts = np.split(self._timed_sum(own).astype(np.uint32), ends)[:-1]
        return [zlib.decompressobj().decompress(part.tobytes()) for part in parts]

    def from_leader(self, content: bytes) -> bytes:
        """As a rule all workers have the same, and then it is not sent."""
        if len(set(self.gather(zlib.crc32(content)))) == 1:
            return content
        return self.exchange(content if self.rank == 0 else b"")[0]

    def _timed_sum(self, values: Any) -> Any:
        with self.clock.waiting():
            return self._sum(values)
