"""A Keras model's training and test steps, run across the workers. Keras' own `fit` cannot do that."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from keepstep._training import upstream
from keepstep._training.boundary import Boundary
from keepstep._training.data import Arrays, share
from keepstep._training.team import Team

_NUMBER = tf.TensorSpec([], tf.float64)


class KerasStep:
    def __init__(self, model: Any, arrays: Arrays, boundary: Boundary, team: Team, *, training: bool) -> None:
        self._model, self._arrays, self._boundary, self._team = model, arrays, boundary, team
        self._training = training
        # One signature for every batch size: a worker that retraced alone would lose step with its peers.
        self._function: Callable[..., Any] = tf.function(
            lambda *arguments: team.strategy.run(self._in_replica, args=arguments),
            input_signature=[arrays.spec(), boundary.seeds_spec, _NUMBER, _NUMBER, _NUMBER],
            autograph=False,
        )

    def __call__(self, batch: Any, seeds: Any, wish: int) -> tuple[Any, dict[str, Any], int]:
        """Returns all workers' wishes, the metrics so far, and how many examples this worker had."""
        own = share(batch, self._team)
        # A worker with nothing still takes part, with a stand-in example that counts for nothing.
        data = self._arrays.take(own if len(own) else batch[:1])
        wishes, logs = self._function(data, seeds, float(wish), float(len(own)), float(len(batch)))
        return wishes.numpy(), {name: _plain(value) for name, value in logs.items()}, len(own)

    def _in_replica(self, data: Any, seeds: Any, wish: Any, own: Any, whole: Any) -> tuple[Any, Any]:
        model, boundary = self._model, self._boundary
        before = boundary.open(seeds)
        if not self._training:
            model.test_step(data)
            return boundary.close(wish, own, before)[0], model.get_metrics_result()

        with upstream.gradients_withheld(model.optimizer) as pairs:
            model.train_step(data)
        pairs = [(gradient, variable) for gradient, variable in pairs if gradient is not None]
        if model.trainable_weights and not pairs:
            raise ValueError("The loss depends on none of the model's trainable weights.")
        gradients = [self._weighted(gradient, variable, own / whole) for gradient, variable in pairs]
        wishes, gradients = boundary.close(wish, own, before, gradients)
        upstream.apply_reduced(model.optimizer, gradients, [variable for _, variable in pairs])
        return wishes, model.get_metrics_result()

    def _weighted(self, gradient: Any, variable: Any, fraction: Any) -> Any:
        if self._team.size == 1:
            return gradient
        dense = tf.ensure_shape(tf.convert_to_tensor(gradient), variable.shape)
        # Keras has divided the loss by the number of workers, as if their shares were equal.
        return tf.math.multiply_no_nan(dense, tf.cast(fraction * self._team.size, dense.dtype))


def _plain(value: Any) -> Any:
    return value.numpy().tolist()
