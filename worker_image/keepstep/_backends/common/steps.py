"""The boundary around each step of a PyTorch or JAX loop."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.state import LocalState
from keepstep._core.data.source import Batch
from keepstep._core.randomness import Purpose
from keepstep._core.stages.shard_steps import ShardSteps


@dataclass(frozen=True)
class Boundary:
    """A step's seeds are its position, from which `Steps` seeds every stream as it needs them."""

    state: LocalState

    def seeds(self, purpose: Purpose, *position: int) -> Any:
        return purpose, *position

    def reseed_python(self, purpose: Purpose, *position: int) -> None: ...

    def reseed_alike(self, purpose: Purpose, *position: int) -> None:
        self.state.reseed(purpose, *position)

    def leave_totals_with_leader(self) -> None: ...


class Steps(ShardSteps):
    """Without shards each worker holds one part of the batch, and the script may compute on it by itself."""

    _collective: MeshCollective

    def __init__(self, state: LocalState, collective: MeshCollective) -> None:
        super().__init__(collective)
        self._state = state
        self._seeds: Any = ()

    @abstractmethod
    def _on_device(self, data: Any) -> Any: ...

    def open(self, seeds: Any, batch: Batch | None) -> Any:
        self._seeds = seeds
        super().open(seeds, batch)
        if not self._collective.shards:
            self._reseed(0, self._collective.rank, 0)
            if batch:
                self._given = self._on_device(batch.data)
                self.replace(batch._replace(parts=(batch.parts[0]._replace(data=self._given),)))
        return self._given

    def close(self, vote: int) -> Sequence[float]:
        if self._is_check_due:
            self._state.require_same_form()
        return super().close(vote)

    def _reseed(self, *position: int) -> None:
        self._state.reseed(*self._seeds, *position)

    def _must_stay(self) -> dict[str, Any]:
        return self._state.plain_checksums() if self._collective.parts > 1 else {}
