"""What the library needs of Keras 3."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import keras
import tensorflow as tf
from keras.src.losses import loss as loss_module
from keras.src.random.seed_generator import global_seed_generator
from keras.src.saving.serialization_lib import ObjectSharingScope

from keepstep._training.upstream.core import outside_strategy
from keepstep._training.upstream.replacing import replaced

api = keras
Pairs = list[tuple[Any, Any]]


def require_support() -> None:
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError(f"Keras must use the tensorflow backend, not {keras.backend.backend()}.")
    # Before 3.10, each update of a metric is an all-reduce of its whole total.
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 10):
        raise RuntimeError(
            f"Keepstep needs Keras 3.10 or later, not {keras.__version__}: pip install -U keras."
        )


def global_seed_state() -> Any:
    """The variable behind `keras.random` calls that pass no seed."""
    return global_seed_generator().state


def layers_in(layer: Any) -> list[Any]:
    return list(layer._flatten_layers())


def seed_states(layer: Any) -> list[Any]:
    stored = {id(variable) for variable in (*layer.weights, *layer.metrics_variables)}
    return [variable for variable in layer.variables if id(variable) not in stored]


def metric_variables(layer: Any) -> list[Any]:
    return list(layer.metrics_variables)


def moving_statistics(layer: Any) -> list[Any]:
    """Weights that the forward pass may change. `non_trainable_weights` would add every frozen kernel."""
    return [weight for each in layers_in(layer) if each.trainable for weight in each._non_trainable_variables]


def is_compiled(model: Any) -> bool:
    return bool(model.compiled)


def steps_per_execution(model: Any) -> int:
    return int(model.steps_per_execution)


def wants_xla(model: Any) -> bool:
    """Under a strategy Keras clears the attribute, since its own step could not be compiled there."""
    if model.jit_compile or model.distribute_strategy.num_replicas_in_sync == 1:
        return bool(model.jit_compile)
    return model._compile_config.config["jit_compile"] is True


def tracing_layers() -> AbstractContextManager[Any]:
    """Around a forward pass. Keras 3 converts no Python control flow."""
    return nullcontext()


def build_for(model: Any, batch: Any) -> None:
    """Create the weights of the model, its metrics and its optimizer, without running a step."""
    model._symbolic_build(data_batch=batch)


def optimizer_variables(optimizer: Any) -> list[Any]:
    return list(optimizer.variables)


def optimized_variables(optimizer: Any, among: list[Any]) -> list[Any] | None:
    """None until the optimizer is built."""
    return (
        list(getattr(optimizer, "inner_optimizer", optimizer)._trainable_variables)
        if optimizer.built
        else None
    )


@contextmanager
def updates_passed_to(optimizer: Any, receive: Callable[[Any, Pairs], None]) -> Iterator[None]:
    """Hands over what a step would apply."""

    def apply(grads: Any, trainable_variables: Any = None) -> None:
        variables = trainable_variables or optimized_variables(optimizer, []) or []
        if not optimizer.built:
            optimizer.build(list(variables))
        receive(optimizer, list(zip(grads, variables, strict=True)))

    with replaced(optimizer, "apply", apply):
        yield


def apply_locally(optimizer: Any, pairs: Pairs, local: Callable[[Any], Any]) -> None:
    """Update this replica's copies as if there were no others, with gradients that are already summed.

    Keras would clip and look for an overflow before it sums, and cannot accumulate under a strategy.
    """
    with ExitStack() as stack:
        for variable in (*optimizer.variables, *(optimized_variables(optimizer, []) or [])):
            stack.enter_context(replaced(variable, "_value", local(variable)))
        stack.enter_context(outside_strategy())
        for each in filter(None, (optimizer, getattr(optimizer, "inner_optimizer", None))):
            stack.enter_context(replaced(each, "_distribution_strategy", tf.distribute.get_strategy()))
            # On a parameter server, reading and then assigning would lose other workers' steps.
            stack.enter_context(replaced(each._iterations, "assign_add", each._iterations.value.assign_add))
        type(optimizer).apply(optimizer, *map(list, zip(*pairs, strict=True)))


@contextmanager
def metrics_added_at_once(model: Any, local: Callable[[Any], Any]) -> Iterator[None]:
    """A metric reads its total and assigns a new one, which on a parameter server loses updates."""
    totals = {id(each): (each, local(each)) for each in model.metrics_variables}.values()
    with ExitStack() as stack:
        for variable, total in totals:

            def keep(value: Any, variable: Any = variable) -> None:
                vars(variable)["_value"] = tf.cast(value, variable.dtype)

            stack.enter_context(replaced(variable, "_value", tf.zeros(total.shape, total.dtype)))
            stack.enter_context(replaced(variable, "_direct_assign", keep))
        yield
        for variable, total in totals:
            total.assign_add(variable._value)


@contextmanager
def losses_of_a_share(fraction: Callable[[], Any], part_of_all: Callable[[Any], Any]) -> Iterator[None]:
    """Makes each loss such that the replicas' losses, weighted by `fraction`, sum to the whole batch's."""
    reduce, update_mean = loss_module.reduce_weighted_values, keras.metrics.Mean.update_state

    def reduce_share(
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        loss = reduce(values, sample_weight, mask, reduction, dtype)
        inverse = tf.cast(tf.math.reciprocal_no_nan(fraction()), loss.dtype)
        if reduction in (None, "none"):  # reported as a mean, differentiated as a sum
            return tf.stop_gradient(loss) + (loss - tf.stop_gradient(loss)) * inverse
        if reduction == "sum":
            return loss * inverse
        counted = None if mask is None else tf.cast(mask, loss.dtype)
        if reduction == "mean_with_sample_weight" and sample_weight is not None:
            counted = loss_module.apply_mask(tf.cast(sample_weight, loss.dtype), counted, loss.dtype, "sum")
        if counted is None:
            return loss
        return loss * tf.cast(part_of_all(tf.reduce_sum(counted)), loss.dtype) * inverse

    def update_share(metric: Any, values: Any, sample_weight: Any = None) -> Any:
        # One number for a batch counts once, however many replicas share the batch.
        whole_batch = sample_weight is None and len(keras.ops.shape(values)) == 0
        return update_mean(
            metric, values, tf.cast(fraction(), metric.dtype) if whole_batch else sample_weight
        )

    with ExitStack() as stack:
        stack.enter_context(replaced(loss_module, "reduce_weighted_values", reduce_share))
        stack.enter_context(replaced(keras.metrics.Mean, "update_state", update_share))
        # Keras divides its own losses by the number of replicas, but not one that a step computes by hand.
        for name in ("scale_loss_for_distribution", "unscale_loss_for_distribution"):
            if hasattr(loss_module, name):
                stack.enter_context(replaced(loss_module, name, lambda value: value))
        yield


def serialize(model: Any) -> Any:
    with ObjectSharingScope():
        return keras.saving.serialize_keras_object(model)


def deserialize(config: Any, custom_objects: Any) -> Any:
    with ObjectSharingScope():
        return keras.saving.deserialize_keras_object(config, custom_objects)


def flush_summaries(callback: Any) -> None:
    for writer in callback._writers.values():
        writer.flush()


def reopen_summaries(callback: Any) -> None:
    """TensorBoard decides by its last batch's number whether the end of an epoch is written."""
    callback._global_train_batch -= 1
    callback.on_train_batch_begin(0)
