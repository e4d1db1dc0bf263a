"""A function that is traced once for one shard, and then runs on whichever shards a worker holds."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.nests import packer
from keepstep._backends.tensorflow.patches.graphs import (
    PYTHON,
    flat_function,
    from_host,
    operations_in,
    variables_of,
)
from keepstep._backends.tensorflow.shards import schedule
from keepstep._backends.tensorflow.shards.collective import ShardCollective
from keepstep._backends.tensorflow.shards.phase import Phase, as_sums, as_term
from keepstep._core.cluster.tree import TreeSum, part_of

# Tensors by their names in the graph.
Values = dict[str, Any]


def trace(function: Callable[..., Any], signature: Sequence[Any], collective: ShardCollective) -> Any:
    """Its first argument is then the shard's number."""

    def of_shard(shard: Any, *arguments: Any) -> Any:
        with collective.as_shard(shard):
            results = function(*arguments)
        graph, given = shard.graph, [shard, *tf.nest.flatten(arguments, expand_composites=True)]
        # What would end with each shard's own value takes the first shard's, so that all workers agree.
        unsettled = schedule.Dependence(schedule.in_order(graph.get_operations()), given).unsettled
        for name, variable in variables_of(graph).items() if collective.shards > 1 else ():
            if name in unsettled:
                first = tf.where(shard == 0, variable, tf.zeros_like(variable))
                variable.assign(schedule.mark_sum(first), read_value=False)
        return results

    signature = [tf.TensorSpec([], tf.int32), *signature]
    return tf.function(of_shard, input_signature=signature, autograph=False).get_concrete_function()


@dataclass
class _Shard:
    number: int
    values: Values
    # Its own values of the private variables. A worker's only shard leaves them where they are.
    private: list[Any] | None
    seed_python: Callable[[int], None]


class ShardedFunction:
    """A call is all or nothing: if a peer is lost in it, the variables are as they were before."""

    def __init__(self, traced: Any, collective: ShardCollective) -> None:
        self._traced, self._collective, graph = traced, collective, traced.graph
        arguments = graph.inputs[: len(graph.inputs) - len(traced.captured_inputs)]
        self._arguments = [(each.name, each.dtype) for each in arguments]
        self._outputs = [each.name for each in graph.outputs]
        self._pack = packer(graph.structured_outputs, expand_composites=True)
        captures = (each.name for each in graph.inputs[len(arguments) :])
        self._captured = dict(zip(captures, traced.captured_inputs, strict=True))
        needed = set(schedule.in_order([*graph.control_outputs, *(each.op for each in graph.outputs)]))
        # As they were traced, since all workers must lay their terms out alike, and control edges are sets.
        operations = [each for each in schedule.in_order(graph.get_operations()) if each in needed]
        dependence = schedule.Dependence(operations, arguments)
        self._phases = _cut(graph, schedule.phases_of(operations, dependence))

        variables, outputs = variables_of(graph), set(self._outputs)
        self._needed_after = [
            outputs.union(*(later.inputs for later in self._phases[number + 1 :]))
            for number in range(len(self._phases))
        ]
        last_sum = max((number for number, each in enumerate(self._phases) if each.has_terms), default=-1)
        early = set().union(*(each.written for each in self._phases[: last_sum + 1]))
        self._undone = _Variables({name: each for name, each in variables.items() if name in early})
        # Python's generators are seeded for each shard, and two threads would share them.
        self.runs_python = not PYTHON.isdisjoint(operations_in(graph, unless_named=" "))
        devices = tf.config.list_logical_devices("GPU") or tf.config.list_logical_devices("CPU")
        self._devices = [
            _Device(each.name if number else None, variables, dependence.private)
            for number, each in enumerate(devices[: 1 if self.runs_python else None])
        ]
        self._threads = ThreadPoolExecutor(len(self._devices), "keepstep-device")

    def __call__(self, arguments: Sequence[Any], seed_python: Callable[[int, int], None]) -> list[Any]:
        """Takes and returns one item for each shard that this worker holds.

        `seed_python` is told the place of a shard among those, and the phase that is about to run on it.
        """
        held = self._collective.held
        private = self._devices[0].private.read() if len(held) > 1 else None
        shards = [
            _Shard(number, self._values_of((number, *own)), private, partial(seed_python, place))
            for place, (number, own) in enumerate(zip(held, arguments, strict=True))
        ]
        common = dict(self._captured)
        undone = self._undone.read() if self._collective.size > 1 else None
        try:
            self._run(shards, common)
        except self._collective.Error:
            if undone is not None:
                self._undone.assign(undone)
            raise
        found = (ChainMap(each.values, common) for each in shards)
        return [self._pack(map(values.__getitem__, self._outputs)) for values in found]

    def _values_of(self, arguments: Any) -> Values:
        pairs = zip(self._arguments, tf.nest.flatten(arguments, expand_composites=True), strict=True)
        return {name: from_host(value, dtype) for (name, dtype), value in pairs}

    def _run(self, shards: list[_Shard], common: Values) -> None:
        sums: list[Any] = []
        for phase, needed in zip(self._phases, self._needed_after, strict=True):
            if phase.is_empty:
                continue
            if schedule.is_for_each_shard(phase.number):
                sums = self._for_each_shard(phase, shards, common)
            else:
                # What it takes from a shard is the same in all of them.
                common.update(phase({**common, **shards[0].values}, sums)[0])
            # An update in place would copy a weight that something still refers to.
            for values in (common, *(each.values for each in shards)):
                for name in values.keys() - needed:
                    del values[name]

    def _for_each_shard(self, phase: Phase, shards: list[_Shard], common: Values) -> list[Any]:
        """Returns the sums that follow the phase."""
        devices = self._devices[: len(shards)]

        def on_device(number: int) -> tuple[TreeSum, list[Any]]:
            run = part_of(len(shards), number, len(devices))
            return devices[number].run(phase, shards[run.start : run.stop], common, self._collective.shards)

        others = self._threads.map(on_device, range(1, len(devices)))
        tree, shapes = on_device(0)
        for subtree in chain.from_iterable(each.subtrees for each, _ in others):
            tree.add(*subtree)
        total = self._collective.total_with_rows if phase.has_rows else self._collective.total
        return [*as_sums(total(tree)), *shapes] if phase.has_terms else []


def _cut(graph: Any, phases: Mapping[Any, int]) -> list[Phase]:
    inputs = {each.op for each in graph.inputs}
    by_phase: list[list[Any]] = [[] for _ in range(max(phases.values()) + 2)]
    wanted = {each.name for each in graph.outputs}
    for operation, phase in phases.items():
        if operation not in inputs:
            by_phase[phase].append(operation)
            user = phase - schedule.is_sum(operation)
            wanted |= {x.name for x in operation.inputs if phases[x.op] != user and x.op.type != "Const"}
    library = graph.as_graph_def().library
    return [
        Phase(number, own, following, wanted, library)
        for number, (own, following) in enumerate(pairwise(by_phase))
    ]


class _Variables:
    """Reads and assigns many in one call. Reading copies nothing."""

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self.by_name = variables

    def read(self) -> list[Any]:
        return self._read([]) if self.by_name else []

    def assign(self, values: Sequence[Any]) -> None:
        if self.by_name:
            self._assign(values)

    @cached_property
    def _read(self) -> Callable[[Sequence[Any]], list[Any]]:
        return flat_function(lambda: ([each.read_value() for each in self.by_name.values()], []), [])

    @cached_property
    def _assign(self) -> Callable[[Sequence[Any]], list[Any]]:
        def assign(*values: Any) -> tuple[list[Any], list[Any]]:
            pairs = zip(self.by_name.values(), values, strict=True)
            return [], [each.assign(value, read_value=False) for each, value in pairs]

        return flat_function(assign, [tf.TensorSpec(x.shape, x.dtype) for x in self.by_name.values()])


class _Device:
    """The first has the script's variables. Each other has copies of those that a shard uses."""

    def __init__(self, name: str | None, variables: Mapping[str, Any], private: Iterable[str]) -> None:
        self.name, self._variables = name, variables
        self._private = sorted(private)
        self._copies: dict[str, Any] = {}
        self._shared: dict[Phase, tuple[_Variables, _Variables]] = {}

    @cached_property
    def private(self) -> _Variables:
        return self._own(self._private)

    def run(
        self, phase: Phase, shards: Sequence[_Shard], common: Values, of: int
    ) -> tuple[TreeSum, list[Any]]:
        """Returns the sum of these shards' terms, and the terms' shapes."""
        tree = TreeSum(of)
        with tf.device(self.name):
            handles = self._handles_for(phase)
            for shard in shards:
                shard.seed_python(phase.number)
                if shard.private:
                    self.private.assign(shard.private)
                outputs, terms = phase({**common, **handles, **shard.values}, ())
                shard.values.update(outputs)
                shard.private = shard.private and self.private.read()
                tree.add(range(shard.number, shard.number + 1), as_term(terms[:-1]))
        return tree, terms[-1:]

    def _handles_for(self, phase: Phase) -> Values:
        """Brings the copies up to date that the phase reads."""
        if self.name is None:
            return {}
        if phase not in self._shared:
            names = [each for each in phase.inputs if each in self._variables and each not in self._private]
            self._shared[phase] = (
                _Variables({each: self._variables[each] for each in names}),
                self._own(names),
            )
        originals, copies = self._shared[phase]
        copies.assign(originals.read())
        return {name: each.handle for name, each in (*copies.by_name.items(), *self.private.by_name.items())}

    def _own(self, names: Sequence[str]) -> _Variables:
        for name in names:
            if name not in self._copies:
                original = self._variables[name]
                is_shared = self.name is None or original.dtype == tf.string  # no GPU holds text
                self._copies[name] = original if is_shared else tf.Variable(original, shape=original.shape)
        return _Variables({name: self._copies[name] for name in names})
