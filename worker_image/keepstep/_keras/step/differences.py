"""Says where a step on several workers is not what it is in one process."""

from dataclasses import dataclass
from typing import Any

from keepstep._backends.tensorflow.patches.random_ops import random_operations_seeded
from keepstep._core.cluster.collective import Collective
from keepstep._core.data.source import Batch
from keepstep._core.exactness import Exactness
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._keras.step import coupling
from keepstep._keras.step.graph import KerasStep
from keepstep.protocol.records import Phase, Topic

# Of one example, in the arguments of a metric.
MANY_VALUES = 1 << 14


@dataclass(frozen=True)
class Differences:
    _collective: Collective
    _notes: Notes
    _exactness: Exactness
    _progress: ProgressReporter

    def say_of_loss(self, model: Any, spec: Any, data: Any) -> None:
        """Every worker calls it with its share of a stage's first batch, after the step on that."""
        if self._collective.replicas == 1:
            return
        with random_operations_seeded(lambda: [0, 0]), self._progress.during(Phase.TRACING_EVALUATION):
            message = coupling.difference(model, spec, data)
        if message:
            self._notes.add(Topic.MODEL, "loss", message)

    def say_of_step(self, step: KerasStep, first: Batch | None) -> None:
        if step.against_xla:
            message = f"The step runs without XLA, since {step.against_xla}."
            self._notes.add(Topic.MODEL, "jit_compile", message)
        if step.normalizes_shares:
            message = (
                f"BatchNormalization sees 1/{self._collective.replicas} of each batch. For the result of one "
                "process, pass it synchronized=True."
            )
            self._notes.add(Topic.MODEL, "synchronized", message)
        if step.averaged:
            message = (
                f"A layer changes {step.averaged} by each replica's own examples, and the values are then "
                "averaged. For a sum, a maximum or the like, that is not one process's result: pass the "
                "examples through tf.distribute.get_replica_context().all_gather first."
            )
            self._notes.add(Topic.MODEL, "layer state", message)
        if sparse := step.gradients.merged:
            message = (
                f"The gradient of {sparse} is sparse. The workers add up its repeated rows before the "
                "optimizer sees them, which one process does not, so the weights differ from one process's."
            )
            self._notes.add(Topic.MODEL, "sparse gradients", message)
        for name in (name for name, values in step.gathered.items() if values >= MANY_VALUES):
            message = (
                f"The metric {name} is no sum, so each step sends {step.gathered[name]} values of each "
                "example to all workers. If that is slow, pass one value for each example to a "
                "keras.metrics.Mean."
            )
            self._notes.add(Topic.MODEL, name, message)
        if first and not step.recurrent.cover(first.whole):
            self._exactness.doubt(
                "A stateful layer has another batch size than the global one, so only one worker's states "
                f"are saved: build it for batches of {first.whole}."
            )
