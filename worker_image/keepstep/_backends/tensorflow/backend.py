"""TensorFlow's answer to each thing that the core asks of a framework."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import tensorflow as tf

from keepstep._backends.tensorflow.boundary import Boundary
from keepstep._backends.tensorflow.cluster import gpus, parameter_servers
from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.cluster.loopback import confine_server
from keepstep._backends.tensorflow.cluster.machine import this_machine
from keepstep._backends.tensorflow.codec import CODEC
from keepstep._backends.tensorflow.data.choosing import loop_source
from keepstep._backends.tensorflow.loop_boundary import LoopBoundary
from keepstep._backends.tensorflow.patches.datasets import reshuffles, watch_datasets
from keepstep._backends.tensorflow.patches.random_ops import random_operations_seeded, seed_random_operations
from keepstep._backends.tensorflow.seeding import GlobalStreams, reseed_tensorflow
from keepstep._backends.tensorflow.shards.collective import ShardCollective
from keepstep._backends.tensorflow.shards.loop import ShardLoop
from keepstep._backends.tensorflow.state.train_state import State
from keepstep._core.backend import Backend
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.data.source import Source
from keepstep._core.machine import Machine
from keepstep._core.reporting.events import EventWriter
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep._core.state.train_state import TrainState

try:
    from keepstep._backends.common.tensorboard import Events
except Exception:  # it is missing, or does not suit this TensorFlow's protobuf
    from keepstep._backends.tensorflow.tensorboard import Events  # type: ignore[assignment]

_OTHER_FRAMEWORKS = {"torch": "torch", "jaxlib": "jax", "flax": "jax"}
_RESHUFFLED = (
    "A callback or the loop reads a shuffled dataset, which moves its shuffle on: give it one that does not "
    "shuffle."
)


class TensorFlowBackend(Backend[Boundary]):
    collective_class = StrategyCollective
    collective: StrategyCollective
    codec = CODEC

    def __init__(self, collective: StrategyCollective) -> None:
        self.collective = collective

    @classmethod
    def join(cls, settings: Settings, progress: ProgressReporter, shutdown: Shutdown) -> TensorFlowBackend:
        membership, options = settings.membership, settings.options
        if options.deterministic:
            tf.config.experimental.enable_op_determinism()
        gpus.require_gpus(progress)
        if membership.asynchronous and not membership.is_leader:
            parameter_servers.serve(membership, progress)
        collective = collective_for(settings)
        shutdown.listen()  # the strategy has installed a handler that swallows SIGTERM
        if not collective.shards:
            confine_server(membership)
            if options.all_reduce == "auto":
                collective.prefer_nccl()
        return cls(collective)

    @classmethod
    def is_broken_by(cls, error: BaseException, settings: Settings) -> bool:
        return (ShardCollective if settings.shards else cls.collective_class).is_broken_by(error)

    @property
    def device(self) -> str:
        return "/GPU:0" if tf.config.list_logical_devices("GPU") else "/CPU:0"

    def machine(self) -> Machine:
        return this_machine()

    def note_devices(self, notes: Notes) -> None:
        gpus.note_hidden_gpus(notes)

    def seed(self, seed: int) -> None:
        self._streams = GlobalStreams(seed, self.collective)

    def reseed(self) -> None:
        reseed_tensorflow()

    def enter_stage(self, on_doubt: Callable[[str], None]) -> None:
        seed_random_operations(self._streams.next_seed)
        watch_datasets(lambda dataset: on_doubt(_RESHUFFLED) if reshuffles(dataset) else None)

    def leave_stage(self) -> None:
        seed_random_operations(None)
        watch_datasets(None)

    def as_in_stage(self) -> AbstractContextManager[None]:
        """For a graph that is traced outside a stage, but must draw as one of a stage does."""
        return random_operations_seeded(self._streams.next_seed)

    def state(self, objects: Mapping[str, Any]) -> State:
        try:
            return State(objects, self.collective)
        except TypeError as error:
            packages = {
                x.__module__.split(".")[0] for each in tf.nest.flatten(objects) for x in type(each).__mro__
            }
            for package in packages & _OTHER_FRAMEWORKS.keys():
                cure = f'Pass framework="{_OTHER_FRAMEWORKS[package]}" to init.'
                raise TypeError(
                    f"state has objects of {package}, and this run is TensorFlow's. {cure}"
                ) from error
            raise

    def boundary(self, state: TrainState) -> Boundary:
        assert isinstance(state, State)
        return Boundary(state, self.collective, self._streams.states())

    def loop_boundary(self, boundary: Boundary, notes: Notes) -> LoopBoundary | ShardLoop:
        if isinstance(self.collective, ShardCollective):
            return ShardLoop(boundary, self.collective, notes)
        return LoopBoundary(boundary, self.collective)

    def loop_source(self, data: Any, batch_size: int | None, notes: Notes) -> Source:
        return loop_source(data, self.collective, batch_size, notes)

    def event_writer(self, folder: Path) -> EventWriter:
        return Events(folder)

    def profile(self, folder: Path) -> Any:
        return tf.profiler.experimental.Profile(str(folder))

    def profile_step(self, number: int) -> Any:
        return tf.profiler.experimental.Trace("train", step_num=number, _r=1)


def collective_for(settings: Settings) -> StrategyCollective:
    """Blocks until every worker has come."""
    if settings.shards:
        return ShardCollective(settings)
    return StrategyCollective.join(settings.membership, settings.options)


BACKEND = TensorFlowBackend
