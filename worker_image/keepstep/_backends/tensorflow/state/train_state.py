"""The variables behind the user's objects, and the part that each plays."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.codec import VALUES
from keepstep._backends.tensorflow.metrics import updates
from keepstep._backends.tensorflow.metrics.updates import unique
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._backends.tensorflow.patches.variables import backing, sums_on_read
from keepstep._backends.tensorflow.state import architecture, declaring, keys, kinds, late_variables
from keepstep._backends.tensorflow.state.keys import kind_of, label
from keepstep._backends.tensorflow.state.kinds import STREAMS, VARIABLES, is_layer, is_metric, is_optimizer
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.randomness import GENERATORS
from keepstep._core.state.changes import Change, Effect
from keepstep._core.state.declaration import Declaration
from keepstep._core.state.train_state import TrainState, is_plain
from keepstep._core.state.values import is_array_key

_NO_NUMBERS = (tf.string, tf.complex64, tf.complex128)
_MOVING_STATISTIC = re.compile(r"moving_(mean|variance)")
_VOIDS_TOTALS = (Effect.ON_LOSS, Effect.ON_METRICS, Effect.ON_CHOICE_OF_METRICS)
_TOTAL = re.compile(r"/(more_)?metrics/")


class State(TrainState):
    def __init__(self, objects: Mapping[str, Any], collective: StrategyCollective) -> None:
        super().__init__(objects, VALUES)
        self._collective = collective
        self._awaited = late_variables.AwaitedMetrics(self.declared, collective)
        self._objects = {name: each for name, each in objects.items() if not is_plain(each)}
        for name, each in objects.items():
            for attribute, optimizer in kinds.optimizers_of(each).items():
                if not any(optimizer is other for other in self._objects.values()):
                    self._objects[f"{name}.{attribute}"] = optimizer
        if collective.is_distributed:
            self._require_scope()

    def declared(self) -> dict[str, Any]:
        """The variables, by their keys in a checkpoint. An optimizer gains some at its first step."""
        keyed: dict[int, tuple[str, Any]] = {}
        for find in (keys.keyed_variables, keys.hidden_variables):
            for name, each in self._objects.items():
                for key, variable in find(name, each).items():
                    keyed.setdefault(id(variable), (key, variable))
        return dict(keyed.values())

    def tensors(self) -> dict[str, Any]:
        variables, waiting = self._awaited.completed(self.declared())
        local = self._collective.local
        return waiting | {key: local(variable).read_value() for key, variable in variables.items()}

    def labels(self) -> dict[str, str]:
        """For keys of `tensors`. A metric's have none, since its variables may be yet to come."""
        of_metrics = set(map(id, self.metric_variables()))
        return {key: label(key, each) for key, each in self.declared().items() if id(each) not in of_metrics}

    def weights(self) -> dict[str, Any]:
        """What `declared` has of layers and bare variables."""
        holders = {*self._named(is_layer), *self._named(lambda each: isinstance(each, VARIABLES))}
        return {key: each for key, each in self.declared().items() if key.rpartition("/")[0] in holders}

    def learned(self) -> dict[str, str]:
        weights, optimizers = self.weights(), self._named(is_optimizer)
        floats = {key: each for key, each in self.declared().items() if tf.as_dtype(each.dtype).is_floating}
        return {
            key: label(key, each)
            for key, each in floats.items()
            if key.rpartition("/")[0] in optimizers
            or (key in weights and (each.trainable or _MOVING_STATISTIC.search(label(key, each))))
        }

    def frozen(self) -> set[str]:
        return {key for key, each in self.weights().items() if not each.trainable}

    def assign_weights(self, keys: Sequence[str], tensors: Tensors) -> None:
        weights = self.weights()
        self._assign({key: weights[key] for key in keys}, tensors)

    def declaration(self, **weighing: Any) -> Declaration:
        return declaring.declare(self._objects, **weighing)

    def describe(self, declaration: Declaration, folder: Path, stage: int) -> None:
        super().describe(declaration, folder, stage)
        architecture.write(self._objects, folder, stage)

    def stored_declaration(self, folder: Path, stage: int, now: Declaration) -> Declaration | None:
        stored = super().stored_declaration(folder, stage, now)
        return stored or architecture.declaration_by_building(self._objects, folder, stage, now)

    def adapted(
        self, tensors: Tensors, before: Declaration, now: Declaration, changes: Sequence[Change]
    ) -> Tensors:
        """With another loss or other metrics, the totals of the open epoch start from nothing."""
        tensors = declaring.with_declared_rates(tensors, before, now)
        if not any(each.effect in _VOIDS_TOTALS for each in changes):
            return tensors
        kept = {key: each for key, each in tensors.items() if not _TOTAL.search(key)}
        return kept | {key: each for key, each in self.tensors().items() if _TOTAL.search(key)}

    def metrics(self) -> list[Any]:
        return unique(metric for each in self._objects.values() for metric in keys.metrics_of(each))

    def metric_variables(self) -> list[Any]:
        """All that metrics change, and whatever else TensorFlow sums when it is read."""
        found = [variable for each in self._named(is_metric).values() for variable in each.variables]
        found += [variable for each in self._layers() for variable in dialect_of(each).metric_variables(each)]
        found += filter(sums_on_read, self.declared().values())
        return unique([*found, *(variable for each in self.metrics() for variable in keys.all_of(each))])

    def accumulators(self) -> list[Any]:
        """Those of them that travel as numbers at the end of each step."""
        plain = {id(variable) for each in self.metrics() for variable in updates.plain_variables(each)}
        return [
            each
            for each in self.metric_variables()
            if id(each) not in plain
            and backing(each).dtype not in _NO_NUMBERS
            and each.shape.is_fully_defined()
        ]

    def statistics(self) -> list[Any]:
        """Variables that each replica moves on its own, like those of batch normalization."""
        found = [variable for each in self._layers() for variable in dialect_of(each).moving_statistics(each)]
        of_metrics = set(map(id, self.metric_variables()))
        moving = (each for each in unique(found) if id(each) not in of_metrics)
        return [each for each in moving if backing(each).dtype not in _NO_NUMBERS]

    def streams(self) -> list[Any]:
        """The states of random streams. They are derived anew at each step, and never stored."""
        with self._collective.strategy.scope():
            found = [variable for each in self._layers() for variable in dialect_of(each).seed_states(each)]
        found = unique([*found, *(each.state for each in self._held(STREAMS))])
        if self._collective.devices > 1 and not all(_in_scope(each, self._collective) for each in found):
            raise ValueError("With several GPUs, create generators inside `with run.strategy.scope():`.")
        return found

    def generators(self) -> list[Any]:
        """Likewise, those of Python and NumPy."""
        return self._held(GENERATORS)

    def optimizer_targets(self) -> dict[str, list[str]]:
        declared = self.declared()
        key_of = {id(backing(variable)): key for key, variable in declared.items()}
        targets = {}
        for name, each in self._named(is_optimizer).items():
            if trained := dialect_of(each).optimized_variables(each, list(declared.values())):
                if not all(id(backing(variable)) in key_of for variable in trained):
                    raise ValueError(f"state[{name!r}] trains variables that are missing from state.")
                targets[name] = [key_of[id(backing(variable))] for variable in trained]
        return targets

    def restore(self, tensors: Mapping[str, Any], optimizer_targets: Mapping[str, list[str]]) -> None:
        declared = self.declared()
        for name, optimizer in self._named(is_optimizer).items():
            trained = optimizer_targets.get(name)
            unbuilt = dialect_of(optimizer).optimized_variables(optimizer, []) is None
            if unbuilt and trained and set(trained) <= set(declared):
                with self._collective.strategy.scope():
                    optimizer.build([declared[key] for key in trained])
        tensors = {key: each for key, each in tensors.items() if not is_array_key(key)}
        variables = {
            key: each
            for key, each in late_variables.as_stored(self.declared(), tensors).items()
            if kind_of(key) not in keys.SINCE_ADDED or key in tensors
        }
        holders = self._named(is_metric)
        holders |= {f"{name}/metrics": each for name, each in self._named(is_layer).items()}
        self._assign(*self._awaited.set_aside(holders, variables, tensors))

    def _plain_among(self, objects: Mapping[str, Any]) -> dict[str, Any]:
        for name in (name for name, each in objects.items() if not is_plain(each)):
            self._require_known(name, objects[name])
        return {name: each for name, each in objects.items() if is_plain(each)}

    def _require_known(self, name: str, each: Any) -> None:
        of_keras = is_layer(each) or is_metric(each) or is_optimizer(each)
        if not (of_keras or isinstance(each, (*VARIABLES, *STREAMS, *GENERATORS))):
            raise TypeError(
                f"state[{name!r}] is a {type(each).__name__}, which cannot be saved. Pass Keras models, "
                "layers, optimizers and metrics, variables, random generators, a dict or list to be filled "
                "in place, or an object with state_dict and load_state_dict."
            )
        if is_layer(each) and not each.built and not kinds.has_weights(each):
            raise ValueError(
                f"state[{name!r}] has no weights yet: build it inside `with run.strategy.scope():`."
            )

    def _require_scope(self) -> None:
        collective = self._collective
        weights = {id(weight) for each in self._layers() for weight in each.weights}
        # A layer such as Normalization is often adapted before the model is built around it.
        adapting = [each for each in self._all_layers() if hasattr(type(each), "adapt")]
        adapted = {id(weight) for each in adapting for weight in each.weights}
        for key, variable in self.declared().items():
            if kind_of(key) in (keys.UNTRACKED, keys.NESTED):  # callbacks set these, alike on all workers
                continue
            is_frozen = id(variable) in weights and not variable.trainable
            is_untrained = is_frozen or kind_of(key) in keys.SINCE_ADDED
            one_copy_will_do = id(variable) in adapted or (is_untrained and collective.devices == 1)
            if (collective.coordinator or not one_copy_will_do) and not _in_scope(variable, collective):
                raise ValueError(
                    f"{label(key, variable)} must be created inside `with run.strategy.scope():`."
                )

    def _assign(self, variables: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
        keys.require_match(variables, tensors)
        for key, variable in variables.items():
            for copy in self._collective.copies(variable):
                copy.assign(tensors[key])
        for layer in self._layers():
            kinds.finalize(layer)

    def _layers(self) -> list[Any]:
        return list(filter(is_layer, self._objects.values()))

    def _named(self, is_wanted: Callable[[Any], bool]) -> dict[str, Any]:
        return {name: each for name, each in self._objects.items() if is_wanted(each)}

    def _all_layers(self) -> list[Any]:
        return [part for each in self._layers() for part in dialect_of(each).layers_in(each)]

    def _held(self, classes: tuple[type, ...]) -> list[Any]:
        """Objects that are named in the state, or are attributes of its layers."""
        attributes = [value for layer in self._all_layers() for value in vars(layer).values()]
        return unique(each for each in (*self._objects.values(), *attributes) if isinstance(each, classes))


def _in_scope(variable: Any, collective: StrategyCollective) -> bool:
    if collective.coordinator:
        return "/job:ps/" in collective.local(variable).device
    return bool(collective.strategy.extended.variable_created_in_scope(backing(variable)))
