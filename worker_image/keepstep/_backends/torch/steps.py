"""`run.backward`, and what is checked after each step of a PyTorch loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from keepstep._backends.common import nests
from keepstep._backends.common.steps import Steps
from keepstep._backends.torch import tables
from keepstep._backends.torch.buffers import Buffers
from keepstep._backends.torch.collective import TorchCollective
from keepstep._backends.torch.flat import Flat
from keepstep._backends.torch.state import State
from keepstep._backends.torch.surroundings import Surroundings
from keepstep._core.cluster.tree import TreeSum
from keepstep._core.data.source import Batch
from keepstep._core.errors import UnsupportedError
from keepstep._core.reporting.notes import Notes
from keepstep._core.stages.shard_steps import Shard, loss_in, no_single_number
from keepstep.protocol.records import Topic


class TorchSteps(Steps):
    call = "backward"
    advice = "Return it with has_aux=True, and change state after run.backward."
    _state: State
    _collective: TorchCollective

    def __init__(self, state: State, collective: TorchCollective, around: Surroundings, notes: Notes) -> None:
        super().__init__(state, collective)
        self._around, self._notes = around, notes
        self._generation = -1

    def open(self, seeds: Any, batch: Batch | None) -> Any:
        self._around.open_step(batch)
        return super().open(seeds, batch)

    def close(self, vote: int) -> Sequence[float]:
        self._around.close_step()
        return super().close(vote)

    def value_and_grad(self, *_: Any) -> Any:
        raise TypeError('value_and_grad is not for framework="torch". Use run.backward.')

    def backward(self, loss_of: Callable[[Any], Any], batch: Any, scaler: Any, has_aux: bool) -> Any:
        if scaler is not None and not any(scaler is each for each in self._state.objects.values()):
            raise ValueError(
                "The scaler must be in state too, or its scale would begin anew at each restart."
            )

        def differentiate(shard: Shard) -> Any:
            result = loss_of(self._on_device(shard.data))
            loss = loss_in(result, has_aux=has_aux)
            if not (torch.is_tensor(loss) and loss.ndim == 0):
                raise no_single_number(loss, is_tensor=torch.is_tensor(loss))
            result = nests.mapped(lambda each: _as_number(each, loss.device), result)
            if loss.requires_grad or self._collective.parts == 1:
                with torch.autocast(loss.device.type, enabled=False):
                    ((loss if scaler is None else scaler.scale(loss)) * shard.weight).backward()
            return result

        with self._around.in_backward():
            if self._collective.parts == 1:
                (result,) = map(differentiate, self._shards_of(batch))
            else:
                result = self._over_shards(differentiate, batch)
        self._end_call()
        return result

    def _over_shards(self, differentiate: Callable[[Shard], Any], batch: Any) -> Any:
        """If it loses a peer, it has changed nothing."""
        if self._generation != self._collective.generation:  # a newcomer knows nothing of the larger buffers
            self._generation, self._buffers = self._collective.generation, Buffers(self._state.modules)
            self._embeddings = tables.embeddings_in(self._state.modules)
            _refuse_synchronized(self._state)
        of_tables = {id(each.weight) for each in self._embeddings if each.sparse}
        trained = [each for each in self._state.parameters if each.requires_grad]
        dense, sparse = ([x for x in trained if (id(x) in of_tables) == wanted] for wanted in (False, True))
        parameters = dense + sparse
        earlier, flat = _take_gradients(parameters), Flat(dense)
        try:
            while True:
                tree, rows, result, gradients = self._add_up(differentiate, batch, dense, sparse, flat)
                found, changed, numbers, *vectors = self._collective.sum(tree)
                if not (keys := self._buffers.include(changed.tolist())):
                    break
                message = (
                    f"loss_of changes the buffer {keys[0]}, which becomes the mean of the shards' values."
                )
                self._notes.add(Topic.MODEL, "buffers", message)
            totals = self._collective.total_with_rows(rows) if sparse else []
        finally:
            for each, gradient in zip(parameters, earlier, strict=True):
                each.grad = gradient
        with torch.no_grad():
            self._buffers.add(vectors[len(flat) :])
            flat.copy(vectors[: len(flat)], gradients)
            gradients += map(tables.as_gradient, sparse, totals)
            _add_gradients(parameters, gradients, found.tolist())
        if not found.any():
            raise ValueError("The loss depends on no parameter in state. Is the model there, and not frozen?")
        means = iter(numbers.to(self._collective.device))
        return nests.mapped(lambda each: next(means).to(each.dtype), result)

    def _add_up(
        self,
        differentiate: Callable[[Shard], Any],
        batch: Any,
        dense: list[Any],
        sparse: list[Any],
        flat: Flat,
    ) -> tuple[TreeSum, TreeSum, Any, list[Any]]:
        """This worker's shards, with the sparse gradients apart.

        Also returns the last shard's result and dense gradients, for their form.
        """
        rows = TreeSum(self._collective.parts)
        tree, gradients = TreeSum(self._collective.parts, in_place=True), list[Any]()
        with torch.no_grad():
            self._buffers.begin()
        for shard in self._shards_of(batch):
            gradients.clear()  # before the next ones take their memory
            result = differentiate(shard)
            with torch.no_grad():
                own = _take_gradients(dense + sparse)
                found = np.array([[x is not None, x is not None and x.is_sparse] for x in own], np.float32)
                gradients = list(map(_dense, dense, own))
                own = own[len(dense) :] if shard.weight else [None] * len(sparse)
                rows.add(shard.covered, list(map(tables.as_term, sparse, own)))
                del own
                added = self._buffers.take_back(shard.weight)
                changed = self._buffers.undo_surprises(is_last=shard.number == self._collective.held[-1])
                numbers = torch.stack([each.double() for each in nests.leaves(result)]) * shard.weight
                vectors = [x.to(torch.promote_types(x.dtype, torch.float32)) for x in flat.join(gradients)]
                term = [numbers, *vectors, *added]
                # A stand-in example counts for nothing, even if it has given NaN.
                term = term if shard.weight else list(map(torch.zeros_like, term))
                tree.add(shard.covered, [found.reshape(-1, 2) * bool(shard.weight), changed, *term])
                del vectors, term
        return tree, rows, result, gradients

    def _on_device(self, data: Any) -> Any:
        """A copy, so that the script may change it in place."""

        def move(each: Any) -> Any:
            if isinstance(each, np.ndarray) and each.dtype.kind in "biufc":
                return torch.tensor(each, device=device)
            if isinstance(each, torch.Tensor):
                return each.to(device, non_blocking=True, copy=True)
            return each.to(device) if hasattr(each, "to") else each

        device = self._collective.device
        return nests.mapped(move, data)


def _as_number(value: Any, device: Any) -> Any:
    tensor = value.detach().to(device) if torch.is_tensor(value) else torch.tensor(value, device=device)
    if tensor.ndim:
        raise TypeError(
            f"What loss_of returns beside the loss is averaged over the shards, so it must be single "
            f"numbers, not of the shape {tuple(tensor.shape)}."
        )
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def _take_gradients(parameters: Sequence[Any]) -> list[Any]:
    gradients = [each.grad for each in parameters]
    for each in parameters:
        each.grad = None
    return gradients


def _dense(parameter: Any, gradient: Any) -> Any:
    if gradient is None:
        return torch.zeros_like(parameter)
    return gradient.to_dense() if gradient.is_sparse else gradient


def _add_gradients(parameters: Sequence[Any], gradients: Sequence[Any], found: Sequence[Any]) -> None:
    """A parameter that no shard has used gets none, so that its optimizer passes it over as usual."""
    for each, gradient, (is_used, is_sparse) in zip(parameters, gradients, found, strict=True):
        if is_used:
            gradient = gradient.to_sparse(1) if is_sparse and not gradient.is_sparse else gradient
            each.grad = gradient if each.grad is None else each.grad + gradient


def _refuse_synchronized(state: State) -> None:
    for prefix, layer in (layer for each in state.modules for layer in each.layers()):
        if isinstance(layer, torch.nn.SyncBatchNorm):
            raise UnsupportedError(
                f"loss_of sees one shard at a time, so {prefix.rstrip('./')} cannot be a SyncBatchNorm. Use "
                "BatchNorm or GroupNorm, or DistributedDataParallel without shards."
            )
