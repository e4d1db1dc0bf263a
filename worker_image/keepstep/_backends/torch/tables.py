"""The gradients of embeddings with `sparse=True`, which are summed by their rows."""

from collections.abc import Sequence
from typing import Any

import torch

from keepstep._backends.torch.modules import Module
from keepstep._core.cluster.rows import Rows


def embeddings_in(modules: Sequence[Module]) -> list[Any]:
    kinds = (torch.nn.Embedding, torch.nn.EmbeddingBag)
    return [layer for each in modules for _, layer in each.layers() if isinstance(layer, kinds)]


def as_term(table: Any, gradient: Any) -> Any:
    """On the host. A table that a dense layer shares has a dense gradient."""
    if gradient is None:
        return Rows.none_of(table.shape, _on_host(table[:0]).dtype)
    if not gradient.is_sparse:
        return _on_host(gradient)
    gradient = gradient.coalesce()
    return Rows(gradient.indices()[0].numpy(force=True), _on_host(gradient.values()), len(table))


def as_gradient(table: Any, total: Any) -> Any:
    if not isinstance(total, Rows):
        return torch.as_tensor(total).to(table)
    indices, values = torch.as_tensor(total.indices)[None], torch.as_tensor(total.values)
    return torch.sparse_coo_tensor(
        indices, values, table.shape, is_coalesced=True, check_invariants=False
    ).to(table.device, table.dtype)


def _on_host(tensor: Any) -> Any:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32)).numpy(force=True)
