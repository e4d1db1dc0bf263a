"""The loop of `fit`: batches, callbacks, validation and the end of each epoch."""

import contextlib
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.data.source import TensorSource
from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.record import StageRecord
from keepstep._core.data.source import Batch
from keepstep._core.errors import RegroupedError
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.bar import ProgressBar, is_watched
from keepstep._core.reporting.history import History
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter, describe
from keepstep._core.stages.stage import Stage
from keepstep._keras.callbacks.callback_list import Callbacks
from keepstep._keras.evaluate import Evaluation, Results, StopVotedError
from keepstep._keras.fit_arguments import Arguments
from keepstep._keras.step import pace
from keepstep._keras.step.calls import Call, InStep, call_for
from keepstep._keras.step.differences import Differences
from keepstep.protocol.records import Phase


@dataclass(eq=False)
class Epochs:
    """All workers make it together."""

    _model: Any
    _arguments: Arguments
    _source: TensorSource
    _validation: Evaluation | None
    _callbacks: Callbacks
    _keras_history: Any
    _stage: Stage[Boundary]
    _collective: StrategyCollective
    _differences: Differences
    _history: History
    _progress: ProgressReporter
    _notes: Notes
    # If it was traced ahead, or in an earlier attempt.
    _traced: Call | None = None

    def __post_init__(self) -> None:
        self._record = self._stage.record
        self._bar = ProgressBar()
        self._has_bar = self._arguments.verbose == 1 and self._notes.prints and is_watched()
        self._epoch_length = self._arguments.steps_per_epoch or self._source.batches
        self._agree()
        self.call = self._traced or self._training_call()

    def _agree(self) -> None:
        stage, collective, callbacks = self._stage, self._collective, self._callbacks
        if not (stage.is_under_way and collective.loss):
            # Any worker's callback may end training, so all must ask each other at the same points.
            self._ask_each_epoch = collective.any(bool(callbacks))
            self._ask_each_step = collective.any(callbacks.watch_batches)
            stage.all_hold_the_state = len(set(collective.exchange(" ".join(callbacks.kinds).encode()))) == 1
        # Batch hooks may log at every step, which is too often to share.
        self._rescue = stage.rescue(may_share_history=not collective.any(callbacks.own_batch_hooks))
        stage.or_alone = self._or_alone

    def _or_alone(self, ask: Callable[[], Any]) -> Any:
        return self._rescue.or_alone_for_a_while(ask) if self._rescue.workers_are_alike else ask()

    def train(self) -> None:
        self._stage.is_under_way = True
        try:
            self._train()
        finally:
            self._bar.clear()

    def _train(self) -> None:
        stage, record = self._stage, self._record
        if self._arguments.validate_first and record.step == 0:
            results = self._validate(None, lambda: None)
            self._log(results.as_validation, "Before training", f"validated {results.amount}", aside=1)
        while stage.has_work_left:
            try:
                if record.pending_logs is None:
                    self._train_on_batches()
                if record.pending_logs is not None:
                    self._follow_up(dict(record.pending_logs))
                self._rescue.regroup_if_alone(stage.snapshot)
                stage.save_if_due()
            except RegroupedError:
                self._agree()
        if self._validation and record.validations:
            self._progress.beat(Phase.OPENING_DATA)
            self._validation.settle(record.validations)

    def _training_call(self) -> Call:
        model, source = self._model, self._source
        paced = not (
            self._ask_each_step
            or self._collective.is_asynchronous
            or self._collective.shards
            or model.run_eagerly
            or dialect_of(model).steps_per_execution(model) > 1
            or not pace.suits(model, source, self._arguments.steps_per_epoch or source.batches)
        )
        call = call_for(
            model,
            source.spec(),
            self._stage.boundary,
            self._collective,
            self._differences,
            training=True,
            undoable=self._rescue.is_wanted,
            length=pace.MOST_STEPS if paced else None,
        )
        return pace.Paced(call, self._stage) if paced and isinstance(call, InStep) else call

    def _train_on_batches(self) -> None:
        stage, arguments, record = self._stage, self._arguments, self._record
        self._collective.clock.start()
        begun, record.begun = record.begun, False
        if record.epoch_steps == 0 and not begun:
            self._model.reset_metrics()
            self._call_back("on_epoch_begin", arguments.epoch(record))
        intervals = [each for each in (arguments.log_every, arguments.validate_every) if each]
        limits = [self.call.length, *(each - record.step % each for each in intervals)]
        if arguments.steps_per_epoch:
            limits.append(arguments.steps_per_epoch - record.epoch_steps)

        def begin_batch() -> None:
            if not begun:
                self._call_back("on_train_batch_begin", record.epoch_steps)

        def without_batches() -> Snapshot | None:
            begin_batch()  # a checkpoint cannot say that the epoch has begun and its first step has not
            return self._rewind([], 0)

        with self._rescue.by(without_batches):
            batches = stage.cursor.take(min(limits))
        begin_batch()
        self._rescue.regroup_if_alone(lambda: self._rewind(batches, 0))  # a hook may have evaluated
        with self._rescue.by(lambda: self._rewind(batches, 0)):
            self._rescue.share_history()
        seeds = stage.seeds(len(batches))
        with (
            self._rescue.by(lambda: self._rewind(batches, self.call.take_back())),
            stage.profiling.step(stage.run_step, len(batches)),
            stage.cursor.reading_ahead(self.call.length, self._most_ahead(len(batches))),
        ):
            votes, logs, _ = self.call(batches, seeds, stage.vote())
        if record.step == 0:
            self._differences.say_of_loss(self._model, self._source.spec(), batches[0].data)
        _count_batches(record, batches)
        self._call_back("on_train_batch_end", record.epoch_steps - 1, dict(logs))
        record.stopped = self._ask_each_step and self._any_stops()
        last = (
            record.epoch_steps == arguments.steps_per_epoch
            if arguments.steps_per_epoch
            else stage.cursor.lap_is_over()
        )
        record.epoch_ends = record.stopped or last
        self._progress.record_metrics(logs)
        stage.count_steps(len(batches), sum(batch.own for batch in batches), logs)
        stage.note_doubts(votes)
        if record.epoch_ends or any(record.step % each == 0 for each in intervals):
            record.pending_logs = logs
        if self._has_bar:
            self._draw_bar(logs)
        self._rescue.regroup_if_alone(stage.snapshot)
        stage.stop_if_voted(votes)

    def _most_ahead(self, taken: int) -> float:
        """How many batches may be loaded ahead, before the script can next act."""
        arguments, record, call = self._arguments, self._record, self.call
        if self._callbacks.own_batch_hooks or not (self._source.can_overlap() and call.is_pure_graph()):
            return 0
        left = [math.inf]
        if arguments.steps_per_epoch:
            left.append(arguments.steps_per_epoch - record.epoch_steps - taken)
        if arguments.validate_every:
            left.append(-(record.step + taken) % arguments.validate_every)
        return min(left)

    def _draw_bar(self, logs: Mapping[str, Any]) -> None:
        """Data of unknown length is taken to be as long as in the epoch before."""
        record, arguments, length = self._record, self._arguments, self._epoch_length
        epoch, done = arguments.epoch(record), record.epoch_steps
        left = max(0, (arguments.epochs - epoch) * length - done) if length else None
        self._bar.draw(f"Epoch {epoch + 1}/{arguments.epochs}", done, length, record.step, left, logs)
        if record.epoch_ends:
            self._epoch_length = done

    def _any_stops(self) -> bool:
        """Hooks cannot be undone. If a lost leader's may have logged more, they must be run again."""
        rescue = self._rescue
        ask = partial(self._collective.gather, bool(self._model.stop_training) + rescue.vote())
        votes = rescue.or_alone(ask) if rescue.workers_are_alike else ask()
        rescue.share_history_if_voted(votes)
        return any(each % 2 for each in votes)

    def _rewind(self, batches: list[Batch], done: int | None) -> Snapshot | None:
        """To after so many of the batches.

        Callbacks that watch batches know only whole calls, and Python's generators are seeded for each.
        """
        only_whole = self._ask_each_step or (isinstance(self.call, InStep) and self.call.runs_python)
        if done is None or (done and only_whole):
            return None
        self._stage.cursor.give_back(batches, done)
        if done:
            _count_batches(self._record, batches[:done])
            self._record.step += done
        snapshot = self._stage.snapshot()
        self._record.begun = not done
        return snapshot

    def _follow_up(self, logs: dict[str, Any]) -> None:
        """What is due after some steps: validation, the end of an epoch, a line in the log."""
        stage, arguments, record = self._stage, self._arguments, self._record
        self._bar.clear()
        epoch = arguments.epoch(record)
        amounts = f"trained {record.epoch_records} records in {record.epoch_steps} batches"
        by_steps = arguments.validate_every and record.step % arguments.validate_every == 0
        validates = self._validation and (
            by_steps or (record.epoch_ends and arguments.validates_after(epoch))
        )
        calls_back = record.epoch_ends and self._ask_each_epoch
        if record.epoch_ends:
            with self._progress.during(Phase.OPENING_DATA):
                stage.cursor.end_epoch()
        if validates or calls_back:
            before = stage.snapshot()
            rewind = self._rescue.rewind_to_here(before)
            if validates:
                results = self._validate(before, rewind)
                logs |= results.as_validation
                amounts += f", validated {results.amount}"
            if calls_back:
                with self._rescue.by(rewind, is_live=False):
                    self._call_back("on_epoch_end", epoch, logs)
                    with self._progress.during(Phase.CALLING_BACK):  # those of the other workers
                        record.stopped |= self._any_stops()
            if self._ask_each_epoch:
                self._rescue.hooks_ran()
        title = f"Epoch {epoch + 1}/{arguments.epochs}"
        if record.epoch_ends:
            self._log(_numbers(logs), title, amounts, epoch=epoch)
            self._keras_history.on_epoch_end(epoch, _numbers(logs))
            record.done, record.epoch_steps, record.epoch_records = record.done + 1, 0, 0
        else:
            self._log(logs, f"{title}, step {stage.run_step}", amounts)
        record.pending_logs, record.epoch_ends = None, False

    def _validate(self, before: Snapshot | None, rewind: Callable[[], Snapshot | None]) -> Results:
        """A stop does not wait for it: the state before it is saved, and the next attempt validates again."""
        validation, stage, record, callbacks = self._validation, self._stage, self._record, self._callbacks
        assert validation
        is_live = bool(before and self._collective.shards and validation.can_repeat)
        is_live &= not callbacks.own_test_hooks
        rewind, at_beginning = (lambda: before) if is_live else rewind, list[Any]()

        def begin() -> None:
            """The hook may have swapped weights, and a batch may move an RNN's states or statistics."""
            if at_beginning:
                stage.state.restore(*at_beginning)
                return
            callbacks.call("on_test_begin")
            if is_live:
                at_beginning.extend((stage.state.tensors(), record.optimizer_targets))

        run = partial(validation.run, callbacks, begin=begin, or_alone=None if is_live else stage.or_alone)
        with stage.boundary.totals_kept():
            while True:
                try:
                    with self._rescue.by(rewind, is_live=is_live):
                        with contextlib.suppress(StopVotedError):
                            results = run(record.validations, stage.age, stage)
                            record.validations += 1
                            return results
                        self._collective.require_peers()  # a stop would count on the leader to save
                    stage.stop(before, is_live=is_live, may_stay=bool(before) and validation.can_repeat)
                except RegroupedError:
                    self._agree()

    def _log(self, logs: dict[str, Any], title: str, amounts: str, **marks: int) -> None:
        self._history.add(logs, stage=self._stage.number, step=self._stage.run_step, **marks)
        # A metric of `fit` has shown by the end of an epoch, or by the first validation.
        validated = any(name.startswith("val_") for name in logs) and "aside" not in marks
        self._history.objective.check(is_due=validated if self._validation else "epoch" in marks)
        if self._arguments.verbose:
            self._notes.show(f"{title} - {amounts} - {describe(logs)}")

    def _call_back(self, hook: str, *arguments: Any) -> None:
        for_batch, stage = "batch" in hook, self._stage
        if self._callbacks.watch_batches if for_batch else self._callbacks:
            # Alike on all workers, so that a callback that draws a number changes every model alike.
            reseed = stage.boundary.reseed_python if for_batch else stage.boundary.reseed_alike
            reseed(Purpose.CALLBACKS, self._record.seed, stage.age, *hook.encode())
            with contextlib.nullcontext() if for_batch else self._progress.during(Phase.CALLING_BACK):
                self._callbacks.call(hook, *arguments)
            if not for_batch:
                self._callbacks.require_same_graph(hook)


def _count_batches(record: StageRecord, batches: list[Batch]) -> None:
    if record.position.lap and record.position.offset == len(batches):
        record.validations_before_lap = record.validations
    record.epoch_steps += len(batches)
    record.epoch_records += sum(batch.whole for batch in batches)


def _numbers(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Callbacks may have added anything."""
    arrays = {name: np.asarray(value) for name, value in logs.items()}
    return {
        name: array.astype(float).tolist() for name, array in arrays.items() if array.dtype.kind in "biuf"
    }
