"""The graph of a Keras model's training or test step across the replicas. Keras' own cannot do that."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.data.rows import as_tensor, between
from keepstep._backends.tensorflow.data.source import TensorSource
from keepstep._backends.tensorflow.metrics import gathering, updates
from keepstep._backends.tensorflow.metrics.updates import Update
from keepstep._backends.tensorflow.patches import dialect_of, graphs, keras3, metric_kinds
from keepstep._backends.tensorflow.patches.replacing import replaced, together
from keepstep._backends.tensorflow.state import late_variables
from keepstep._backends.tensorflow.state.kinds import has_weights, is_model, overrides
from keepstep._backends.tensorflow.state.train_state import State
from keepstep._core.errors import UnsupportedError
from keepstep._keras.step.coupling import changed_by_examples
from keepstep._keras.step.gradients import Gradients, Share
from keepstep._keras.step.logs import StepLogs
from keepstep._keras.step.recurrent import RecurrentStates
from keepstep._keras.step.undo import Undo

_NEEDS_OTHERS = "{} needs other processes in it"


def prepare(
    model: Any, source: TensorSource, collective: StrategyCollective, *, training: bool = True
) -> None:
    """Create what the model has not created yet, so that a checkpoint has somewhere to go."""
    if not is_model(model):
        raise TypeError(f"model must be a Keras model, not a {type(model).__name__}.")
    dialect = dialect_of(model)
    if not dialect.is_compiled(model):
        raise ValueError("Compile the model inside `with run.strategy.scope():` first.")
    if model.run_eagerly and collective.is_distributed:
        raise ValueError(
            "run_eagerly=True works only in a single process with one device, and one shard at most."
        )
    if collective.coordinator and dialect is not keras3:
        raise ValueError("With parameter servers the model must be of Keras 3, not of tf_keras.")
    # A model with a step of its own may have no `call`, or take other data than (x, y).
    if not (overrides(model, "train_step") and has_weights(model)):
        try:
            with collective.strategy.scope():
                dialect.build_for(model, _argument(tf.nest.map_structure(as_tensor, source.sample())))
        except RuntimeError as error:
            if "Mixing different tf.distribute.Strategy" not in str(error):
                raise
            raise ValueError("Build and compile the model inside `with run.strategy.scope():`.") from error
    if training:
        rehearse(model, source.spec(), collective, training=True)


def rehearse(model: Any, spec: Any, collective: StrategyCollective, *, training: bool) -> None:
    """Trace the step once and discard it, if that may create variables or find more metrics."""
    dialect = dialect_of(model)
    own = ("train_step" if training else "test_step", "compute_loss", "compute_metrics", "metrics")
    is_complete = all(each.built for each in dialect.layers_in(model))
    is_complete = is_complete and not any(map(dialect.is_unbuilt, updates.listed_by(model)))
    if model.run_eagerly or (is_complete and not any(overrides(model, each) for each in own)):
        return
    before = set(map(id, State({"model": model}, collective).declared().values()))
    updated: list[Any] = []
    keras3.share_settings_with_replicas()

    def look_up(metric: Any, name: str) -> Any:
        if name == "update_state":
            updated.append(metric)
        return object.__getattribute__(metric, name)

    with replaced(dialect.api.metrics.Metric, "__getattribute__", look_up):
        KerasStep(model, None, collective, training=training).rehearse(spec)
    updates.note_updated(model, updated)
    after = State({"model": model}, collective).declared().values()
    late_variables.note_made_ahead(each for each in after if id(each) not in before)


class KerasStep:
    def __init__(
        self,
        model: Any,
        boundary: Boundary | None,
        collective: StrategyCollective,
        *,
        training: bool,
        predicts: bool = False,
        undo: Undo | None = None,
    ) -> None:
        """Without a boundary it can only be rehearsed."""
        self.model, self._boundary, self._collective = model, boundary, collective
        self._training, self._predicts = training, predicts
        self._dialect = dialect_of(model)
        self._share, self.logs = Share(), StepLogs(model, self._around_result)
        self.recurrent = RecurrentStates(model, collective, self._share)
        # A step of the model's own may need one update's result for the next, so those cannot wait.
        self._withholds = training and not overrides(model, "train_step") and collective.replicas > 1
        self._undo = undo if self._withholds else None
        self.gradients = Gradients(model, collective, self._share, self._can_sum, withhold=self._withholds)
        # Such a layer would count a stand-in example among the others' statistics.
        self._synchronized = any(getattr(each, "synchronized", 0) for each in self._dialect.layers_in(model))
        self.normalizes_shares = (training and collective.replicas > 1) and any(
            isinstance(each, self._dialect.api.layers.BatchNormalization)
            and each.trainable
            and not each.synchronized
            for each in self._dialect.layers_in(model)
        )
        self._xla = bool(boundary) and self._dialect.wants_xla(model)
        # Why the step cannot have XLA, where that was asked for.
        needs_others = self._known_to_need_others() if self._xla else None
        self.against_xla = needs_others and _NEEDS_OTHERS.format(needs_others)
        self._xla &= not self.against_xla
        # By the name of a metric, how many values of each example are gathered for it.
        self.gathered: dict[str, int] = {}
        # The name of a weight that a layer of the user's changes by its examples, and so is averaged.
        self.averaged: str | None = None
        # By id: metrics whose results the step computes with, which must therefore be totalled for it.
        self._read_in_step: set[int] = set()
        # Whether the step's own `tf.function`s are traced into its graph.
        self._inlines = self._inlines_next = False
        self._is_outdated = False
        # Updates of metrics that wait until the compiled function, or the remote worker, has returned.
        self._deferred: list[Update] = []

    def must_trace_again(self) -> bool:
        """After a trace, which may have shown what the step needs."""
        outdated, self._is_outdated = self._is_outdated, False
        self._xla, self._inlines = self._xla and not self.against_xla, self._inlines_next
        if self._boundary and self._boundary.has_new_totals():
            self._boundary.find_variables()
            return True
        return outdated

    def in_step(self, data: Any, seeds: Any, vote: Any, own: Any, whole: Any) -> tuple[Any, Any, Any]:
        """Returns all workers' votes, the logs, and the predictions for this worker's examples."""
        with self._intercepting():
            results = self._collective.run(partial(self._in_replica, data, seeds, vote, own, whole))
        votes, logs, _ = results[0]
        predictions = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *(r[2] for r in results))
        return votes, logs, predictions

    def on_own(self, data: Any) -> tuple[Any, Any, Any]:
        """For a worker of parameter servers.

        Returns the logs that are no metric's, the predictions, and the tensors for `update_metrics`.
        """
        held = updates.held_by(self.model)
        summed = [x for x in held if metric_kinds.is_additive(x) or metric_kinds.wraps_function(x)]
        totals = updates.unique(variable for each in summed for variable in each.variables)
        with (
            self._intercepting(),
            keras3.metrics_added_at_once(totals, self._collective.local),
            updates.in_step(self._receive),
        ):
            loose, _, deferred = self._forward(data)
        return loose, self._predict(data), deferred

    def update_metrics(self, deferred: Sequence[Any]) -> None:
        for update, tensors in zip(self._deferred, deferred, strict=True):
            update.apply([each if tf.is_tensor(each) else tf.constant(each) for each in tensors])

    def rehearse(self, spec: Any) -> None:
        collective, traces = self._collective, iter([True])

        def in_replica(data: Any, rows: Any) -> None:
            with (
                updates.in_step(lambda update: update.apply(update.arguments.tensors)),
                tf.variable_creator_scope(_create_at_once),
            ):
                self._forward(self._take_share(data, rows, rows)[0])

        def once(data: Any, rows: Any) -> None:
            if next(traces, False):  # TensorFlow traces again if variables were made
                try:
                    with self._intercepting():
                        collective.run(partial(in_replica, data, rows))
                except tf.errors.OpError:
                    raise
                except Exception:
                    # It may need what a callback is yet to set up. If not, the real trace raises this again.
                    return

        with collective.strategy.scope():
            tf.function(once, autograph=False).get_concrete_function(spec, tf.TensorSpec([], tf.int32))

    def _in_replica(self, data: Any, seeds: Any, vote: Any, own: Any, whole: Any) -> tuple[Any, Any, Any]:
        collective, share, boundary = self._collective, self._share, self._boundary
        assert boundary
        data, rows = self._take_share(data, own, whole)
        if self._xla and any(isinstance(each, tf.SparseTensor) for each in tf.nest.flatten(data)):
            self._xla, self.against_xla = False, "XLA takes no sparse tensors"
        forward = (
            tf.function(self._forward, jit_compile=True, autograph=False) if self._xla else self._forward
        )
        with updates.in_step(self._receive):
            with self._undo.forward_pass() if self._undo else nullcontext():
                share.unchanged = boundary.open(seeds)
                with self.recurrent.kept() if self._predicts else nullcontext():
                    early = self._predict(data) if self.recurrent else None
                loose, gradients, deferred = forward(data)
                for update, tensors in zip(self._deferred, deferred, strict=True):
                    self._update(update, tensors)
                self.recurrent.close()
            predictions = early if self.recurrent else self._predict(data)
        predictions = tf.nest.map_structure(lambda each: each[:rows], predictions)
        if collective.replicas > 1:
            numbers = [(loose[name], how) for name, how in self.logs.reductions.items()]
            combined = gathering.combine(numbers, collective, share.examples)
            loose.update(zip(self.logs.reductions, combined, strict=True))
        parts = [tf.math.multiply_no_nan(value, share.fraction) for value in loose.values()]
        gradients = self.gradients.withheld_parts(gradients)
        votes, sums = boundary.close(vote, share.examples, share.unchanged, [*parts, *gradients])
        with self._undo.update([votes, *sums]) if self._undo else nullcontext():
            if self._withholds and gradients:
                pairs = zip(sums[len(parts) :], (variable for _, variable in share.withheld), strict=True)
                self.gradients.apply(self.model.optimizer, list(pairs))
        return votes, self.logs.whole(dict(zip(loose, sums, strict=False))), predictions

    def _take_share(self, data: Any, own: Any, whole: Any) -> tuple[Any, Any]:
        share = self._share
        data, rows = self._rows_of_replica(data, own)
        share.examples = tf.cast(rows, tf.float64)
        share.fraction = share.examples / tf.cast(whole, tf.float64)
        share.rows = tf.shape(tf.nest.flatten(data)[0])[0]
        self.recurrent.open()
        return data, rows

    def _rows_of_replica(self, data: Any, own: Any) -> tuple[Any, Any]:
        collective = self._collective
        if collective.replicas == 1 or (collective.devices == 1 and not self._synchronized):
            return data, own
        start, stop = (
            own * each // collective.devices for each in (collective.device, collective.device + 1)
        )
        end = stop if self._synchronized else tf.maximum(stop, start + 1)
        return tf.nest.map_structure(lambda each: between(each, start, end), data), stop - start

    def _forward(self, data: Any) -> tuple[dict[str, Any], list[Any], list[Any]]:
        """Returns the logs that are no metric's, this replica's withheld gradients, and deferred tensors."""
        share = self._share
        share.withheld, share.summed, share.graph = [], {}, tf.compat.v1.get_default_graph()
        share.rows, share.coupled = tf.shape(tf.nest.flatten(data)[0])[0], self._synchronized
        self._deferred = []
        with self._dialect.tracing_layers():
            logs = self.model.train_step(_argument(data)) if self._training else self._test(data)
        if self._withholds and self.model.trainable_weights and not share.withheld:
            raise ValueError("The loss depends on none of the model's trainable weights.")
        if self._collective.replicas > 1:
            self.averaged = self.averaged or changed_by_examples(self.model, data, self._collective)
            used = {
                id(each) for each in self.logs.computed_with() if self._xla or not updates.is_replicated(each)
            }
            self._is_outdated |= not used <= self._read_in_step
            self._read_in_step |= used
        deferred = [update.arguments.tensors for update in self._deferred]
        return self.logs.loose(logs), [gradient for gradient, _ in share.withheld], deferred

    def _test(self, data: Any) -> Any:
        model = self.model
        if model.loss or overrides(model, "test_step") or overrides(model, "compute_loss"):
            return model.test_step(_argument(data))
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(_argument(data))
        predictions = model(x, training=False)
        if model.losses:
            return model.test_step(_argument(data))
        logs = model.compute_metrics(x, y, predictions, sample_weight)
        return {name: value for name, value in logs.items() if name != "loss"}

    def _predict(self, data: Any) -> Any:
        if not self._predicts:
            return ()
        with self._dialect.tracing_layers(), ExitStack() as stack:
            # Those in layers have counted these examples already.
            for metric in updates.unique(updates.held_by(self.model)):
                stack.enter_context(replaced(metric, "update_state", lambda *_, **__: None))
            return self.model(keras.utils.unpack_x_y_sample_weight(_argument(data))[0], training=False)

    def _receive(self, update: Update) -> None:
        at_top = self._share.graph is tf.compat.v1.get_default_graph()
        if self._collective.coordinator and not at_top:
            raise UnsupportedError(
                f"With parameter servers, the metric {update.metric.name} must be updated by the step "
                "itself, and not inside a tf.function, tf.cond or loop."
            )
        if self._collective.coordinator or (self._xla and at_top and graphs.in_xla()):
            self._deferred.append(update)
        elif not update.arguments.needs_others or self._can_sum(
            f"the update of the metric {update.metric.name}"
        ):
            self._update(update, update.arguments.tensors)

    def _update(self, update: Update, tensors: Any) -> None:
        collective, unchanged = self._collective, self._share.unchanged
        if update.arguments.has_rows:
            self.gathered[update.metric.name] = update.arguments.values_in_a_row
        update.across_replicas(tensors, collective, self._share.examples)
        # These are the whole batch's, so they count even where this replica has only a stand-in.
        totals = [
            each for each in update.metric.variables if id(each) in unchanged and not graphs.in_nested_graph()
        ]
        unchanged.update({id(each): collective.local(each).read_value() for each in totals})

    def _around_result(self, metric: Any) -> AbstractContextManager[None]:
        what, share = f"computing with the result of the metric {metric.name}", self._share
        if not (self._boundary and id(metric) in self._read_in_step and self._can_sum(what)):
            return nullcontext()
        return self._boundary.totalled(metric, share.examples, share.unchanged)

    def _known_to_need_others(self) -> str | None:
        if self._collective.coordinator:
            return "a variable on a parameter server"
        if self._collective.replicas > 1 and self._synchronized:
            return "a layer with synchronized=True"
        if self._collective.replicas > 1 and self._training and not self._withholds:
            return "a step of your own"
        return None

    def _can_sum(self, what: str) -> bool:
        """Whether an all-reduce can be made here. If not, the next trace is such that it can."""
        if self._xla:
            self.against_xla = self.against_xla or _NEEDS_OTHERS.format(what)
        elif graphs.in_nested_graph() and not self._inlines:
            self._inlines_next = True
        else:
            updates.require_peers_in_reach(what)
            return True
        self._is_outdated = True
        return False

    def _exchanges_against_xla(self) -> AbstractContextManager[None]:
        """Those of a loss or a layer. In the trace that is discarded, its own value stands in for all."""

        def noticed(name: str) -> AbstractContextManager[None]:
            exchange = getattr(self._collective.context_class, name)

            def ask(*arguments: Any, **options: Any) -> Any:
                if graphs.in_xla() and not self._can_sum(name):
                    return inspect.signature(exchange).bind(*arguments, **options).arguments["value"]
                return exchange(*arguments, **options)

            return replaced(self._collective.context_class, name, ask)

        return together(map(noticed, ("all_gather", "all_reduce")))

    @contextmanager
    def _intercepting(self) -> Iterator[None]:
        with (
            # A cached trace would hold another graph's tensors, and miss all that is intercepted here.
            nullcontext() if tf.executing_eagerly() else graphs.functions_traced_afresh(),
            graphs.functions_inlined() if self._inlines else nullcontext(),
            self._exchanges_against_xla() if self._xla and self._collective.replicas > 1 else nullcontext(),
            self.recurrent.by_rows(),
            self.logs.watching_metrics(),
            self.gradients.intercepting(),
            self._dialect.output_losses_by_example(self.model, lambda: self._share.rows),
        ):
            yield


def _create_at_once(create: Any, /, **options: Any) -> Any:
    """A function cannot initialize a variable on several devices, so it is made outside where it can be."""
    if tf.is_symbolic_tensor(options["initial_value"]):
        if (known := tf.get_static_value(options["initial_value"])) is None:
            return create(**options)
        options["initial_value"] = known
    with tf.init_scope():
        return create(**options)


def _argument(data: Any) -> Any:
    return data[0] if isinstance(data, tuple) and len(data) == 1 else data
