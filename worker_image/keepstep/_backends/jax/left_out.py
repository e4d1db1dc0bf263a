"""Notices weights that a JAX loop trains outside `state`, where a restart would begin them anew."""

from collections.abc import Iterable
from typing import Any
from weakref import WeakValueDictionary

import jax
import numpy as np


class LeftOut:
    """They are older than the loop, are differentiated in its first step, and later have other values.

    What the step itself has made, such as a cast, is not among them. A constant is never replaced.
    """

    def __init__(self, in_state: Iterable[Any] | None) -> None:
        """With None there is no telling, and it notices nothing."""
        alive = jax.live_arrays()
        own = set(map(id, alive if in_state is None else in_state))
        self._older = WeakValueDictionary({id(each): each for each in alive if id(each) not in own})
        # Each with the structure of its tree, and its place in that.
        self._watched: list[tuple[Any, int, Any]] = []
        # What the open step has differentiated.
        self._given: list[tuple[Any, list[Any]]] = []
        self._first_forms: list[Any] = []

    def note(self, variables: Any) -> None:
        if self._older or self._watched:
            leaves, form = jax.tree.flatten(variables)
            self._watched += [(form, place, x) for place, x in enumerate(leaves) if id(x) in self._older]
            self._given.append((form, leaves))

    def after_step(self) -> Any:
        """Returns one that has been replaced, if any."""
        given, self._given = self._given, []
        if self._older:
            self._older.clear()
            self._first_forms = [form for form, _ in given]
            return None
        for number, (form, place, before) in enumerate(self._watched):
            now = [leaves[place] for each, leaves in given if each == form]
            same = [each for each in now if _is_same(each, before)]
            # With fewer calls than at first, it may be one that is differentiated only now and then.
            if not same and len(now) >= self._first_forms.count(form):
                return before
            self._watched[number] = form, place, same[0] if same else before
        return None


def _is_same(now: Any, before: Any) -> bool:
    """`nnx.jit` gives an object new arrays, also where it has changed nothing."""
    if now is before:
        return True
    return not (before.is_deleted() or getattr(now, "is_deleted", bool)()) and np.array_equal(now, before)
