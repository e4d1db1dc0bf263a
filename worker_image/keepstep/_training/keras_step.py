"""The graph of a Keras model's training or test step across the replicas. Keras' own cannot do that."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keepstep._training.boundary import Boundary
from keepstep._training.inputs.source import Source
from keepstep._training.state import has_weights, is_model, optimizers_of
from keepstep._training.team import Team
from keepstep._training.upstream import dialect_of, keras3
from keepstep._training.upstream.keras3 import Pairs
from keepstep._training.upstream.replacing import replaced


def prepare(model: Any, source: Source, team: Team) -> None:
    """Create what the model has not created yet, so that a checkpoint has somewhere to go."""
    if not is_model(model):
        raise TypeError(f"model must be a Keras model, not a {type(model).__name__}.")
    dialect = dialect_of(model)
    if not dialect.is_compiled(model):
        raise ValueError("Compile the model inside `with run.strategy.scope():` first.")
    if model.run_eagerly and (team.replicas > 1 or team.coordinator):
        raise ValueError("run_eagerly=True works only in a single process with one device.")
    if team.coordinator and dialect is not keras3:
        raise ValueError("With parameter servers the model must be of Keras 3, not of tf_keras.")
    if team.coordinator and dialect.wants_xla(model):
        raise ValueError("jit_compile=True cannot reach variables on parameter servers.")
    # A model with a step of its own may have no `call`, or take other data than (x, y).
    if not (_overrides(model, "train_step") and has_weights(model)):
        with team.strategy.scope():
            dialect.build_for(model, _argument(tf.nest.map_structure(tf.constant, source.sample())))


class _Share(threading.local):
    """What belongs to the replica that is being traced."""

    examples: Any
    fraction: Any
    withheld: Pairs
    # The tensors that metrics have returned, by id, each with the way to read it again.
    results: dict[int, tuple[Any, Callable[[], Any]]]


class KerasStep:
    def __init__(self, model: Any, boundary: Boundary, team: Team, *, training: bool, predicts: bool) -> None:
        self.model, self._boundary, self._team = model, boundary, team
        self._training, self._predicts = training, predicts
        self._dialect = dialect_of(model)
        self._share = _Share()
        # A step of the model's own may need one update's result for the next, so those cannot wait.
        self._withholds = training and not _overrides(model, "train_step") and team.replicas > 1
        self._weighs_loss = self._withholds and self._dialect is keras3
        self._xla = self._dialect.wants_xla(model)
        # Such a layer would count a stand-in example among the others' statistics.
        self._synchronized = any(getattr(each, "synchronized", 0) for each in self._dialect.layers_in(model))
        if self._synchronized:
            self._require_no_xla("a layer with synchronized=True")
        # The logs in the order of the step, each with the way to read it if it is a metric's result.
        self._readers: dict[str, Callable[[], Any] | None] = {}

    def in_step(self, data: Any, seeds: Any, wish: Any, own: Any, whole: Any) -> tuple[Any, Any, Any]:
        """Returns all workers' wishes, the logs, and the predictions for this worker's examples."""
        with self._intercepting():
            results = self._team.run(partial(self._in_replica, data, seeds, wish, own, whole))
        wishes, logs, _ = results[0]
        return (
            wishes,
            logs,
            tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *(r[2] for r in results)),
        )

    def on_own(self, data: Any) -> tuple[Any, Any]:
        """For a worker of parameter servers. Returns the logs that are no metric's, and the predictions."""
        with self._intercepting(), self._dialect.metrics_added_at_once(self.model, self._team.local):
            loose, _ = self._forward(data)
        return loose, self._predict(data)

    def logs(self, loose: Mapping[str, Any]) -> dict[str, Any]:
        return {name: read() if read else loose[name] for name, read in self._readers.items()}

    def _in_replica(self, data: Any, seeds: Any, wish: Any, own: Any, whole: Any) -> tuple[Any, Any, Any]:
        team, share = self._team, self._share
        before = self._boundary.open(seeds)
        data, rows = self._rows_of_replica(data, own)
        share.examples = tf.cast(rows, tf.float64)
        share.fraction = share.examples / tf.cast(whole, tf.float64)
        forward = (
            tf.function(self._forward, jit_compile=True, autograph=False) if self._xla else self._forward
        )
        loose, gradients = forward(data)
        predictions = tf.nest.map_structure(lambda each: each[:rows], self._predict(data))
        parts = [tf.math.multiply_no_nan(value, share.fraction) for value in loose.values()]
        wishes, sums = self._boundary.close(wish, share.examples, before, [*parts, *gradients])
        if self._withholds and gradients:
            # Only now, so that the loss of a peer leaves the weights as they were.
            pairs = zip(sums[len(parts) :], (variable for _, variable in share.withheld), strict=True)
            self._dialect.apply_locally(self.model.optimizer, list(pairs), team.local)
        return wishes, self.logs(dict(zip(loose, sums, strict=False))), predictions

    def _rows_of_replica(self, data: Any, own: Any) -> tuple[Any, Any]:
        team = self._team
        if team.replicas == 1 or (team.devices == 1 and not self._synchronized):
            return data, own
        start, stop = (own * each // team.devices for each in (team.device, team.device + 1))
        end = stop if self._synchronized else tf.maximum(stop, start + 1)
        return tf.nest.map_structure(lambda each: each[start:end], data), stop - start

    def _forward(self, data: Any) -> tuple[dict[str, Any], list[Any]]:
        """Returns the logs that are no metric's, and this replica's part of the withheld gradients."""
        share = self._share
        share.withheld, share.results = [], {}
        with self._dialect.tracing_layers():
            logs = self.model.train_step(_argument(data)) if self._training else self._test(_argument(data))
        if not isinstance(logs, Mapping):
            raise TypeError(f"train_step and test_step must return a dict, not a {type(logs).__name__}.")
        if self._withholds and self.model.trainable_weights and not share.withheld:
            raise ValueError("The loss depends on none of the model's trainable weights.")
        self._readers = {name: share.results.get(id(value), (0, None))[1] for name, value in logs.items()}
        loose = {name: tf.cast(logs[name], tf.float64) for name, read in self._readers.items() if not read}
        fixed = {
            name: each if each.shape.is_fully_defined() else tf.reduce_mean(each)
            for name, each in loose.items()
        }
        return fixed, [gradient for gradient, _ in share.withheld]

    def _test(self, data: Any) -> Any:
        model = self.model
        if model.loss or _overrides(model, "test_step") or _overrides(model, "compute_loss"):
            return model.test_step(data)
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        predictions = model(x, training=False)
        if model.losses:
            return model.test_step(data)
        logs = model.compute_metrics(x, y, predictions, sample_weight)
        return {name: value for name, value in logs.items() if name != "loss"}

    def _predict(self, data: Any) -> Any:
        if not self._predicts:
            return ()
        with self._dialect.tracing_layers():
            return self.model(keras.utils.unpack_x_y_sample_weight(_argument(data))[0], training=False)

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        """Around all replicas at once, since their traces take turns."""
        model, team, share = self.model, self._team, self._share
        with ExitStack() as stack:
            for metric in {id(each): each for each in model.metrics}.values():
                stack.enter_context(replaced(metric, "result", partial(self._result_of, metric)))
            if team.replicas > 1 or team.coordinator:
                for optimizer in optimizers_of(model).values():
                    stack.enter_context(self._dialect.updates_passed_to(optimizer, self._receive))
            if team.replicas > 1:
                stack.enter_context(
                    self._dialect.losses_of_a_share(lambda: share.fraction, self._part_of_all)
                )
            if self._weighs_loss:
                # The loss and not its gradient, which may flow through other replicas' statistics.
                scale = model.optimizer.scale_loss
                weigh = lambda loss: scale(loss * tf.cast(share.fraction, loss.dtype))  # noqa: E731
                stack.enter_context(replaced(model.optimizer, "scale_loss", weigh))
            yield

    def _result_of(self, metric: Any) -> Any:
        read = partial(type(metric).result, metric)  # tf_keras wraps the instance's in an all-reduce
        result = read()
        if isinstance(result, Mapping):
            for name, value in result.items():
                self._share.results[id(value)] = (value, partial(lambda key: read()[key], name))
        else:
            self._share.results[id(result)] = (result, read)
        return result

    def _receive(self, optimizer: Any, pairs: Pairs) -> None:
        team, share = self._team, self._share
        pairs = [pair for pair in pairs if pair[0] is not None]
        if team.replicas > 1:
            weight = tf.sign(share.examples) if self._weighs_loss else share.fraction
            dense = [tf.ensure_shape(tf.convert_to_tensor(each), variable.shape) for each, variable in pairs]
            parts = [tf.math.multiply_no_nan(each, tf.cast(weight, each.dtype)) for each in dense]
            if not self._withholds:
                self._require_no_xla("a train_step of your own")
                parts = team.sum_in_graph(parts)
            pairs = [(part, variable) for part, (_, variable) in zip(parts, pairs, strict=True)]
        if self._withholds:
            share.withheld += pairs
        elif pairs:
            self._dialect.apply_locally(optimizer, pairs, team.local)

    def _part_of_all(self, number: Any) -> Any:
        self._require_no_xla("a masked loss, or one with reduction='mean_with_sample_weight',")
        own = tf.stop_gradient(tf.cast(number, tf.float64)) * tf.sign(self._share.examples)
        return tf.math.divide_no_nan(own, self._team.sum_in_graph([own])[0])

    def _require_no_xla(self, what: str) -> None:
        if self._xla and self._team.replicas > 1:
            raise ValueError(f"With jit_compile=True, {what} cannot reach the other workers: turn it off.")


def _argument(data: Any) -> Any:
    return data[0] if isinstance(data, tuple) and len(data) == 1 else data


def _overrides(model: Any, method: str) -> bool:
    return getattr(type(model), method) is not getattr(dialect_of(model).api.Model, method)
