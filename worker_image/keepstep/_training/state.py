"""The variables behind the user's objects, and the part that each plays."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf
from keras.random import SeedGenerator

from keepstep._training import upstream
from keepstep._training.team import Team


class State:
    def __init__(self, objects: Mapping[str, Any], team: Team) -> None:
        if not isinstance(objects, Mapping) or not objects:
            raise TypeError('state must name what training changes, like {"model": model, "optimizer": opt}.')
        self._team = team
        self._objects = dict(objects)
        for name, each in objects.items():
            _check(name, each)
            compiled_with = getattr(each, "optimizer", None) if isinstance(each, keras.Model) else None
            if compiled_with is not None and not any(compiled_with is other for other in objects.values()):
                self._objects[f"{name}.optimizer"] = compiled_with
        for key, variable in self._declared().items():
            if team.size > 1 and not team.strategy.extended.variable_created_in_scope(_backing(variable)):
                raise ValueError(f"{key} must be created inside `with run.strategy.scope():`.")

    def variables(self) -> dict[str, Any]:
        """This worker's copies, by their keys in a checkpoint. An optimizer gains some at its first step."""
        return {key: self._team.local(variable) for key, variable in self._declared().items()}

    def accumulators(self) -> list[Any]:
        """The variables of metrics, to which each worker adds its share."""
        return [self._team.local(each) for each in self._declared().values() if _accumulates(_backing(each))]

    def statistics(self) -> list[Any]:
        """Variables that each worker moves on its own, like those of batch normalization."""
        found = [
            variable for layer in self._of(keras.Layer) for variable in upstream.moving_statistics(layer)
        ]
        copies = (self._team.local(each) for each in _unique(found) if not _accumulates(_backing(each)))
        return [copy for copy in copies if copy.dtype.is_floating]

    def seeds(self) -> list[Any]:
        """The states of Keras' random streams. They are derived anew at each step, and never stored."""
        found = [upstream.global_seed_state(), *(each.state for each in self._of(SeedGenerator))]
        for layer in self._of(keras.Layer):
            stored = {id(variable) for variable in _variables_of(layer)}
            found += [variable for variable in layer.variables if id(variable) not in stored]
        return [self._team.local(variable) for variable in _unique(found)]

    def optimizer_targets(self) -> dict[str, list[str]]:
        """What each optimizer trains. A new process needs this to create its slots before any step."""
        keys = {id(_backing(variable)): key for key, variable in self._declared().items()}
        targets = {}
        for name, each in self._objects.items():
            if isinstance(each, keras.Optimizer) and each.built:
                trained = [
                    keys.get(id(_backing(variable))) for variable in upstream.optimized_variables(each)
                ]
                if None in trained:
                    raise ValueError(f"state[{name!r}] trains variables that are missing from state.")
                targets[name] = list(filter(None, trained))
        return targets

    def restore(self, tensors: Mapping[str, Any], optimizer_targets: Mapping[str, list[str]]) -> None:
        declared = self._declared()
        for name, keys in optimizer_targets.items():
            optimizer = self._objects.get(name)
            if isinstance(optimizer, keras.Optimizer) and not optimizer.built and set(keys) <= set(declared):
                with self._team.strategy.scope():
                    self._objects[name].build([declared[key] for key in keys])
        variables = self.variables()
        for key in sorted({*variables, *tensors}):
            here, there = _describe(variables.get(key)), _describe(tensors.get(key))
            if here != there:
                raise ValueError(f"{key} is {here} in this script, but {there} in the checkpoint")
        for key, variable in variables.items():
            variable.assign(tensors[key])

    def _of(self, kind: type) -> list[Any]:
        return [each for each in self._objects.values() if isinstance(each, kind)]

    def _declared(self) -> dict[str, Any]:
        # By position: Keras numbers its layers' names by how many the process has made so far.
        keyed: dict[int, tuple[str, Any]] = {}
        for name, each in self._objects.items():
            for position, variable in enumerate(_variables_of(each)):
                keyed.setdefault(id(variable), (f"{name}/{position}", variable))
        return dict(keyed.values())


def _check(name: object, each: Any) -> None:
    kinds = (keras.Layer, keras.Optimizer, keras.Metric, keras.Variable, tf.Variable, SeedGenerator)
    if not isinstance(name, str) or not name or "/" in name:
        raise ValueError(f"The names in state must be text without a slash, not {name!r}.")
    if not isinstance(each, kinds):
        raise TypeError(
            f"state[{name!r}] is a {type(each).__name__}, which cannot be saved. Pass Keras 3 models, "
            "layers, optimizers, metrics and seed generators, or variables."
        )
    if isinstance(each, keras.Layer) and not each.built:
        raise ValueError(f"state[{name!r}] has no weights yet: build it inside `with run.strategy.scope():`.")


def _variables_of(each: Any) -> list[Any]:
    if isinstance(each, (keras.Variable, tf.Variable)):
        return [each]
    if isinstance(each, keras.Layer):
        return [*each.weights, *each.metrics_variables]
    return [] if isinstance(each, SeedGenerator) else list(each.variables)


def _backing(variable: Any) -> Any:
    return variable.value if isinstance(variable, keras.Variable) else variable


def _accumulates(variable: Any) -> bool:
    on_read = variable.synchronization == tf.VariableSynchronization.ON_READ
    return bool(on_read and variable.aggregation == tf.VariableAggregation.SUM)


def _unique(variables: list[Any]) -> list[Any]:
    return list({id(variable): variable for variable in variables}.values())


def _describe(tensor: Any) -> str:
    return "absent" if tensor is None else f"{tensor.dtype.name}{tensor.shape.as_list()}"
