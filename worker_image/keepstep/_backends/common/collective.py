"""The collective of PyTorch's and JAX's workers, whose variables are always local."""

from collections.abc import Callable
from typing import Any

import numpy as np

from keepstep._backends.common.mesh import LOST, Mesh, PeerLostError
from keepstep._core.cluster.collective import Collective, StepClock
from keepstep._core.cluster.tree import Term, TreeSum
from keepstep._core.settings import Settings


class MeshCollective(Collective):
    Error = PeerLostError
    group: Mesh

    def __init__(self, group: Mesh, settings: Settings) -> None:
        """Blocks until every worker has come."""
        membership = settings.membership
        if membership.is_newcomer:
            group.rank = membership.rank
        elif not membership.is_evaluator:
            group.prepare(membership)
            group.meet()
        super().__init__(group.rank, group.size, 1, StepClock())
        self.group, self.shards, self.processes = group, settings.shards, membership.processes

    @staticmethod
    def is_broken_by(error: BaseException) -> bool:
        # A framework wraps what is raised in its callbacks.
        return isinstance(error, (PeerLostError, RuntimeError)) and LOST in str(error)

    def gather(self, number: int) -> list[int]:
        if self.size == 1:
            return [number]
        with self.clock.waiting():
            return list(map(int, self.group.all_gather(np.array([number], np.int64))[:, 0]))

    def confirm(self) -> None:
        self.gather(0)

    def total(self, own: TreeSum, on_host: Callable[[Any], Any] = np.asarray) -> Term:
        """With peers, what comes back is on the host."""
        if self.size == 1:
            return own.subtrees[0][1]
        own = own.converted(lambda term: list(map(on_host, term)))
        with self.clock.waiting():
            return own.total(self.group)

    def _sum(self, values: Any) -> Any:
        own = TreeSum(self.size)
        own.add(range(self.rank, self.rank + 1), [values])
        return own.total(self.group)[0]
