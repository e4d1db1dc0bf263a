"""The variables behind the user's objects, and the part that each plays."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf
from keras.random import SeedGenerator

from keepstep._training import values
from keepstep._training.randomness import GENERATORS
from keepstep._training.team import Team
from keepstep._training.upstream import dialect_of

_UNTRACKED = "attributes"
_STREAMS = (SeedGenerator, tf.random.Generator)
_VARIABLES = (keras.Variable, tf.Variable)


class State:
    def __init__(self, objects: Mapping[str, Any], team: Team) -> None:
        if not isinstance(objects, Mapping) or not objects:
            raise TypeError('state must name what training changes, like {"model": model, "optimizer": opt}.')
        self._team = team
        for name, each in objects.items():
            _check(name, each)
        self._plain = {name: each for name, each in objects.items() if _is_plain(each)}
        self._objects = {name: each for name, each in objects.items() if name not in self._plain}
        for name, each in objects.items():
            for attribute, optimizer in optimizers_of(each).items():
                if not any(optimizer is other for other in self._objects.values()):
                    self._objects[f"{name}.{attribute}"] = optimizer
        self.plain_values({})  # so that what cannot be saved is refused before any training
        if team.replicas > 1 or team.coordinator:
            for key, variable in self.declared().items():
                # Callbacks set such a variable, alike on all workers.
                if f"/{_UNTRACKED}/" not in key and not _in_scope(variable, team):
                    raise ValueError(f"{key} must be created inside `with run.strategy.scope():`.")

    @property
    def models(self) -> dict[str, Any]:
        return {name: each for name, each in self._objects.items() if is_model(each)}

    def declared(self) -> dict[str, Any]:
        """The variables, by their keys in a checkpoint. An optimizer gains some at its first step."""
        keyed: dict[int, tuple[str, Any]] = {}
        for name, each in self._objects.items():
            for key, variable in keyed_variables(name, each).items():
                keyed.setdefault(id(variable), (key, variable))
        return dict(keyed.values())

    def tensors(self) -> dict[str, Any]:
        return {key: self._team.local(variable).read_value() for key, variable in self.declared().items()}

    def weights(self) -> dict[str, Any]:
        """What `declared` has of layers and bare variables."""
        holders = {
            name for name, each in self._objects.items() if _is_layer(each) or isinstance(each, _VARIABLES)
        }
        return {key: each for key, each in self.declared().items() if key.rpartition("/")[0] in holders}

    def plain_values(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """The Python objects as JSON. Their arrays are added to `tensors`."""
        encoded = {}
        for name, each in self._plain.items():
            try:
                encoded[name] = values.encode(
                    each.state_dict() if keeps_own_state(each) else each, name, tensors
                )
            except TypeError as error:
                raise TypeError(
                    f"state[{name!r}] cannot be saved: {error}. It may hold numbers, text, arrays, lists, "
                    "tuples and dicts."
                ) from error
        return encoded

    def restore_plain_values(
        self, encoded: Mapping[str, Any], tensors: Mapping[str, Any], *, without: str | None = None
    ) -> None:
        for name, each in self._plain.items():
            if name == without:
                continue
            if name not in encoded:
                raise ValueError(f"{name} is in this script's state, but not in the checkpoint")
            value = values.decode(encoded[name], tensors)
            if keeps_own_state(each):
                each.load_state_dict(value)
            else:
                each.clear()
                each.update(value) if isinstance(each, dict) else each.extend(value)

    def accumulators(self) -> list[Any]:
        """The variables of metrics, to which each replica adds its share."""
        metrics = [each for each in self._objects.values() if _is(each, "metrics", "Metric")]
        found = [variable for each in metrics for variable in each.variables]
        found += [variable for each in self._layers() for variable in dialect_of(each).metric_variables(each)]
        return _unique([*found, *filter(sums_on_read, self.declared().values())])

    def statistics(self) -> list[Any]:
        """Variables that each replica moves on its own, like those of batch normalization."""
        found = [variable for each in self._layers() for variable in dialect_of(each).moving_statistics(each)]
        accumulators = set(map(id, self.accumulators()))
        moving = (each for each in _unique(found) if id(each) not in accumulators)
        return [
            each for each in moving if _backing(each).dtype not in (tf.string, tf.complex64, tf.complex128)
        ]

    def streams(self) -> list[Any]:
        """The states of random streams. They are derived anew at each step, and never stored."""
        with self._team.strategy.scope():
            found = [variable for each in self._layers() for variable in dialect_of(each).seed_states(each)]
        found = _unique([*found, *(each.state for each in self._held(_STREAMS))])
        if self._team.devices > 1 and not all(_in_scope(each, self._team) for each in found):
            raise ValueError("With several GPUs, create generators inside `with run.strategy.scope():`.")
        return found

    def generators(self) -> list[Any]:
        """Likewise, those of Python and NumPy."""
        return self._held(GENERATORS)

    def optimizer_targets(self) -> dict[str, list[str]]:
        """What each optimizer trains. A new process needs this to create its slots before any step."""
        declared = self.declared()
        keys = {id(_backing(variable)): key for key, variable in declared.items()}
        targets = {}
        for name, each in self._optimizers().items():
            if trained := dialect_of(each).optimized_variables(each, list(declared.values())):
                if not all(id(_backing(variable)) in keys for variable in trained):
                    raise ValueError(f"state[{name!r}] trains variables that are missing from state.")
                targets[name] = [keys[id(_backing(variable))] for variable in trained]
        return targets

    def restore(self, tensors: Mapping[str, Any], optimizer_targets: Mapping[str, list[str]]) -> None:
        declared = self.declared()
        for name, optimizer in self._optimizers().items():
            keys = optimizer_targets.get(name)
            unbuilt = dialect_of(optimizer).optimized_variables(optimizer, []) is None
            if unbuilt and keys and set(keys) <= set(declared):
                with self._team.strategy.scope():
                    optimizer.build([declared[key] for key in keys])
        self._assign(
            self.declared(), {key: each for key, each in tensors.items() if not values.is_array_key(key)}
        )

    def restore_weights(self, tensors: Mapping[str, Any]) -> None:
        weights = self.weights()
        holders = {key.rpartition("/")[0] for key in weights}
        self._assign(
            weights, {key: each for key, each in tensors.items() if key.rpartition("/")[0] in holders}
        )

    def _assign(self, variables: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
        require_match(variables, tensors)
        for key, variable in variables.items():
            for copy in self._team.copies(variable):
                copy.assign(tensors[key])
        for layer in self._layers():
            finalize(layer)

    def _layers(self) -> list[Any]:
        return list(filter(_is_layer, self._objects.values()))

    def _optimizers(self) -> dict[str, Any]:
        return {name: each for name, each in self._objects.items() if _is_optimizer(each)}

    def _held(self, kinds: tuple[type, ...]) -> list[Any]:
        """Objects that are named in the state, or are attributes of its layers."""
        layers = [inner for each in self._layers() for inner in dialect_of(each).layers_in(each)]
        attributes = [value for layer in layers for value in vars(layer).values()]
        return _unique(each for each in (*self._objects.values(), *attributes) if isinstance(each, kinds))


def keyed_variables(name: str, each: Any) -> dict[str, Any]:
    """By position: Keras numbers its layers' names by how many the process has made so far."""
    if isinstance(each, _VARIABLES):
        groups = {name: [each]}
    elif _is_layer(each):
        dialect = dialect_of(each)
        groups = {
            name: each.weights,
            f"{name}/metrics": dialect.metric_variables(each),
            f"{name}/{_UNTRACKED}": dialect.untracked_variables(each),
        }
    elif _is_optimizer(each):
        groups = {name: dialect_of(each).optimizer_variables(each)}
    else:
        groups = {name: [] if isinstance(each, (*_STREAMS, *GENERATORS)) else each.variables}
    return {
        f"{key}/{place}": variable for key, group in groups.items() for place, variable in enumerate(group)
    }


def require_match(variables: Mapping[str, Any], tensors: Mapping[str, Any]) -> None:
    for key in (*variables, *tensors):
        variable = variables.get(key)
        here, there = _describe(_backing(variable)), _describe(tensors.get(key))
        if here != there:
            name = key if variable is None else label(key, variable)
            raise ValueError(f"{name} is {here} in this script, but {there} in the checkpoint")


def label(key: str, variable: Any) -> str:
    return f"{key} ({variable.path if isinstance(variable, keras.Variable) else variable.name})"


def optimizers_of(model: Any) -> dict[str, Any]:
    """The one that it was compiled with, and any that it or its parts keep for their own `train_step`."""
    found: dict[int, tuple[str, Any]] = {}
    for number, part in enumerate(dialect_of(model).layers_in(model) if is_model(model) else ()):
        # TensorFlow keeps lists of its own there, whose order would end up in the checkpoint's keys.
        for attribute, value in (each for each in vars(part).items() if not each[0].startswith("_self_")):
            name = f"{number}.{attribute}" if number else attribute
            inside = list(value.values()) if isinstance(value, dict) else value
            held = (
                {f"{name}.{i}": each for i, each in enumerate(inside)}
                if isinstance(inside, (list, tuple))
                else {name: value}
            )
            for key, each in held.items():
                if _is_optimizer(each):
                    found.setdefault(id(each), (key, each))
    return dict(found.values())


def finalize(layer: Any) -> None:
    """After its weights were assigned. `Normalization`, for one, computes with a copy of them."""
    for part in dialect_of(layer).layers_in(layer):
        if hasattr(type(part), "finalize_state") and part.built and part.weights:
            part.finalize_state()


def keeps_own_state(each: Any) -> bool:
    return hasattr(type(each), "state_dict") and hasattr(type(each), "load_state_dict")


def is_model(each: Any) -> bool:
    return _is(each, "models", "Model")


def _is(each: Any, module: str, kind: str) -> bool:
    return isinstance(each, getattr(getattr(dialect_of(each).api, module), kind))


def _is_layer(each: Any) -> bool:
    return _is(each, "layers", "Layer") and not _is(each, "metrics", "Metric")  # in tf_keras, a metric is one


def _is_optimizer(each: Any) -> bool:
    # Of its type: asking a distributed variable for an attribute that it lacks starts an all-reduce.
    return hasattr(type(each), "apply_gradients")


def _is_plain(each: Any) -> bool:
    return isinstance(each, (dict, list)) or keeps_own_state(each)


def _check(name: object, each: Any) -> None:
    if not isinstance(name, str) or not name or "/" in name:
        raise ValueError(f"The names in state must be text without a slash, not {name!r}.")
    of_keras = _is_layer(each) or _is(each, "metrics", "Metric") or _is_optimizer(each)
    if not (of_keras or _is_plain(each) or isinstance(each, (*_VARIABLES, *_STREAMS, *GENERATORS))):
        raise TypeError(
            f"state[{name!r}] is a {type(each).__name__}, which cannot be saved. Pass Keras models, layers, "
            "optimizers and metrics, variables, random generators, a dict or list to be filled in place, or "
            "an object with state_dict and load_state_dict."
        )
    if _is_layer(each) and not each.built and not has_weights(each):
        raise ValueError(f"state[{name!r}] has no weights yet: build it inside `with run.strategy.scope():`.")


def has_weights(layer: Any) -> bool:
    """tf_keras raises when asked for the weights of a model that is not built."""
    return any(_is_layer(part) and part.built and part.weights for part in dialect_of(layer).layers_in(layer))


def _backing(variable: Any) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable


def _in_scope(variable: Any, team: Team) -> bool:
    if team.coordinator:
        return "/job:ps/" in team.local(variable).device
    return bool(team.strategy.extended.variable_created_in_scope(_backing(variable)))


def sums_on_read(variable: Any) -> bool:
    on_read = _backing(variable).synchronization == tf.VariableSynchronization.ON_READ
    return bool(on_read and _backing(variable).aggregation == tf.VariableAggregation.SUM)


def _unique(found: Iterable[Any]) -> list[Any]:
    return list({id(each): each for each in found}.values())


def _describe(tensor: Any) -> str:
    return "absent" if tensor is None else f"{tensor.dtype.name}{tensor.shape.as_list()}"
