"""Makes the gradients that a step sees and applies those of the whole batch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.cluster import sparse
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.metrics import updates
from keepstep._backends.tensorflow.metrics.reductions import is_multiple_of_sum, is_summed_over_rows
from keepstep._backends.tensorflow.patches import dialect_of, keras3, tables
from keepstep._backends.tensorflow.patches.graphs import in_control_flow
from keepstep._backends.tensorflow.patches.keras3 import Pairs
from keepstep._backends.tensorflow.patches.replacing import replaced
from keepstep._backends.tensorflow.state.keys import name_of
from keepstep._backends.tensorflow.state.kinds import VARIABLES, optimizers_of, overrides


class Share(threading.local):
    """What belongs to the replica that is being traced."""

    # With a stand-in, and without.
    rows: Any
    examples: Any
    fraction: Any
    graph: Any
    withheld: Pairs
    # By id, each gradient that a tape has summed, with its sum as the optimizer may take it.
    summed: dict[int, tuple[Any, Any]]
    # Where its examples start in the global batch, and how many that has. Only for stateful layers.
    first: Any
    whole: Any
    # Whether its loss depends on other replicas' examples.
    coupled: bool = False
    unchanged: dict[int, Any]


class Gradients:
    def __init__(
        self,
        model: Any,
        collective: StrategyCollective,
        share: Share,
        can_sum: Callable[[str], bool],
        *,
        withhold: bool,
    ) -> None:
        """With `withhold` nothing is applied, and the caller sums `share.withheld` with all else.

        `can_sum` is told what needs the other replicas, and returns False if this trace is to be discarded.
        """
        self._model, self._collective, self._share = model, collective, share
        self._dialect, self._withhold, self._can_sum = dialect_of(model), withhold, can_sum
        self._weighs_loss = withhold and self._dialect is keras3
        # The name of a variable whose repeated rows are added up, where that changes its update.
        self.merged: str | None = None
        # Whether any is summed by its rows, whose number differs from step to step.
        self.has_rows = False

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Around all replicas at once, since their traces take turns."""
        model, collective = self._model, self._collective
        with ExitStack() as stack:
            if collective.is_distributed:
                for optimizer in optimizers_of(model).values():
                    stack.enter_context(self._dialect.updates_passed_to(optimizer, self._receive))
            if collective.replicas > 1:
                stack.enter_context(self._dialect.losses_of_a_share(self._fraction, self._part_of_all))
                stack.enter_context(added_sums_as_means(model, self._fraction))
            if not collective.coordinator:
                stack.enter_context(tables.read_by_rows(self._updated_by_rows(), collective.local))
            if self._weighs_loss:
                stack.enter_context(self._loss_weighed())
            elif collective.replicas > 1 and not self._withhold:
                stack.enter_context(self._tapes_summing())
                stack.enter_context(self._gathers_noticed())
            yield

    def withheld_parts(self, gradients: list[Any]) -> list[Any]:
        """What to sum, of the gradients in `share.withheld`. Outside XLA, which needs to know each size."""
        return self._in_rows(gradients, self._share.withheld, weighed=self._weighs_loss)

    def apply(self, optimizer: Any, pairs: Pairs) -> None:
        """Sums, of which a sparse one has each row once."""
        pairs = [
            (
                each
                if sparse.is_sparse(each) and tables.is_updated_by_rows(x, optimizer)
                else sparse.dense(each),
                x,
            )
            for each, x in pairs
        ]
        with tables.accumulating_by_rows(optimizer):
            self._dialect.apply_locally(optimizer, pairs, self._collective.local)

    def _updated_by_rows(self) -> list[Any]:
        large, optimizers = filter(tables.is_large, self._model.trainable_weights), optimizers_of(self._model)
        return [x for x in large if any(tables.is_updated_by_rows(x, each) for each in optimizers.values())]

    def _fraction(self) -> Any:
        return None if updates.is_alone() else self._share.fraction

    def _loss_weighed(self) -> Any:
        """The loss and not its gradient, which may flow through other replicas' statistics."""
        scale = self._model.optimizer.scale_loss

        def weigh(loss: Any) -> Any:
            # All is weighted by the replica's fraction of the batch, which a sum over its rows must not be.
            mean = _divided(loss, self._share.fraction) if is_summed_over_rows(loss) else loss
            return scale(mean * tf.cast(self._share.fraction, loss.dtype))

        return replaced(self._model.optimizer, "scale_loss", weigh)

    def _tapes_summing(self) -> Any:
        """A step of the model's own may clip its gradients, or move weights by them, before applying any."""
        differentiate, weights = tf.GradientTape.gradient, set(map(id, self._model.weights))

        def gradient(
            tape: Any, target: Any, sources: Any, output_gradients: Any = None, *more: Any, **options: Any
        ) -> Any:
            share, variables = self._share, tf.nest.flatten(sources)
            # Not within a loop or a map over examples, which the replicas would not run in step.
            in_step = getattr(share, "graph", None) is tf.compat.v1.get_default_graph()
            if not in_step or not weights.issuperset(map(id, variables)):
                return differentiate(tape, target, sources, output_gradients, *more, **options)
            output_gradients = self._seeds(target, output_gradients)
            found = differentiate(tape, target, sources, output_gradients, *more, **options)
            pairs = list(zip(tf.nest.flatten(found), variables, strict=True))
            summed = self._summed([pair for pair in pairs if pair[0] is not None], weighed=share.coupled)
            # The step gets them dense. If it only passes one on, that tensor is never computed.
            given = list(map(sparse.dense, summed))
            share.summed |= {id(each): (each, total) for each, total in zip(given, summed, strict=True)}
            rest = iter(given)
            return tf.nest.pack_sequence_as(
                found, [None if each is None else next(rest) for each, _ in pairs]
            )

        return replaced(tf.GradientTape, "gradient", gradient)

    def _seeds(self, target: Any, given: Any) -> Any:
        """What a tape starts from, so that the losses are weighted as in `_loss_weighed`."""
        share, losses = self._share, tf.nest.flatten(target)
        seeds = [None] * len(losses) if given is None else tf.nest.flatten(given)
        for place, loss in enumerate(losses):
            factors = [share.fraction] if share.coupled else []
            factors += [tf.math.reciprocal_no_nan(share.fraction)] if is_summed_over_rows(loss) else []
            for factor in factors:
                seed = tf.ones_like(loss) if seeds[place] is None else seeds[place]
                seeds[place] = seed * tf.cast(factor, loss.dtype)
        return seeds if any(each is not None for each in seeds) else None

    def _gathers_noticed(self) -> Any:
        gather = self._collective.context_class.all_gather

        def all_gather(*arguments: Any, **options: Any) -> Any:
            self._share.coupled = True
            return gather(*arguments, **options)

        return replaced(self._collective.context_class, "all_gather", all_gather)

    def _receive(self, optimizer: Any, pairs: Pairs) -> None:
        share = self._share
        # A variable is read here, since the optimizer would take the first replica's copy.
        pairs = [
            (tf.convert_to_tensor(each) if isinstance(each, VARIABLES) else each, variable)
            for each, variable in pairs
            if each is not None
        ]
        if not pairs:
            return
        variables = [variable for _, variable in pairs]
        if self._withhold:
            share.withheld += zip(self._parts(pairs, weighed=self._weighs_loss), variables, strict=True)
            return
        # What the step has changed is averaged again, so that no replica's weights can go their own way.
        # A branch cannot do that, and has only what was made of the summed gradients.
        if self._collective.replicas == 1 or (share.summed and in_control_flow()):
            self._dialect.apply_locally(optimizer, pairs, self._collective.local)
        elif all(id(each) in share.summed for each, _ in pairs):
            self.apply(optimizer, [(share.summed[id(each)][1], variable) for each, variable in pairs])
        else:
            self.apply(optimizer, list(zip(self._summed(pairs, weighed=False), variables, strict=True)))

    def _summed(self, pairs: Pairs, *, weighed: bool) -> list[Any]:
        parts = self._in_rows(self._parts(pairs, weighed=weighed), pairs, weighed=weighed)
        return self._collective.sum_in_graph(parts) if self._can_sum("the optimizer's update") else parts

    def _parts(self, pairs: Pairs, *, weighed: bool) -> list[Any]:
        """Dense and weighted, except that a large table's sparse gradient is left for `_in_rows`."""
        looked_up = [variable for each, variable in pairs if sparse.is_sparse(each)]
        if looked_up and not all(map(_is_linear, optimizers_of(self._model).values())):
            self.merged = self.merged or name_of(looked_up[0])

        def part(gradient: Any, variable: Any) -> Any:
            if sparse.is_sparse(gradient) and tables.is_large(variable) and self._collective.sums_rows:
                return gradient
            return self._weighted(tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape), weighed)

        return [part(*each) for each in pairs]

    def _in_rows(self, parts: list[Any], pairs: Pairs, *, weighed: bool) -> list[Any]:
        def in_rows(gradient: Any, variable: Any) -> Any:
            self.has_rows = True
            rows = sparse.merged(gradient, variable.shape)
            return sparse.with_values(rows, self._weighted(rows.values, weighed))

        return [
            in_rows(x, pair[1]) if sparse.is_sparse(x) else x for x, pair in zip(parts, pairs, strict=True)
        ]

    def _weighted(self, gradient: Any, weighed: bool) -> Any:
        weight = tf.sign(self._share.examples) if weighed else self._share.fraction
        return tf.math.multiply_no_nan(gradient, tf.cast(weight, gradient.dtype))

    def _part_of_all(self, number: Any) -> Any:
        own = tf.stop_gradient(tf.cast(number, tf.float64)) * tf.sign(self._share.examples)
        if not self._can_sum("a loss with a mask or with reduction='mean_with_sample_weight'"):
            return own
        return tf.math.divide_no_nan(own, self._collective.sum_in_graph([own])[0])


def added_sums_as_means(model: Any, fraction: Callable[[], Any]) -> AbstractContextManager[None]:
    """Keras' own step adds what layers pass to `add_loss` to a mean, so it is weighted as one."""
    if any(overrides(model, each) for each in ("train_step", "test_step", "compute_loss")):
        return nullcontext()
    layer_class = dialect_of(model).api.layers.Layer
    add = layer_class.add_loss

    def as_mean(loss: Any) -> Any:
        if fraction() is None or not (tf.is_symbolic_tensor(loss) and is_multiple_of_sum(loss)):
            return loss
        return _divided(loss, fraction())

    def add_loss(layer: Any, losses: Any, **options: Any) -> Any:
        return add(layer, tf.nest.map_structure(as_mean, losses), **options)

    return replaced(layer_class, "add_loss", add_loss)


def _divided(loss: Any, fraction: Any) -> Any:
    return loss * tf.cast(tf.math.reciprocal_no_nan(fraction), loss.dtype)


def _is_linear(optimizer: Any) -> bool:
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    clips = inner.clipnorm or inner.global_clipnorm or inner.clipvalue
    return isinstance(inner, dialect_of(inner).api.optimizers.SGD) and not clips
