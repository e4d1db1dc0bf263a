"""Every private name of Keras that the library uses. Each has a test that fails when Keras moves it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from keras.src.random.seed_generator import global_seed_generator


def global_seed_state() -> Any:
    """The variable behind `keras.random` calls that pass no seed."""
    return global_seed_generator().state


def moving_statistics(layer: Any) -> list[Any]:
    """Weights that the forward pass may change. `non_trainable_weights` would add every frozen kernel."""
    layers = (each for each in layer._flatten_layers() if each.trainable)
    return [variable for each in layers for variable in each._non_trainable_variables]


def optimized_variables(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables)


def build_for(model: Any, batch: Any) -> None:
    """Create the weights of the model, its metrics and its optimizer, without running a step."""
    model._symbolic_build(data_batch=batch)


@contextmanager
def gradients_withheld(optimizer: Any) -> Iterator[list[tuple[Any, Any]]]:
    """Collects what `train_step` hands to the optimizer, in place of applying it."""
    pairs: list[tuple[Any, Any]] = []
    with _replaced(optimizer, "apply_gradients", pairs.extend):
        yield pairs


def apply_reduced(optimizer: Any, gradients: list[Any], variables: list[Any]) -> None:
    """Apply gradients that are already summed over the workers, so that Keras clips the sum."""
    with _replaced(optimizer, "_all_reduce_sum_gradients", lambda pairs: pairs):
        optimizer.apply(gradients, variables)


@contextmanager
def _replaced(instance: Any, method: str, replacement: Callable[..., Any]) -> Iterator[None]:
    if not hasattr(instance, method):
        raise RuntimeError(f"This version of Keras is not supported: its optimizers have no {method}.")
    vars(instance)[method] = replacement
    try:
        yield
    finally:
        del vars(instance)[method]
