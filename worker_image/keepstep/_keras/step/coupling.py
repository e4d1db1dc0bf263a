"""Notices a loss, or a layer's state, that the replicas cannot compute from their shares of a batch.

Weighing each share by its examples is right for a mean over the examples, and for nothing else. For a mean f
and two groups of examples, f(a, b) + f(b, a) = f(a, a) + f(b, b). A contrastive loss, Dice, or a sum that is
divided by a mask's sum breaks that. All four batches have one shape, and so get the same noise.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.metrics.reductions import has_summed_term, is_summed_over_rows
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._backends.tensorflow.patches.declared import own_weights
from keepstep._backends.tensorflow.patches.graphs import handles_written_by, operations_in
from keepstep._backends.tensorflow.patches.replacing import replaced
from keepstep._backends.tensorflow.state.keys import name_of
from keepstep._backends.tensorflow.state.kinds import optimizers_of
from keepstep._core.state.code_digests import is_users
from keepstep._keras.step.gradients import added_sums_as_means

# Several, since two examples may agree by chance, and in large groups the differences average out.
GROUP_SIZES = (1, 2, 4)
# Relative to the loss.
ROUNDING = 2e-5
_EFFECTS = ("Assign", "Collective", "EagerPyFunc", "PyFunc", "Random", "ResourceScatter", "Rng")

COUPLED = (
    "The loss compares the examples of a batch with each other, or divides by a sum over them. Each replica "
    "computes it on its own share of the batch, so training differs from one process's. To cover the whole "
    "batch, pass its inputs through tf.distribute.get_replica_context().all_gather."
)
SUMMED = (
    "The loss, or a part of it, is a sum over the examples. The replicas average it, so its gradient is "
    'smaller than in one process. Compute a mean, or use a Keras loss with reduction="sum".'
)


def difference(model: Any, spec: Any, data: Any) -> str | None:
    """Why training on shares of a batch will differ from training on all of it. No variable changes."""
    try:
        losses_of, has_sum = _losses_alone(model, spec)
        rows = tf.nest.flatten(data)[0].shape[0]
        trials = [_trial(losses_of, data, size) for size in GROUP_SIZES if 2 * size <= rows]
    except Exception:  # a step that takes only one batch size, say, is no reason to end training
        return None
    for loss in zip(*trials, strict=True):
        a, aa, bb, ab, ba = np.transpose(loss)
        # A loss near zero may be the difference of larger terms, whose rounding it keeps.
        rounding = ROUNDING * np.maximum(1, abs(ab))
        with np.errstate(invalid="ignore"):
            if np.any(np.isfinite(ab + ba) & ~(abs(ab + ba - aa - bb) <= rounding)):
                return COUPLED
        if a.all() and np.allclose(aa, 2 * a, rtol=0.02, atol=0):
            return SUMMED
    return SUMMED if has_sum else None


def changed_by_examples(model: Any, data: Any, collective: StrategyCollective) -> str | None:
    """The name of a weight that a layer of the user's changes so. Ask in a replica, after its trace."""
    dialect, graph = dialect_of(model), tf.compat.v1.get_default_graph()
    moving = set(map(id, dialect.moving_statistics(model)))
    own = [each for each in dialect.layers_in(model) if is_users(type(each))]
    weights = [weight for layer in own for weight in own_weights(layer) if id(weight) in moving]
    if not weights:
        return None
    reached = {each.op for each in tf.nest.flatten(data, expand_composites=True)}
    for operation in graph.get_operations():  # each comes after its inputs
        if not operation.type.startswith("Collective") and any(x.op in reached for x in operation.inputs):
            reached.add(operation)
    written = handles_written_by(graph, reached)
    return next((name_of(each) for each in weights if id(collective.local(each).handle) in written), None)


def _trial(losses_of: Callable[[Any], list[float]], data: Any, size: int) -> Any:
    """A row for each loss, and a column for each batch."""

    def rows(*starts: int) -> Any:
        return tf.nest.map_structure(lambda each: tf.concat([each[at : at + size] for at in starts], 0), data)

    a, b = 0, size
    return np.transpose([losses_of(rows(*starts)) for starts in ([a], [a, a], [b, b], [a, b], [b, a])])


def _losses_alone(model: Any, spec: Any) -> tuple[Callable[[Any], list[float]], bool]:
    """What the step differentiates as a function of its own, and whether its graph shows a summed term."""
    whole = traced_alone(model, spec)
    has_sum = any(map(has_summed_term, whole.graph.structured_outputs))
    feeds = whole.graph.inputs[: len(tf.nest.flatten(spec, expand_composites=True))]
    pruned = whole.prune(feeds, whole.graph.structured_outputs)
    if any(kind.startswith(_EFFECTS) for kind in operations_in(pruned.graph, unless_named=" ")):
        return lambda _: [], has_sum
    return lambda data: list(map(float, pruned(*tf.nest.flatten(data, expand_composites=True)))), has_sum


def traced_alone(model: Any, spec: Any) -> Any:
    """A function of `train_step` that applies nothing, and returns each loss that the step differentiates."""
    return tf.compat.v1.wrap_function(lambda data: _losses_of_step(model, data), [spec])


def _losses_of_step(model: Any, data: Any) -> list[Any]:
    rows = tf.cast(tf.shape(tf.nest.flatten(data)[0])[0], tf.float64)
    dialect, losses, replica = dialect_of(model), list[Any](), tf.distribute.get_replica_context()
    differentiate, weights = tf.GradientTape.gradient, set(map(id, model.weights))

    def gradient(tape: Any, target: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
        if not weights.issuperset(map(id, tf.nest.flatten(sources))):
            return differentiate(tape, target, sources, *arguments, **options)
        for each in tf.nest.flatten(target):
            if each.graph is rows.graph and each.dtype in (tf.float32, tf.float64):
                # A number that is nothing but a sum is weighted as one.
                is_sum = each.shape.rank == 0 and is_summed_over_rows(each)
                losses.append(each / tf.cast(rows, each.dtype) if is_sum else tf.reduce_mean(each))
        return tf.nest.map_structure(lambda each: tf.zeros(each.shape, each.dtype), sources)

    with ExitStack() as stack:
        # Keras' sums and masked means are right across replicas. These factors make plain means of them.
        stack.enter_context(dialect.losses_of_a_share(lambda: rows, lambda count: count))
        stack.enter_context(added_sums_as_means(model, lambda: rows))
        stack.enter_context(replaced(tf.GradientTape, "gradient", gradient))
        stack.enter_context(replaced(replica, "all_gather", _crosses_replicas))
        stack.enter_context(replaced(replica, "all_reduce", _crosses_replicas))
        stack.enter_context(dialect.tracing_layers())
        for optimizer in optimizers_of(model).values():
            stack.enter_context(dialect.updates_passed_to(optimizer, lambda *_: None))
        # These have a note of their own, unless they are synchronized.
        for layer in dialect.layers_in(model):
            if isinstance(layer, dialect.api.layers.BatchNormalization):
                stack.enter_context(replaced(layer, "call", partial(_in_inference, layer.call)))
        model.train_step(data[0] if isinstance(data, tuple) and len(data) == 1 else data)
    return losses


def _in_inference(call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    return call(*arguments, **{**options, "training": False})


def _crosses_replicas(*_: Any, **__: Any) -> Any:
    raise NotImplementedError("A step that asks the other replicas sees to the whole batch by itself.")
