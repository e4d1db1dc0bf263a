"""A module of Flax's NNX as what is differentiated, with the meaning that `nnx.value_and_grad` gives it."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax

from keepstep._core.stages.shard_steps import loss_in


def value_and_grad(
    pure: Callable[..., Any], loss_of: Any, model: Any, batch: Any, more: Any, has_aux: bool
) -> tuple[Any, Any]:
    """`pure` is `value_and_grad` for pytrees. Statistics and keys go through it, and back in place."""
    nnx = sys.modules["flax.nnx"]
    graph, params, rest = nnx.split(model, nnx.Param, ...)
    if type(loss_of).__module__.startswith("jax") and jax.tree.leaves(rest):
        raise TypeError(
            "Under jax.jit, an NNX module's statistics and keys never change. Use nnx.jit for loss_of."
        )
    (_, (result, rest)), gradients = pure(
        _of_parts(loss_of, graph, has_aux), params, batch, (rest, *more), True
    )
    nnx.update(model, rest)
    return result, gradients


@lru_cache(maxsize=16)
def _of_parts(loss_of: Any, graph: Any, has_aux: bool) -> Any:
    nnx = sys.modules["flax.nnx"]

    def of_parts(params: Any, shard: Any, rest: Any, *more: Any) -> Any:
        result = loss_of(model := nnx.merge(graph, params, rest, copy=True), shard, *more)
        return loss_in(result, has_aux=has_aux), (result, nnx.state(model, nnx.Not(nnx.Param)))

    return (
        jax.jit(of_parts)
        if isinstance(loss_of, jax.stages.Wrapped) or hasattr(loss_of, "lower")
        else of_parts
    )
