"""Cuts the graph of one shard's step at its sums over the shards.

A step may sum anywhere: a count for a masked loss, gradients that it then clips, a second network's after the
first was updated. A worker computes its shards one after another, so none of them can wait for a sum. The
operations are therefore put into phases that take turns:

    0 once    1 for each shard    sum    2 once    3 for each shard    sum    ...

What depends on a shard's examples runs for each shard. What changes a variable by the same amount in all of
them, as the optimizer does, runs once. Each operation comes as late as it can, so that a forward pass stays
in one phase with its backward pass, and little is kept from one phase to the next.
"""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.patches.graphs import PYTHON, resources_of, variables_of

# By graph, the names of the operations that stand for a sum.
_sums: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


def mark_sum(tensor: Any) -> Any:
    """Stands for the sum of this tensor over all shards, in which it must have one shape.

    `tf.IndexedSlices` may have other rows in each shard, but none twice.
    """
    if isinstance(tensor, tf.IndexedSlices):
        indices, values, _ = tf.identity_n([tensor.indices, tensor.values, tensor.shape[0]], "sum_of_rows")
        total = tf.IndexedSlices(values, indices, tensor.dense_shape)
    else:
        total = tf.identity(tensor, name="sum_over_shards")
    _sums.setdefault(total.graph, set()).add(total.op.name)
    return total


def is_sum(operation: Any) -> bool:
    return operation.name in _sums.get(operation.graph, ())


def is_sum_of_rows(operation: Any) -> bool:
    """Its inputs, and its outputs, are the three fields of `Rows`."""
    return is_sum(operation) and operation.type == "IdentityN"


def is_for_each_shard(phase: int) -> bool:
    return phase % 2 == 1


class Dependence:
    """What differs from shard to shard, given that the arguments do."""

    def __init__(self, operations: Sequence[Any], arguments: Iterable[Any]) -> None:
        self.varying = {each.op for each in arguments}
        # Variables by name: those that ever have a shard's own value, and those that end with one.
        self.private: set[str] = set()
        self.unsettled: set[str] = set()
        variables = variables_of(operations[0].graph).keys()
        for operation in operations:
            read, written = (variables & each for each in resources_of(operation))
            overwrites = operation.type == "AssignVariableOp"
            varies = not is_sum(operation) and (
                operation.type in PYTHON
                or any(each.op in self.varying for each in operation.inputs)
                or not (overwrites or self.unsettled.isdisjoint(read | written))
            )
            if varies:
                self.varying.add(operation)
                self.private |= written
                self.unsettled |= written
            elif overwrites:
                self.unsettled -= written

    def is_for_each_shard(self, operation: Any) -> bool:
        return operation in self.varying or not self.private.isdisjoint(set().union(*resources_of(operation)))


def in_order(last: Iterable[Any]) -> list[Any]:
    """These operations and all that they need, each after its inputs and otherwise as they were given."""
    ordered: dict[Any, None] = {}
    stack = list(last)[::-1]
    while stack:
        if missing := [each for each in _before(stack[-1]) if each not in ordered]:
            stack += missing[::-1]
        else:
            ordered.setdefault(stack.pop())
    return list(ordered)


def phases_of(operations: Sequence[Any], dependence: Dependence) -> dict[Any, int]:
    """A sum belongs to the phase that follows it."""
    parity = {each: _parity(each, dependence) for each in operations}
    sums = list(filter(is_sum, operations))
    phases = _earliest(parity, {})
    if sums:
        # The largest is a gradient. A sum that it does not need waits for it, or the forward pass would be
        # needed in two phases.
        largest = max(sums, key=_size)
        needed = set(in_order([largest]))
        phases = _earliest(parity, {each: phases[largest] for each in sums if each not in needed})
    latest = dict.fromkeys(operations, max(phases.values()))
    for operation in reversed(operations):
        if not is_sum(operation):
            phase = latest[operation]
            phases[operation] = phase - (parity[operation] not in (None, phase % 2))
        for each in _before(operation):
            latest[each] = min(latest[each], phases[operation] - is_sum(operation))
    # As a rule the last phase only stores the metrics' totals and reads them, which all shards do alike.
    last = max(phases.values())
    ending = [each for each in operations if phases[each] == last]
    effects = [each for each in ending if each.type != "ReadVariableOp"]
    used = {*effects, *(each.op for operation in effects for each in operation.inputs)}
    if is_for_each_shard(last) and dependence.varying.isdisjoint(used):
        phases |= dict.fromkeys(ending, last - 1)
    return phases


def _size(total: Any) -> float:
    return math.inf if is_sum_of_rows(total) else total.outputs[0].shape.num_elements() or 0


def _earliest(parity: Mapping[Any, int | None], least: Mapping[Any, int]) -> dict[Any, int]:
    phases: dict[Any, int] = {}
    for operation, wanted in parity.items():
        phase = max((phases[each] for each in _before(operation)), default=0)
        if is_sum(operation):
            phase = max((phase | 1) + 1, least.get(operation, 0))
        phases[operation] = phase + (wanted not in (None, phase % 2))
    return phases


def _parity(operation: Any, dependence: Dependence) -> int | None:
    """Of the phases that it may be in. With None it has no effect, and the same result in every shard."""
    if dependence.is_for_each_shard(operation):
        return 1
    read, written = resources_of(operation)
    return 0 if is_sum(operation) or written or (operation.op_def.is_stateful and not read) else None


def _before(operation: Any) -> list[Any]:
    return [*(each.op for each in operation.inputs), *operation.control_inputs]
