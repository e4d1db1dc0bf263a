"""The collective of a run with shards. To a step's graph each shard is a replica, and there is one device."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from keepstep._backends.common.collective import MeshCollective
from keepstep._backends.common.mesh import Mesh
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.patches.graphs import as_replica
from keepstep._backends.tensorflow.shards import schedule
from keepstep._backends.tensorflow.shards.context import ShardContext
from keepstep._core.settings import Settings


class ShardCollective(MeshCollective, StrategyCollective):
    """All that is summed between the workers goes through the mesh, so no graph knows who they are."""

    shards: int
    context_class = ShardContext

    def __init__(self, settings: Settings) -> None:
        """Blocks until every worker has come."""
        StrategyCollective.__init__(self, tf.distribute.get_strategy(), 0, 1, bucket_bytes=0)
        MeshCollective.__init__(self, Mesh(), settings)
        self._shard: Any = 0

    @property
    def replica(self) -> Any:
        """A tensor while a step is traced, since one graph serves all shards."""
        return self._shard

    @property
    def replica_of_any_run(self) -> Any:
        return self._shard

    @property
    def voter(self) -> Any:
        return self._shard

    @property
    def own_replicas(self) -> range:
        return self.held

    @property
    def is_in_replica(self) -> bool:
        return False

    @property
    def sums_rows(self) -> bool:
        return True

    @contextmanager
    def as_shard(self, number: Any) -> Iterator[None]:
        self._shard = number
        try:
            yield
        finally:
            self._shard = 0

    def run(self, function: Callable[[], Any]) -> list[Any]:
        with as_replica(), ShardContext(self):
            return [function()]

    def spare_copies(self, variable: Any) -> list[Any]:
        return []

    def sum_in_graph(self, tensors: Sequence[Any]) -> list[Any]:
        return list(tensors if self.shards == 1 else map(schedule.mark_sum, tensors))

    def sum_packed(self, numbers: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
        return self.sum_in_graph([*numbers, *tensors])

    def sum_of_any_shape(self, tensor: Any) -> Any:
        return self.sum_in_graph([tensor])[0]
