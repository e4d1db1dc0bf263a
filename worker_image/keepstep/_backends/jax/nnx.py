"""Flax's NNX objects as arguments, with the meaning that `nnx.value_and_grad` gives them."""

import sys
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from keepstep._backends.jax import trees
from keepstep._backends.jax.codec import is_key
from keepstep._backends.jax.state import State
from keepstep._core.stages.shard_steps import loss_in

# The first part of a variable's path says in which arguments it was found.
_VARIABLES, _MORE = 0, 1


def is_among(variables: Any, more: Any) -> bool:
    return "flax.nnx" in sys.modules and any(_taken_apart(variables, more)[0])


class Objects:
    def __init__(self, state: State, pure: Callable[..., Any]) -> None:
        """`pure` is `value_and_grad` for pytrees. Statistics and keys go through it, and back in place."""
        self._state, self._pure = state, pure
        # By the id of a living object: the last step that passed it, and how many have.
        self._uses: dict[int, tuple[int, int]] = {}

    def value_and_grad(
        self, step: int, loss_of: Any, variables: Any, batch: Any, more: Any, has_aux: bool
    ) -> tuple[Any, Any]:
        nnx = sys.modules["flax.nnx"]
        objects, others, forms = _taken_apart(variables, more)
        # All at once, since they may share variables.
        graph, trained, fixed, rest = nnx.split(objects, _is_trained, nnx.Param, ...)
        if type(loss_of).__module__.startswith("jax") and jax.tree.leaves(rest):
            raise TypeError(
                "Under jax.jit, an NNX object's statistics and keys never change. Use nnx.jit for loss_of."
            )
        (_, (result, changed)), (of_objects, of_others) = self._pure(
            _of_parts(loss_of, graph, forms, has_aux),
            (trained, others[_VARIABLES]),
            batch,
            (fixed, rest, others[_MORE]),
            True,
        )
        for side, found in enumerate(objects):
            for place, each in found.items():
                if self._is_check_due(each, step) and place in rest.get(side, ()):
                    self._doubt_if_left_out(each, rest[side][place], changed[side][place])
        nnx.update(objects, changed)
        states = {x: of_objects.get(_VARIABLES, {}).get(x, nnx.State({})) for x in objects[_VARIABLES]}
        return result, _joined(forms[_VARIABLES], states, of_others)

    def _is_check_due(self, each: Any, step: int) -> bool:
        """Ever more rarely. An object that is made for one step, as by `fork`, carries nothing onward."""
        if not trees.is_mutable(each):  # a lone variable, to which there can be no weak reference
            return step.bit_count() == 1
        if id(each) not in self._uses:
            weakref.finalize(each, self._uses.pop, id(each))
        last, count = self._uses.get(id(each), (None, 0))
        self._uses[id(each)] = step, (count := count + (last != step))
        return count > 1 and count.bit_count() == 1

    def _doubt_if_left_out(self, each: Any, before: Any, after: Any) -> None:
        """A key is folded in any case. Its count shows a draw."""
        kept = set(map(id, self._state.leaves().values()))
        pairs = zip(jax.tree.leaves(before), jax.tree.leaves(after), strict=False)
        if any(not (id(old) in kept or is_key(old) or np.array_equal(old, new)) for old, new in pairs):
            self._state.on_doubt(f"loss_of changes a {type(each).__name__} that is not in state.")


def _taken_apart(variables: Any, more: Any) -> Any:
    """Of both: the objects and the other leaves by their places, and the structure."""
    nnx = sys.modules["flax.nnx"]

    def is_passed_on(each: Any) -> bool:
        return trees.is_mutable(each) or isinstance(each, nnx.Variable)

    def split(tree: Any, is_object: Callable[[Any], bool]) -> Any:
        leaves, form = jax.tree.flatten(tree, lambda each: is_object(each) or isinstance(each, nnx.State))
        objects = {place: each for place, each in enumerate(leaves) if is_object(each)}
        return objects, {place: each for place, each in enumerate(leaves) if place not in objects}, form

    return tuple(zip(split(variables, trees.is_mutable), split(tuple(more), is_passed_on), strict=True))


def _joined(form: Any, objects: Any, others: Any) -> Any:
    leaves = {**objects, **others}
    return form.unflatten(leaves[place] for place in range(len(leaves)))


def _is_trained(path: Any, variable: Any) -> bool:
    return path[0] == _VARIABLES and isinstance(variable, sys.modules["flax.nnx"].Param)


@lru_cache(maxsize=16)
def _of_parts(loss_of: Any, graph: Any, forms: Any, has_aux: bool) -> Any:
    nnx = sys.modules["flax.nnx"]

    def of_parts(differentiated: Any, shard: Any, fixed: Any, rest: Any, others: Any) -> Any:
        objects = nnx.merge(graph, differentiated[0], fixed, rest, copy=True)
        variables, more = map(_joined, forms, objects, (differentiated[1], others))
        result = loss_of(variables, shard, *more)
        return loss_in(result, has_aux=has_aux), (result, nnx.state(objects, nnx.Not(nnx.Param)))

    return (
        jax.jit(of_parts)
        if isinstance(loss_of, jax.stages.Wrapped) or hasattr(loss_of, "lower")
        else of_parts
    )
