"""Makes the gradients that a step sees and applies those of the whole batch."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from keepstep._training.state import optimizers_of
from keepstep._training.team import Team
from keepstep._training.upstream import dialect_of, keras3
from keepstep._training.upstream.keras3 import Pairs
from keepstep._training.upstream.replacing import replaced


class Share(threading.local):
    """What belongs to the replica that is being traced."""

    # With a stand-in, and without.
    rows: Any
    examples: Any
    fraction: Any
    graph: Any
    withheld: Pairs
    summed: list[Any]


class Gradients:
    def __init__(self, model: Any, team: Team, share: Share, *, withhold: bool, xla: bool) -> None:
        """With `withhold` nothing is applied, and the caller sums `share.withheld` with all else."""
        self._model, self._team, self._share, self._dialect = model, team, share, dialect_of(model)
        self._withhold, self._xla = withhold, xla
        self._weighs_loss = withhold and self._dialect is keras3

    @contextmanager
    def intercepting(self) -> Iterator[None]:
        """Around all replicas at once, since their traces take turns."""
        model, team, share = self._model, self._team, self._share
        with ExitStack() as stack:
            if team.replicas > 1 or team.coordinator:
                for optimizer in optimizers_of(model).values():
                    stack.enter_context(self._dialect.updates_passed_to(optimizer, self._receive))
            if team.replicas > 1:
                stack.enter_context(
                    self._dialect.losses_of_a_share(lambda: share.fraction, self._part_of_all)
                )
            if self._weighs_loss:
                stack.enter_context(self._loss_weighed())
            elif team.replicas > 1 and not self._withhold:
                stack.enter_context(self._tapes_summing())
            yield

    def require_no_xla(self, what: str) -> None:
        if self._xla and self._team.replicas > 1:
            raise ValueError(f"With jit_compile=True, {what} cannot reach the other workers: turn it off.")

    def _loss_weighed(self) -> Any:
        """The loss and not its gradient, which may flow through other replicas' statistics."""
        scale = self._model.optimizer.scale_loss

        def weigh(loss: Any) -> Any:
            return scale(loss * tf.cast(self._share.fraction, loss.dtype))

        return replaced(self._model.optimizer, "scale_loss", weigh)

    def _tapes_summing(self) -> Any:
        """A step of the model's own may clip its gradients, or move weights by them, before applying any."""
        differentiate, weights = tf.GradientTape.gradient, set(map(id, self._model.weights))

        def gradient(tape: Any, target: Any, sources: Any, *arguments: Any, **options: Any) -> Any:
            found, variables = (
                differentiate(tape, target, sources, *arguments, **options),
                tf.nest.flatten(sources),
            )
            # Not within a loop or a map over examples, which the replicas would not run in step.
            in_step = getattr(self._share, "graph", None) is tf.compat.v1.get_default_graph()
            if not in_step or not weights.issuperset(map(id, variables)):
                return found
            pairs = list(zip(tf.nest.flatten(found), variables, strict=True))
            summed = self._summed([pair for pair in pairs if pair[0] is not None])
            self._share.summed += summed
            rest = iter(summed)
            return tf.nest.pack_sequence_as(
                found, [None if each is None else next(rest) for each, _ in pairs]
            )

        return replaced(tf.GradientTape, "gradient", gradient)

    def _receive(self, optimizer: Any, pairs: Pairs) -> None:
        share = self._share
        pairs = [pair for pair in pairs if pair[0] is not None]
        variables = [variable for _, variable in pairs]
        if self._withhold:
            share.withheld += zip(self._parts(pairs), variables, strict=True)
            return
        # What the step has changed is averaged again, so that no replica's weights can go their own way.
        if self._team.replicas > 1 and not set(map(id, share.summed)).issuperset(
            id(each) for each, _ in pairs
        ):
            pairs = list(zip(self._summed(pairs), variables, strict=True))
        if pairs:
            self._dialect.apply_locally(optimizer, pairs, self._team.local)

    def _summed(self, pairs: Pairs) -> list[Any]:
        self.require_no_xla("a train_step of your own")
        return self._team.sum_in_graph(self._parts(pairs))

    def _parts(self, pairs: Pairs) -> list[Any]:
        weight = tf.sign(self._share.examples) if self._weighs_loss else self._share.fraction
        dense = [tf.ensure_shape(tf.convert_to_tensor(each), variable.shape) for each, variable in pairs]
        return [tf.math.multiply_no_nan(each, tf.cast(weight, each.dtype)) for each in dense]

    def _part_of_all(self, number: Any) -> Any:
        self.require_no_xla("a masked loss, or one with reduction='mean_with_sample_weight',")
        own = tf.stop_gradient(tf.cast(number, tf.float64)) * tf.sign(self._share.examples)
        return tf.math.divide_no_nan(own, self._team.sum_in_graph([own])[0])
