"""What a PyTorch script does beside its state that bears on a restart. It is mended, refused or doubted."""

import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.optimizer import register_optimizer_step_pre_hook

from keepstep._backends.common import nests
from keepstep._backends.torch import ddp, private
from keepstep._backends.torch.collective import TorchCollective
from keepstep._backends.torch.left_out import SOUGHT, LeftOut
from keepstep._backends.torch.state import State
from keepstep._core.data.source import Batch
from keepstep._core.errors import UnsupportedError

_UNSYNCED = "A step ends under no_sync, with other gradients on each worker. Accumulate within one step."
_RESHAPED = (
    "torch.compile chooses its kernels by the shapes that a process has seen, and the batches differ in "
    "shape. Pad them to one."
)
# So many get kernels of their own, as for shards that differ by a row, and a pass's short last batch.
STATIC_SHAPES = 4


class Surroundings:
    def __init__(self, state: State, collective: TorchCollective) -> None:
        self._state, self._collective = state, collective
        self._doubt: Callable[[str], None] = lambda _: None
        # Stands for the step whose body is running.
        self.step: object | None = None
        self._handles: list[Any] = []
        # `backward` has kept `torch.compile` from choosing kernels for several shapes at once.
        self._is_static = False
        self._shapes: set[Any] = set()
        self._is_synced = True
        # Nothing in the state leads to these.
        found = [
            each for each in gc.get_objects() if issubclass(type(each), (DistributedDataParallel, *SOUGHT))
        ]
        own = set(state.parameters)
        self._wrappers = [
            each
            for each in found
            if isinstance(each, DistributedDataParallel) and own & set(each.parameters())
        ]
        self._left_out = LeftOut(state, found)
        if self._wrappers:
            self._share_state_with_ddp()

    def enter(self, on_doubt: Callable[[str], None]) -> None:
        self.leave()
        self._doubt = self._state.on_doubt = on_doubt
        self._handles = [register_optimizer_step_pre_hook(self._left_out.on_optimizer_step)]
        for each in self._wrappers:
            self._handles.append(each.register_forward_pre_hook(self._on_forward))
            on_doubt(ddp.fix_order_of_sums(each, self._collective) or "")

    def leave(self) -> None:
        self.step = None
        while self._handles:
            self._handles.pop().remove()

    def in_backward(self) -> AbstractContextManager[None]:
        if self._wrappers:
            raise UnsupportedError(
                "run.backward sums the gradients, and so does DistributedDataParallel. Use one of the two."
            )
        self._is_static = len(self._shapes) <= STATIC_SHAPES
        return private.static_shapes() if self._is_static else nullcontext()

    def open_step(self, batch: Batch | None) -> None:
        self.step = object()
        for part in batch.parts if batch and len(self._shapes) <= STATIC_SHAPES else ():
            self._shapes.add(tuple(tuple(x.shape) for x in nests.leaves(part.data) if nests.is_array(x)))

    def close_step(self) -> None:
        self.step = None
        self._state.require_same_objects()
        for each in self._left_out.after_step():
            self._doubt(each)
        if not self._is_synced and self._collective.size > 1:
            self._doubt(_UNSYNCED)
        if len(self._shapes) > 1 and not self._is_static and private.has_compiled():
            self._doubt(_RESHAPED)

    def _share_state_with_ddp(self) -> None:
        """Between steps each worker has buffers of its own, and the leader's are those that count."""
        state = self._state
        if self._collective.shards:
            raise UnsupportedError(
                "DistributedDataParallel needs all its workers, so it cannot go with shards or minReplicas. "
                "Remove it, and call run.backward."
            )
        sent = {buffer for each in self._wrappers if each.broadcast_buffers for buffer in each.buffers()}
        state.own_buffers = {*state.statistics(), *(key for key, x in state.weights().items() if x in sent)}
        state.is_held_by_all = not state.own_buffers

    def _on_forward(self, wrapper: Any, _: Any) -> None:
        if torch.is_grad_enabled():
            self._is_synced = wrapper.require_backward_grad_sync
