"""`run.fit`, from its arguments to its export. `epochs.py` has the loop in the middle."""

import contextlib
import itertools
import json
import zlib
from dataclasses import dataclass
from typing import Any

from keepstep._backends.tensorflow.backend import TensorFlowBackend
from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.data.source import TensorSource
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core.checkpoint.record import StageRecord
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.history import History
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.reporting.summary import entries_in
from keepstep._core.resuming.plan import Plan
from keepstep._core.resuming.warm_start import WarmStart
from keepstep._core.stages.scoring import Scorer
from keepstep._core.stages.sequence import Stages
from keepstep._core.stages.stage import Stage
from keepstep._core.state.declaration import Graphs
from keepstep._core.state.train_state import CALLBACKS, TrainState
from keepstep._keras.callbacks.callback_list import Callbacks
from keepstep._keras.callbacks.context import CallbackContext
from keepstep._keras.epochs import Epochs
from keepstep._keras.evaluate import Evaluation, Evaluator
from keepstep._keras.export import Exporter
from keepstep._keras.fit_arguments import Arguments
from keepstep._keras.origins import age_of, ages, start_warm
from keepstep._keras.step.calls import Call, call_for
from keepstep._keras.step.differences import Differences
from keepstep._keras.step.fingerprint import graphs_of
from keepstep._keras.step.graph import prepare
from keepstep.protocol.records import Topic


@dataclass(frozen=True)
class Trainer:
    _backend: TensorFlowBackend
    _stages: Stages[Boundary]
    _scorer: Scorer
    _warm_start: WarmStart
    _evaluator: Evaluator
    _exporter: Exporter
    _callback_context: CallbackContext
    _differences: Differences
    _history: History
    _progress: ProgressReporter
    _notes: Notes

    def fit(self, model: Any, arguments: Arguments) -> Any:
        stages, collective, number = self._stages, self._backend.collective, self._stages.begun
        source, held_out = arguments.sources(stages, collective, self._notes)
        with collective.before_restore() if stages.next_stored else contextlib.nullcontext():
            prepare(model, source, collective)
        validation = None
        if held_out:
            steps, reducers = arguments.validation_steps, arguments.reducers
            validation = self._evaluator.prepare(model, held_out, steps, reducers)
        per_epoch = arguments.steps_per_epoch or source.batches
        parameters = {"verbose": arguments.verbose, "epochs": arguments.epochs, "steps": per_epoch}
        given = None if stages.are_scored else arguments.callbacks
        with Callbacks(given, model, parameters, self._callback_context) as callbacks:
            if callbacks:
                start_warm(model, self._warm_start, self._backend)
            model.stop_training = False
            self._keras_history(model, parameters, None)
            callbacks.call("on_train_begin")
            state = self._backend.state({**arguments.state, "model": model, CALLBACKS: callbacks.as_state()})
            plan = arguments.plan(source, held_out, age_of(model), self._graphs(model, source))
            if stages.are_scored:
                self._score(state, plan, validation, callbacks)
                _use_averaged_weights(model)
                return self._keras_history(model, parameters, number)
            boundary, declared, call = self._backend.boundary(state), plan.declaration(state), None
            if stages.regrouping.is_newcomer:
                with stages.regrouping.rehearsing():
                    call = self._warm_up(model, source, validation, boundary, arguments, callbacks)
            while True:
                with stages.outliving_losses(lambda x: not validation or validation.can_run(x.validations)):
                    stage = stages.create(state, plan, declared, boundary)
                    if stage.stored:
                        self._resume(model, stage, arguments, validation, callbacks)
                    stages.open(stage)
                    history = self._keras_history(model, parameters, number)
                    epochs = Epochs(
                        model,
                        arguments,
                        source,
                        validation,
                        callbacks,
                        history,
                        stage,
                        collective,
                        self._differences,
                        self._history,
                        self._progress,
                        self._notes,
                        call,
                    )
                    call = epochs.call
                    epochs.train()
                    break
            stage.finish()
            ages[model] = stage.age
            # After the stage's last checkpoint, so that raising `epochs` goes on from the trained weights.
            _use_averaged_weights(model)
            callbacks.call("on_train_end", {name: each[-1] for name, each in history.history.items()})
        if arguments.export and stage.is_latest:
            self._exporter.export(model, source.spec(), required=False)
        return history

    def _warm_up(
        self,
        model: Any,
        source: TensorSource,
        validation: Evaluation | None,
        boundary: Boundary,
        arguments: Arguments,
        callbacks: Callbacks,
    ) -> Call:
        """A newcomer traces and compiles while the others train. The restore undoes what this changes."""
        collective = self._backend.collective
        callbacks.call("on_epoch_begin", arguments.initial_epoch)
        callbacks.call("on_train_batch_begin", 0)
        with self._backend.as_in_stage():
            call = call_for(model, source.spec(), boundary, collective, self._differences, training=True)
            call([source.sample_batch(collective)], [boundary.seeds(Purpose.TRAINING)], 0)
            if validation:
                validation.warm_up()
        return call

    def _graphs(self, model: Any, source: TensorSource) -> Graphs | None:
        collective = self._backend.collective
        if self._stages.are_scored or collective.is_asynchronous:
            return None
        made_with = json.dumps([self._backend.machine().platform, collective.parts, collective.devices])
        return graphs_of(model, source.spec(), f"{zlib.crc32(made_with.encode()):08x}")

    def _resume(
        self,
        model: Any,
        stage: Stage[Boundary],
        arguments: Arguments,
        validation: Evaluation | None,
        callbacks: Callbacks,
    ) -> None:
        record, length_before = stage.record, stage.record.length
        model.stop_training = False
        # Both kinds of data may come from one shuffle, which then must be opened in the same order.
        if validation and record.validations_before_lap > validation.laps_begun:
            validation.settle(record.validations_before_lap)
        # A callback may set itself up here. The restore then undoes whatever else these calls change.
        with self._stages.regrouping.rehearsing():
            if record.epoch_steps or record.begun:
                callbacks.call("on_epoch_begin", arguments.epoch(record))
            if record.begun:
                callbacks.call("on_train_batch_begin", record.epoch_steps)
        assert stage.stored
        assert callbacks.state
        callbacks.state.model_changes = stage.stored.changes
        self._stages.restore(stage)
        if not (stage.is_latest and record.stopped and record.done < record.length):
            return
        # The callbacks that ended the stage would do so again, however many epochs it has.
        ended = f"A callback had ended training after epoch {arguments.epoch(record)}."
        if self._backend.collective.any(callbacks.state.changed_by_script):
            record.stopped = False
            self._notes.say(f"{ended} The callbacks have changed, so it goes on.")
        elif record.length > length_before:
            message = f"{ended} More epochs do not undo that: raise its patience, or remove it."
            self._notes.add(Topic.SCRIPT_CHANGED, f"epochs at step {stage.run_step}", message)

    def _score(
        self, state: TrainState, plan: Plan, validation: Evaluation | None, callbacks: Callbacks
    ) -> None:
        if validation is None:
            raise ValueError("The job has an evaluator, which needs validation_data or validation_split.")
        laps = itertools.count()

        def score(record: StageRecord) -> dict[str, Any]:
            return validation.run(callbacks, next(laps), record.origin + record.step).as_validation

        self._scorer.score_stage(state, plan, score)

    def _keras_history(self, model: Any, parameters: dict[str, Any], stage: int | None) -> Any:
        """With the stage's finished epochs. Callbacks may read it as `model.history`."""
        history = dialect_of(model).api.callbacks.History()
        history.set_model(model)
        history.set_params(parameters)
        history.on_train_begin()
        for entry in entries_in(each for each in self._stages.record.history if '"epoch"' in each):
            if entry["stage"] == stage and "epoch" in entry:
                history.on_epoch_end(entry["epoch"], entry["metrics"])
        model.history = history
        return history


def _use_averaged_weights(model: Any) -> None:
    optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
    if getattr(optimizer, "use_ema", False):
        optimizer.finalize_variable_values(model.trainable_weights)
