"""The workers as a group, and the collective operations between them."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

_PEER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.UnavailableError,
)


class Team:
    def __init__(self, strategy: Any, rank: int, size: int) -> None:
        self.strategy, self.rank, self.size = strategy, rank, size

    @classmethod
    def join(cls, rank: int, size: int) -> Team:
        """Blocks until every worker has come."""
        if size == 1:
            return cls(tf.distribute.get_strategy(), rank, size)
        if (gpus := len(tf.config.get_visible_devices("GPU"))) > 1:
            raise RuntimeError(f"This worker sees {gpus} GPUs, and one is supported: use more workers.")
        try:
            return cls(tf.distribute.MultiWorkerMirroredStrategy(), rank, size)
        except RuntimeError as error:
            raise RuntimeError("Call keepstep.init() before any TensorFlow operation.") from error

    def local(self, variable: Any) -> Any:
        """This worker's own copy of a variable, which is read and assigned without asking the others."""
        inner = variable if isinstance(variable, tf.Variable) else variable.value
        return self.strategy.experimental_local_results(inner)[0]

    def sum_in_graph(self, tensors: Sequence[Any]) -> list[Any]:
        """Sum over the workers, with one all-reduce for each dtype. For use inside `strategy.run`."""
        if self.size == 1:
            return list(tensors)
        sums: dict[int, Any] = {}
        for dtype in dict.fromkeys(tensor.dtype for tensor in tensors):
            group = {place: tensor for place, tensor in enumerate(tensors) if tensor.dtype == dtype}
            flat = tf.concat([tf.reshape(tensor, [-1]) for tensor in group.values()], axis=0)
            total = tf.distribute.get_replica_context().all_reduce(tf.distribute.ReduceOp.SUM, flat)
            parts = tf.split(total, [tensor.shape.num_elements() for tensor in group.values()])
            for (place, tensor), part in zip(group.items(), parts, strict=True):
                sums[place] = tf.reshape(part, tensor.shape)
        return [sums[place] for place in range(len(tensors))]

    def gather(self, number: int) -> list[int]:
        """Every worker's number, by rank. Traces a new function, so it is not for each step."""
        own = np.zeros(self.size)
        own[self.rank] = number
        return [int(each) for each in self._sum(own)]

    def from_leader(self, content: bytes) -> bytes:
        packed = zlib.compress(content)
        packed += bytes(-len(packed) % 4)
        words = np.frombuffer(packed, np.uint32)
        length = self.gather(len(words))[0]
        total = self._sum(words if self.rank == 0 else np.zeros(length))
        return zlib.decompressobj().decompress(total.astype(np.uint32).tobytes())

    def is_peer_loss(self, error: BaseException) -> bool:
        if self.size == 1 or not isinstance(error, tf.errors.OpError):
            return False
        return isinstance(error, _PEER_ERRORS) or "Collective ops is aborted" in str(error)

    def _sum(self, values: Any) -> Any:
        def total(tensor: Any) -> Any:
            return self.strategy.run(lambda: self.sum_in_graph([tensor])[0])

        return tf.function(total, autograph=False)(tf.constant(values, tf.float64)).numpy()
