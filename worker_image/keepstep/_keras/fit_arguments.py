"""The arguments of `run.fit`."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

from keepstep._backends.tensorflow.data import choosing
from keepstep._backends.tensorflow.data.arrays import is_arrays
from keepstep._backends.tensorflow.data.choosing import Data, brings_batches, keras_source
from keepstep._backends.tensorflow.data.py_dataset import is_py_dataset
from keepstep._backends.tensorflow.data.source import TensorSource, Use
from keepstep._core.arguments import optional_count, require_choice, require_whole
from keepstep._core.checkpoint.record import StageRecord
from keepstep._core.cluster.collective import Collective
from keepstep._core.reporting.notes import Notes
from keepstep._core.resuming.plan import Plan
from keepstep._core.stages.sequence import Stages
from keepstep._core.state.declaration import Graphs
from keepstep._core.state.train_state import CALLBACKS
from keepstep._keras.evaluate import Reducers

# In a stage's call. Without it, a `PyDataset` gets its hooks once a lap, as in 0.2.0.
_EPOCH_HOOKS = "epoch_hooks"
_COUNTS = (
    "batch_size",
    "steps_per_epoch",
    "validation_steps",
    "validation_batch_size",
    "log_every",
    "validate_every",
)


@dataclass
class Arguments:
    data: Data
    batch_size: int | None
    epochs: int
    # 0 prints nothing, 2 a line for each report, and 1 on a terminal also a bar.
    verbose: int
    callbacks: Any
    validation_split: float
    validation_data: Any
    shuffle: bool
    class_weight: Mapping[int, float] | None
    initial_epoch: int
    steps_per_epoch: int | None
    validation_steps: int | None
    validation_batch_size: int | None
    validation_freq: int | Container[int]
    log_every: int | None
    validate_every: int | None
    validate_first: bool
    reducers: Reducers | None
    state: Mapping[str, Any]
    profile: range | None
    export: bool

    def __post_init__(self) -> None:
        require_whole("epochs", self.epochs, require_whole("initial_epoch", self.initial_epoch, 0) + 1)
        for name in _COUNTS:
            setattr(self, name, optional_count(name, getattr(self, name)))
        if isinstance(self.validation_freq, str) or not isinstance(self.validation_freq, Container):
            require_whole("validation_freq", self.validation_freq, 1)
        require_choice("shuffle", self.shuffle, (True, False))
        if not isinstance(self.state, Mapping) or {"model", CALLBACKS} & set(self.state):
            raise ValueError(f'state must be a dict without the names "model" and "{CALLBACKS}".')
        for name in ("validate_every", "validate_first", "reducers"):
            if getattr(self, name) and self.validation_data is None and not self.validation_split:
                raise ValueError(f"{name} needs validation_data or validation_split.")

    def plan(
        self, source: TensorSource, held_out: TensorSource | None, origin: int, graphs: Graphs | None
    ) -> Plan:
        epochs, per_epoch = int(self.epochs - self.initial_epoch), self.steps_per_epoch or source.batches
        call = {"initial_epoch": int(self.initial_epoch), "steps_per_epoch": self.steps_per_epoch}
        steps, weighing = per_epoch and epochs * per_epoch, {"class_weight": self.class_weight}
        return Plan("fit", call, epochs, steps, source, origin, self.profile, held_out, weighing, graphs)

    def epoch(self, record: StageRecord) -> int:
        """The number of the one that is open, or comes next."""
        return int(self.initial_epoch) + record.done

    def validates_after(self, epoch: int) -> bool:
        wanted = self.validation_freq
        return epoch + 1 in wanted if isinstance(wanted, Container) else (epoch + 1) % wanted == 0

    def sources(
        self, stages: Stages[Any], collective: Collective, notes: Notes
    ) -> tuple[TensorSource, TensorSource | None]:
        """For training, and for validation."""
        data, held_out = self.data, None
        if self.validation_data is not None:
            held_out = Data.for_validation(self.validation_data)
        elif self.validation_split:
            data, held_out = data.split(self.validation_split)
        size, use = self._reading(stages, notes)
        training = keras_source(data, collective, "x", size, bool(self.shuffle), use)
        if use.has_epochs and any(is_py_dataset(each.x) for each in (data, held_out) if each):
            training.identity[_EPOCH_HOOKS] = True
        if training.endless and not self.steps_per_epoch:
            raise ValueError("x never ends: pass steps_per_epoch.")
        if self.class_weight is not None:
            training = choosing.ClassWeighted(training, self.class_weight)
        if held_out is None:
            return training, None
        if brings_batches(held_out.x) and self.validation_batch_size:
            raise ValueError("Leave out validation_batch_size: validation_data brings its own batches.")
        size = None if brings_batches(held_out.x) else self.validation_batch_size or self.batch_size
        use = use._replace(steps=self.validation_steps, evaluating=True)
        return training, keras_source(held_out, collective, "validation_data", size, False, use)

    def _reading(self, stages: Stages[Any], notes: Notes) -> tuple[int | None, Use]:
        """The batch size and the use. A stage that 0.2.0 began goes on by that release's rules."""
        size, before = self.batch_size, stages.next_stored.call if stages.next_stored else {}
        if size is None and is_arrays(self.data.x) and before.get("batch_size") == choosing.KERAS_BATCH_SIZE:
            size = choosing.KERAS_BATCH_SIZE
        by_laps = _EPOCH_HOOKS not in before if before else stages.are_scored
        return size, Use(not by_laps, self.steps_per_epoch, False, stages.record.seed, notes)
