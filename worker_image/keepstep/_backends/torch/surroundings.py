"""What a PyTorch script does beside its state that bears on a restart. It is mended, refused or doubted."""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_pre_hook

from keepstep._backends.common import nests
from keepstep._backends.torch import ddp, optimizers, private
from keepstep._backends.torch.collective import TorchCollective
from keepstep._backends.torch.state import State
from keepstep._core.data.source import Batch
from keepstep._core.errors import UnsupportedError

_SOUGHT = (DistributedDataParallel, LRScheduler, torch.amp.GradScaler)
_LEFT_OUT = "The loop uses a {} that is not in state, so a restart begins it anew."
_UNSYNCED = "A step ends under no_sync, with other gradients on each worker. Accumulate within one step."
_RESHAPED = (
    "torch.compile chooses its kernels by the shapes that a process has seen, and the batches differ in "
    "shape. Pad them to one, and let the shards divide the batch."
)


class Surroundings:
    def __init__(self, state: State, collective: TorchCollective) -> None:
        self._state, self._collective = state, collective
        self._doubt: Callable[[str], None] = lambda _: None
        # Stands for the step whose body is running.
        self.step: object | None = None
        self._handles: list[Any] = []
        self._stepped: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
        self._shapes: set[Any] = set()
        self._is_synced = True
        # Nothing in the state leads to these.
        found = [each for each in gc.get_objects() if issubclass(type(each), _SOUGHT)]
        own = set(state.parameters)
        self._wrappers = [
            each
            for each in found
            if isinstance(each, DistributedDataParallel) and own & set(each.parameters())
        ]
        self._strays = [
            (x, _progress(x)) for x in found if not (isinstance(x, torch.nn.Module) or self._knows(x))
        ]
        if self._wrappers:
            self._share_state_with_ddp()

    def enter(self, on_doubt: Callable[[str], None]) -> None:
        self.leave()
        self._doubt = on_doubt
        self._handles = [register_optimizer_step_pre_hook(self._on_optimizer_step)]
        for each in self._wrappers:
            self._handles.append(each.register_forward_pre_hook(self._on_forward))
            on_doubt(ddp.fix_order_of_sums(each, self._collective) or "")

    def leave(self) -> None:
        self.step = None
        while self._handles:
            self._handles.pop().remove()

    def require_plain_model(self) -> None:
        if self._wrappers:
            raise UnsupportedError(
                "run.backward sums the gradients, and so does DistributedDataParallel. Use one of the two."
            )

    def open_step(self, batch: Batch | None) -> None:
        self.step = object()
        for part in batch.parts if batch and len(self._shapes) < 2 else ():
            self._shapes.add(tuple(tuple(x.shape) for x in nests.leaves(part.data) if nests.is_array(x)))

    def close_step(self) -> None:
        self.step = None
        for each, before in self._strays:
            if _progress(each) != before:
                self._doubt(_LEFT_OUT.format(type(each).__name__))
        if not self._is_synced and self._collective.size > 1:
            self._doubt(_UNSYNCED)
        if len(self._shapes) > 1 and private.has_compiled():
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

    def _knows(self, each: Any) -> bool:
        """A scheduler may be part of another."""
        optimizer, known = getattr(each, "optimizer", each), self._state.objects.values()
        return any(x is each or (isinstance(x, LRScheduler) and x.optimizer is optimizer) for x in known)

    def _on_forward(self, wrapper: Any, _: Any) -> None:
        if torch.is_grad_enabled():
            self._is_synced = wrapper.require_backward_grad_sync

    def _on_optimizer_step(self, optimizer: Any, *_: Any) -> None:
        """One that lives for a single step, as for an adversarial example, has nothing to lose."""
        first = self._stepped.setdefault(optimizer, self.step)
        if first is self.step or first is self:
            return
        self._stepped[optimizer] = self  # it is looked at once
        trained, known = optimizers.parameters_of(optimizer), self._state.objects.values()
        own = set(self._state.parameters)
        if (stranger := next((each for each in trained if each not in own), None)) is not None:
            raise UnsupportedError(optimizers.untracked(f"The loop's {type(optimizer).__name__}", stranger))
        if not any(getattr(each, "param_groups", None) is optimizer.param_groups for each in known):
            self._doubt(_LEFT_OUT.format(type(optimizer).__name__))


def _progress(each: Any) -> Any:
    return getattr(each, "last_epoch", None) if isinstance(each, LRScheduler) else each.state_dict()
