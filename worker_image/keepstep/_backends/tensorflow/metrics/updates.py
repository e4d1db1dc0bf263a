"""Gives every metric the value that it has in one process.

Keras' own metrics are sums over examples: each replica adds its share, and `Boundary` totals them. Any other
is replicated: each replica updates its copy with the arguments of all, gathered.
"""

import threading
import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.metrics.gathering import Arguments
from keepstep._backends.tensorflow.metrics.reductions import Reduction, reduction_of
from keepstep._backends.tensorflow.patches import dialect_of, metric_kinds
from keepstep._backends.tensorflow.patches.graphs import in_control_flow, in_nested_graph, in_xla
from keepstep._backends.tensorflow.patches.keras3 import is_container, metrics_in
from keepstep._backends.tensorflow.patches.replacing import replaced
from keepstep._backends.tensorflow.patches.variables import read_locally
from keepstep._core.errors import UnsupportedError


class Update:
    """A call of `update_state` that needs the whole batch."""

    def __init__(self, metric: Any, arguments: Any, options: Any, *, static_rows: bool) -> None:
        self.metric, self.arguments = metric, Arguments((arguments, options), static_rows=static_rows)

    def across_replicas(self, tensors: Any, collective: StrategyCollective, examples: Any) -> None:
        if self.arguments.needs_others:
            require_peers_in_reach(f"the update of the metric {self.metric.name}")
        whole = self.arguments.gathered(tensors, collective, examples)
        counts = not metric_kinds.is_additive(self.metric) or collective.replica_of_any_run == 0
        if tf.is_tensor(counts):  # all shards run one graph
            before = [(each, tf.convert_to_tensor(each)) for each in self.metric.variables]
            self.apply(whole)
            for variable, value in before:
                variable.assign(tf.where(counts, variable, value))
        elif counts:
            self.apply(whole)

    def apply(self, tensors: Any) -> None:
        arguments, options = self.arguments.around(tensors)
        with alone(), dialect_of(self.metric).losses_unscaled():
            self.metric.update_state(*arguments, **options)


class _Here(threading.local):
    """What this thread is doing. A strategy traces each replica in one of its own."""

    alone = False
    # While a step of `fit` or `evaluate` is traced.
    receive: Callable[[Update], None] | None = None


_here = _Here()
_adopted: weakref.WeakSet[Any] = weakref.WeakSet()
_unlisted: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def alone() -> AbstractContextManager[None]:
    """Around code that has the whole batch."""
    return replaced(_here, "alone", True)


def is_alone() -> bool:
    return _here.alone


def in_step(receive: Callable[[Update], None]) -> AbstractContextManager[None]:
    return replaced(_here, "receive", receive)


def is_in_step() -> bool:
    return _here.receive is not None


def require_peers_in_reach(what: str) -> None:
    if in_nested_graph():
        place = "a function with jit_compile=True" if in_xla() else "a tf.function of its own"
        place = "tf.cond or a loop of the graph" if in_control_flow() else place
        raise UnsupportedError(
            f"On several workers, {what} needs them all, and cannot reach them inside {place}. Move it out."
        )


def listed_by(holder: Any) -> list[Any]:
    """The metrics of a layer, or a metric itself, in the order of their variables in a checkpoint."""
    listed = [holder] if isinstance(holder, dialect_of(holder).api.metrics.Metric) else holder.metrics
    return unique(part for each in listed for part in metrics_in(each))


def held_by(holder: Any) -> list[Any]:
    """Those, and then the ones that a model's steps update although its `metrics` leaves them out."""
    return [*listed_by(holder), *_unlisted.get(holder, [])]


def note_updated(model: Any, updated: Iterable[Any]) -> None:
    listed = listed_by(model)
    candidates = [each for each in unique([*_unlisted.get(model, []), *updated]) if not is_container(each)]
    held = {id(each): set(map(id, each.variables)) for each in (*listed, *candidates)}

    def is_covered(metric: Any) -> bool:
        own = held[id(metric)]
        return any(each is metric for each in listed) or any(own < other for other in held.values())

    _unlisted[model] = [each for each in candidates if not is_covered(each)]


def is_replicated(metric: Any) -> bool:
    return not (metric_kinds.is_additive(metric) or is_container(metric))


def plain_variables(metric: Any) -> list[Any]:
    """TensorFlow's own variables in its attributes, which `variables` leaves out."""
    known = set(map(id, metric.variables))
    return [each for each in vars(metric).values() if isinstance(each, tf.Variable) and id(each) not in known]


def adopt(metric: Any, collective: StrategyCollective) -> None:
    """For good, since a function that was traced in a stage may be called after it."""
    if not collective.is_distributed or is_container(metric):
        return
    if metric not in _adopted:
        _adopted.add(metric)
        vars(metric)["update_state"] = partial(_update, metric, vars(metric).get("update_state"), collective)
        if is_replicated(metric):
            vars(metric)["reset_state"] = partial(_reset, metric.reset_state)
    for variable in metric.variables if is_replicated(metric) else ():
        read_locally(variable, partial(_require_alone, metric.name))


def adopt_before_stage(metric: Any, collective: StrategyCollective) -> None:
    """A `reset_state` before now has divided each value among the replicas, which this undoes."""
    was_summed = collective.replicas > 1 and metric not in _adopted and is_replicated(metric)
    adopt(metric, collective)
    copies = [copy for each in metric.variables for copy in collective.copies(each)] if was_summed else []
    found = [copy.numpy() for copy in copies]
    if copies and all(copy.dtype.is_numeric for copy in copies):
        metric.reset_state()
        for copy, value in zip(copies, found, strict=True):
            if not np.array_equal(value, (copy.numpy() / collective.replicas).astype(value.dtype)):
                copy.assign(value)


def unique(found: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in found}.values())


def _update(
    metric: Any, of_instance: Any, collective: StrategyCollective, /, *arguments: Any, **options: Any
) -> Any:
    update = of_instance or type(metric).update_state.__get__(metric)  # late, since a step replaces some
    if not _here.alone and _needs_whole_batch(metric, arguments, options, collective):
        if _here.receive:
            _here.receive(Update(metric, arguments, options, static_rows=False))
            return None
        if collective.is_in_replica and not collective.coordinator:
            call = Update(metric, arguments, options, static_rows=True)
            call.across_replicas(call.arguments.tensors, collective, None)
            adopt(metric, collective)  # it may have made variables
            return None
    # It makes its variables now, and the devices of one worker cannot share a copy.
    builds = collective.devices > 1 and not _here.alone and dialect_of(metric).is_unbuilt(metric)
    with (
        collective.strategy.scope() if builds and not tf.distribute.has_strategy() else nullcontext(),
        alone() if is_replicated(metric) else nullcontext(),
    ):
        return update(*arguments, **options)


def _reset(reset: Callable[[], Any]) -> Any:
    with alone():
        return reset()


def _needs_whole_batch(metric: Any, arguments: Any, options: Any, collective: StrategyCollective) -> bool:
    # A worker has the whole batch, but only sums can go to the servers in any order.
    if collective.coordinator:
        return is_replicated(metric) and not metric_kinds.wraps_function(metric)
    if is_replicated(metric):
        return True
    if (axis := metric_kinds.axis_of(metric)) is not None:
        tensors = filter(tf.is_tensor, tf.nest.flatten((arguments, options)))
        rank = max([1, *(each.shape.rank or 1 for each in tensors)])
        return any(each % rank == 0 for each in tf.nest.flatten(axis))
    kind = metric_kinds.updated_as(metric)
    # In a loop of the script's own, these take what each replica gives them, as TensorFlow documents.
    if not _here.receive or kind not in ("Sum", "Mean", "Reduce"):
        return False
    values = arguments[0] if arguments else options.get("values")
    if kind == "Reduce":  # tf_keras would count each replica's one number as a batch
        is_weighted = len(arguments) > 1 or options.get("sample_weight") is not None
        is_mean = isinstance(metric, dialect_of(metric).api.metrics.Mean)
        return is_mean and not is_weighted and isinstance(values, tf.Tensor) and values.shape.rank == 0
    found = Reduction.CONSTANT if isinstance(values, (int, float)) else reduction_of(values)
    if kind == "Mean" and found in (Reduction.MEAN, Reduction.CONSTANT):
        # A single one is weighted by the replica's share.
        return bool(tf.convert_to_tensor(values).shape.rank)
    return found is not None and (kind, found) != ("Sum", Reduction.SUM)


def _require_alone(name: str) -> None:
    if not _here.alone:
        raise UnsupportedError(
            f"A variable of the metric {name} is changed outside its update_state, where each worker has "
            "only its own examples. Make the change in update_state, which is given the whole batch."
        )
