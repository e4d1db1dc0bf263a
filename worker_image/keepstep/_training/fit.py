"""`run.fit`: epochs, validation and history."""

from __future__ import annotations

import time
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keepstep._training import upstream
from keepstep._training.checkpoint import history_entry
from keepstep._training.data import Arrays, Batches
from keepstep._training.keras_step import KerasStep
from keepstep._training.randomness import Purpose
from keepstep._training.reporter import scalars
from keepstep._training.session import Session, require_whole
from keepstep._training.stage import Stage
from keepstep._training.state import State


def fit(
    session: Session,
    model: Any,
    data: tuple[Any, Any, Any],
    validation_data: Any,
    *,
    batch_size: int,
    epochs: int,
    shuffle: bool,
    verbose: bool,
) -> Any:
    batch_size, epochs = require_whole("batch_size", batch_size, 1), require_whole("epochs", epochs, 1)
    _check_model(model)
    arrays = Arrays(_packed(data), "x, y and sample_weight")
    held_out = None if validation_data is None else Arrays(_packed(validation_data), "validation_data")
    with session.team.strategy.scope():
        upstream.build_for(model, arrays.take(np.arange(min(arrays.length, batch_size))))

    call = {"method": "fit", "examples": arrays.length, "batch_size": batch_size, "shuffle": bool(shuffle)}
    per_epoch = Batches(arrays.length, batch_size).per_epoch
    stage = Stage.begin(session, State({"model": model}, session.team), call, epochs * per_epoch)
    batches = Batches(arrays.length, batch_size, partial(stage.order, arrays.length) if shuffle else None)
    try:
        _Fit(session, stage, model, arrays, batches, held_out, batch_size, verbose).run()
    except tf.errors.OpError as error:
        session.exit_if_peer_lost(error)  # here, so that no `except` in the script can take it for the end
        raise
    stage.finish()
    return _history(session, stage, model, {"verbose": int(verbose), "epochs": epochs, "steps": per_epoch})


class _Fit:
    def __init__(
        self,
        session: Session,
        stage: Stage,
        model: Any,
        arrays: Arrays,
        batches: Batches,
        held_out: Arrays | None,
        batch_size: int,
        verbose: bool,
    ) -> None:
        self._session, self._stage, self._model = session, stage, model
        self._batches, self._verbose = batches, verbose
        self._train = KerasStep(model, arrays, stage.boundary, session.team, training=True)
        self._validation = held_out and (
            KerasStep(model, held_out, stage.boundary, session.team, training=False),
            Batches(held_out.length, batch_size),
        )

    def run(self) -> None:
        stage = self._stage
        while stage.record.pending_logs is not None or stage.has_steps_left:
            if stage.record.pending_logs is None:
                self._train_step()
            if stage.record.pending_logs is not None:
                self._end_epoch(stage.record.pending_logs)
            stage.save_if_due()

    def _train_step(self) -> None:
        session, stage, record = self._session, self._stage, self._stage.record
        began = time.perf_counter()
        if record.step % self._batches.per_epoch == 0:
            self._model.reset_metrics()
        batch = self._batches.by_epoch(record.step)
        wishes, logs, examples = self._train(batch, stage.seeds(Purpose.TRAINING), session.stopper.wish())
        session.reporter.record_metrics(logs)
        stage.count_step(examples, time.perf_counter() - began)
        if record.step % self._batches.per_epoch == 0:
            record.pending_logs = logs
        stage.stop_if_wished(wishes)

    def _end_epoch(self, training_logs: dict[str, Any]) -> None:
        session, record = self._session, self._stage.record
        logs = {**training_logs, **{f"val_{name}": value for name, value in self._validate().items()}}
        epoch, epochs = record.step // self._batches.per_epoch, record.length // self._batches.per_epoch
        session.ledger.add_history(logs, stage=self._stage.number, step=session.ledger.step, epoch=epoch - 1)
        session.reporter.record_metrics(logs)
        record.pending_logs = None
        if self._verbose and session.team.rank == 0:
            results = " - ".join(f"{name}: {value:.4f}" for name, value in scalars(logs).items())
            print(f"Epoch {epoch}/{epochs} - {results}", flush=True)

    def _validate(self) -> dict[str, Any]:
        """A stop does not wait for this to end: the next attempt validates again from the first batch."""
        if not self._validation:
            return {}
        test, batches = self._validation
        self._model.reset_metrics()
        for number in range(batches.per_epoch):
            seeds = self._stage.seeds(Purpose.VALIDATION, number)
            wishes, logs, _ = test(batches.by_epoch(number), seeds, self._session.stopper.wish())
            self._stage.stop_if_wished(wishes)
        return logs


def _check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"model must be a Keras 3 model, not a {type(model).__module__}.{type(model).__name__}."
        )
    if not model.compiled or model.optimizer is None:
        raise ValueError("Compile the model, with an optimizer, inside `with run.strategy.scope():` first.")
    unsupported = {
        "a custom train_step": type(model).train_step is not keras.Model.train_step,
        "a custom test_step": type(model).test_step is not keras.Model.test_step,
        "loss scaling": isinstance(model.optimizer, keras.optimizers.LossScaleOptimizer),
        "gradient_accumulation_steps": model.optimizer.gradient_accumulation_steps,
        "use_ema": model.optimizer.use_ema,
    }
    if found := [name for name, used in unsupported.items() if used]:
        raise ValueError(f"fit does not support {found[0]}: write the loop with run.steps.")


def _packed(parts: Any) -> Any:
    if not isinstance(parts, (tuple, list)) or not 1 <= len(parts) <= 3:
        raise TypeError("validation_data must be (x, y) or (x, y, sample_weight), as arrays.")
    x, y, sample_weight = (*parts, None, None)[:3]
    if y is None and sample_weight is not None:
        raise ValueError("sample_weight needs y.")
    return tuple(part for part in (x, y, sample_weight) if part is not None)


def _history(session: Session, stage: Stage, model: Any, parameters: dict[str, int]) -> Any:
    history = keras.callbacks.History()
    history.set_model(model)
    history.set_params(parameters)
    history.on_train_begin()
    for entry in map(history_entry, session.ledger.history):
        if entry["stage"] == stage.number and "epoch" in entry:
            history.on_epoch_end(entry["epoch"], entry["metrics"])
    return history
