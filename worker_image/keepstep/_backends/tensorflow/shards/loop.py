"""A loop of the script's own, with shards. Only `value_and_grad` sees examples, so all else runs alike."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.cluster import sparse
from keepstep._backends.tensorflow.codec import CODEC
from keepstep._backends.tensorflow.data import rows
from keepstep._backends.tensorflow.patches import tables
from keepstep._backends.tensorflow.patches.graphs import on_host
from keepstep._backends.tensorflow.patches.replacing import replaced, together
from keepstep._backends.tensorflow.patches.variables import backing
from keepstep._backends.tensorflow.shards.collective import ShardCollective
from keepstep._backends.tensorflow.state.keys import label
from keepstep._core.cluster.rows import Rows
from keepstep._core.cluster.tree import TreeSum
from keepstep._core.data.source import Batch
from keepstep._core.errors import UnsupportedError
from keepstep._core.randomness import Purpose, for_eager_operations
from keepstep._core.reporting.notes import Notes
from keepstep._core.stages.shard_steps import ShardSteps, loss_in, no_single_number
from keepstep.protocol.records import Topic


class ShardLoop(ShardSteps):
    _collective: ShardCollective
    advice = (
        "It may change only moving statistics, and Keras' own metrics once they are built. Move the rest out "
        "of it, or use a train_step and run.fit."
    )

    def __init__(self, boundary: Boundary, collective: ShardCollective, notes: Notes) -> None:
        super().__init__(collective)
        self._boundary = boundary
        self._seed_streams: Any = tf.function(boundary.seed_streams, [boundary.seeds_spec], autograph=False)
        # What the draws of the open step derive from.
        self._origin = 0
        if len(gpus := tf.config.list_logical_devices("GPU")) > 1:
            message = f"A loop with shards uses one of this worker's {len(gpus)} GPUs: give each worker one."
            notes.add(Topic.GPU, "value_and_grad", message)

    def open(self, seeds: Any, batch: Batch | None) -> Any:
        self._origin = for_eager_operations.getrandbits(62)
        return super().open(seeds, batch)

    def value_and_grad(
        self, loss_of: Callable[..., Any], variables: Any, batch: Any, more: Sequence[Any], has_aux: bool
    ) -> tuple[Any, Any]:
        """It runs eagerly, since a trace would not see that a new `lambda` has closed over new values."""
        collective, boundary, sources = self._collective, self._boundary, tf.nest.flatten(variables)
        if not tf.executing_eagerly():
            raise RuntimeError("value_and_grad cannot be traced: make loss_of the tf.function instead.")
        moving = self._moving()
        before, tree = [each.read_value() for each in moving], TreeSum(collective.shards)
        for shard in self._shards_of(batch):
            with _without_peers() if collective.shards > 1 else nullcontext():
                result, gradients = _differentiated(loss_of, sources, shard.data, more, has_aux)
            values = [tf.convert_to_tensor(each) for each in tf.nest.flatten(result)]
            term = [_weighted(each, shard.weight) for each in values]
            term += [_as_term(each, x, shard.weight) for each, x in zip(gradients, sources, strict=True)]
            changes = list(map(_taken_back, moving, before))
            # Statistics are averaged by the examples, and the totals of metrics added up.
            weights = [shard.weight] * len(boundary.statistics) + [shard.weight > 0] * len(boundary.totals)
            connected = np.array([each is not None for each in gradients], np.float32)
            tree.add(shard.covered, [connected, *term, *map(_weighted, changes, weights)])

        connected, *sums = collective.total_with_rows(tree)
        means, sums = sums[: len(values)], sums[len(values) :]
        for variable, start, change in zip(moving, before, sums[len(sources) :], strict=True):
            variable.assign(_like(variable, on_host(start) + change))
        self._end_call()
        found = [_as_gradient(sums[at], x) if connected[at] else None for at, x in enumerate(sources)]
        result = tf.nest.pack_sequence_as(result, list(map(_like, values, means)))
        return result, tf.nest.pack_sequence_as(variables, found)

    def _moving(self) -> list[Any]:
        return [backing(each) for each in (*self._boundary.statistics, *self._boundary.totals)]

    def _reseed(self, *position: int) -> None:
        self._boundary.reseed_python(Purpose.TRAINING, self._origin, *position)
        self._seed_streams(self._boundary.seeds_alike(Purpose.TRAINING, self._origin, *position)[None])

    def _must_stay(self) -> dict[str, Any]:
        state, known = self._boundary.state, set(map(id, self._moving()))
        variables = {key: each for key, each in state.declared().items() if id(backing(each)) not in known}
        found = {label(key, x): CODEC.checksum([backing(x).read_value()]) for key, x in variables.items()}
        return found | state.plain_checksums()


def _without_peers() -> AbstractContextManager[None]:
    """Or each would quietly take the one shard for the whole batch."""

    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(
            "loss_of sees one shard at a time, so it cannot use all_reduce, all_gather or a synchronized "
            "layer. Use a train_step and run.fit, where they work."
        )

    context = tf.distribute.get_replica_context()
    return together(replaced(context, name, refuse) for name in ("all_reduce", "all_gather"))


def _differentiated(
    loss_of: Callable[..., Any], sources: list[Any], data: Any, more: Sequence[Any], has_aux: bool
) -> tuple[Any, list[Any]]:
    with tables.read_by_rows(filter(tables.is_large, sources), backing), tf.GradientTape() as tape:
        result = loss_of(None if data is None else tf.nest.map_structure(rows.as_tensor, data), *more)
    loss = loss_in(result, has_aux=has_aux)
    if not (tf.is_tensor(loss) and loss.shape.rank == 0):
        raise no_single_number(loss, is_tensor=tf.is_tensor(loss))
    return result, tape.gradient(loss, sources)


def _as_term(gradient: Any, source: Any, weight: float) -> Any:
    shape = tuple(source.shape)
    if gradient is None:
        dtype = np.result_type(backing(source).dtype.as_numpy_dtype, np.float32)
        return Rows.none_of(shape, dtype) if shape else np.zeros((), dtype)
    if not sparse.is_sparse(gradient):
        return _weighted(gradient, weight)
    merged = sparse.merged(gradient, shape)
    return Rows(on_host(merged.indices), _weighted(merged.values, weight), shape[0])


def _as_gradient(total: Any, source: Any) -> Any:
    if not isinstance(total, Rows):
        return tf.cast(total, source.dtype)
    shape = tf.constant(tuple(source.shape), tf.int64)
    return tf.IndexedSlices(tf.cast(total.values, source.dtype), tf.constant(total.indices), shape)


def _like(tensor: Any, value: Any) -> Any:
    return tf.cast(value if tensor.dtype.is_floating else np.rint(value), tensor.dtype)


def _taken_back(variable: Any, before: Any) -> Any:
    """Returns what was added to it."""
    change = tf.cast(variable, tf.float64) - tf.cast(before, tf.float64)
    variable.assign(before)
    return change


def _weighted(tensor: Any, weight: float) -> Any:
    array = on_host(tf.convert_to_tensor(tensor))
    array = array.astype(np.result_type(array.dtype, np.float32), copy=False)
    # A stand-in example counts for nothing, even if it has given NaN.
    return np.asarray(array * array.dtype.type(weight)) if weight else np.zeros_like(array)
