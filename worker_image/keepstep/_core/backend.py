"""All that the core asks of a framework.

A `Backend` hands out the other seams: a `Collective` to reach the other workers, a `TensorCodec` to write
tensors, and a `TrainState` for the script's objects. It also seeds the framework and feeds its devices.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.source import Batch, Source
from keepstep._core.machine import Machine
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.events import EventWriter
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep._core.state.train_state import TrainState


class LoopBoundary(Protocol):
    """Around each step of a loop of the script's own."""

    def open(self, seeds: Any, batch: Batch | None) -> Any:
        """Seeds the state's random streams, and returns the batch as the script is to see it."""

    def close(self, vote: int) -> Sequence[float]:
        """Makes the replicas' states alike, and returns every worker's vote."""

    def value_and_grad(
        self, loss_of: Callable[..., Any], variables: Any, batch: Any, more: Sequence[Any], has_aux: bool
    ) -> tuple[Any, Any]:
        raise ValueError("value_and_grad needs shards: pass keepstep.init(shards=...).")

    def backward(self, loss_of: Callable[[Any], Any], batch: Any, scaler: Any, has_aux: bool) -> Any:
        raise TypeError('backward is for framework="torch". Use run.value_and_grad.')

    def replace(self, batch: Batch) -> None:
        """With shards: the open step's batch, after this worker has come to hold other parts of it."""
        raise ValueError("Without shards a worker's part of a batch never changes.")


class Boundary(Protocol):
    """What happens to one state around every step, so that between steps any one replica holds all of it."""

    def seeds(self, purpose: Purpose, *position: int) -> Any:
        """For the random streams of each of this worker's replicas."""

    def reseed_python(self, purpose: Purpose, *position: int) -> None: ...

    def reseed_alike(self, purpose: Purpose, *position: int) -> None:
        """Seeds every stream, and the same on all workers."""

    def leave_totals_with_leader(self) -> None:
        """The stage has ended, and the script may read its metrics as the framework does."""


B = TypeVar("B", bound=Boundary)
_Joined = TypeVar("_Joined", bound="Backend[Any]")


class Backend(ABC, Generic[B]):
    collective_class: ClassVar[type[Collective]]
    collective: Collective
    codec: TensorCodec

    @classmethod
    @abstractmethod
    def join(
        cls: type[_Joined], settings: Settings, progress: ProgressReporter, shutdown: Shutdown
    ) -> _Joined:
        """Blocks until every worker has come, and has `shutdown` listen as soon as the framework allows."""

    @classmethod
    def is_broken_by(cls, error: BaseException, settings: Settings) -> bool:
        """Whether `join`, or the collective that it has made, has lost a peer."""
        return cls.collective_class.is_broken_by(error)

    @classmethod
    def processes(cls) -> int:
        """In how many a worker trains."""
        return 1

    @property
    def device(self) -> Any:
        """Where this process computes."""
        return None

    @abstractmethod
    def machine(self) -> Machine: ...

    def note_devices(self, notes: Notes) -> None:
        """Says if the script leaves any of the pod's GPUs unused."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Once, before the script creates anything."""

    def reseed(self) -> None:
        """After `randomness.reseed`, between stages: whatever is too slow to seed at each step."""

    def enter_stage(self, on_doubt: Callable[[str], None]) -> None:
        """From here on, every draw must come from a stream that a boundary seeds, or be a doubt."""

    def leave_stage(self) -> None: ...

    @abstractmethod
    def state(self, objects: Mapping[str, Any]) -> TrainState: ...

    @abstractmethod
    def boundary(self, state: TrainState) -> B: ...

    @abstractmethod
    def loop_boundary(self, boundary: B, notes: Notes) -> LoopBoundary: ...

    @abstractmethod
    def loop_source(self, data: Any, batch_size: int | None, notes: Notes) -> Source: ...

    def event_writer(self, folder: Path) -> EventWriter | None:
        return None

    def profile(self, folder: Path) -> AbstractContextManager[Any]:
        raise ValueError("This framework has no profiler.")

    def profile_step(self, number: int) -> AbstractContextManager[Any]:
        """Marks a step within `profile`."""
        return nullcontext()
