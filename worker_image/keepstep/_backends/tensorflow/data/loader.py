"""Decides where the script's `__getitem__` may run, by what it asks for and what it has been seen to do."""

import pickle
import threading
from collections.abc import Iterator
from typing import Any

from keepstep._backends.tensorflow.patches.eager import operations_noticed
from keepstep._core import randomness
from keepstep._core.data.prefetch import Load, Prefetch, Way
from keepstep._core.data.source import Batch
from keepstep._core.randomness import Purpose
from keepstep._core.reporting.notes import Notes
from keepstep.protocol.records import Topic


class _Call(threading.local):
    is_seeded = True


class Loader:
    def __init__(self, items: Any, argument: str, notes: Notes | None) -> None:
        self._items, self._argument, self._notes = items, argument, notes
        # As on Keras' PyDataset.
        forks = getattr(items, "use_multiprocessing", None)
        self._workers, self._forks = (
            max(getattr(items, "workers", 1), 1) if forks is not None else 1,
            forks is True,
        )
        self._thread, self._call = threading.get_ident(), _Call()
        self._prefetch: Prefetch | None = None
        self._is_new, self._draws, self._uses_tensorflow, self._works_beside = True, False, False, True
        # The name of something that loading changes, so that each item may depend on those before.
        self._changes: str | None = None
        # The step changes variables, among them the seeds of Keras' random layers.
        self.uses_variables = False

    def item(self, number: int, position: tuple[int, ...]) -> Any:
        """Each is seeded by itself, so that what it draws does not depend on who loads it."""
        if self._call.is_seeded:
            randomness.reseed(Purpose.LOADING, *position, number)
        if self._draws or not self._is_new:
            return self._items[number]
        before, item = randomness.states(), self._items[number]
        self._draws = randomness.states() != before
        return item

    def each(self, load: Load, orders: Iterator[Any]) -> Iterator[Batch]:
        self._prefetch = Prefetch(load, orders, self)
        return iter(self._prefetch)

    def load_ahead(self, of_next_call: int, most: float) -> None:
        if self._prefetch and self._works_beside and not self.uses_variables:
            # A generator that a callback holds too is seeded for each step.
            spare = 0 if self._changes else self._workers
            self._prefetch.fill(int(min(of_next_call + spare, most)))

    def way(self) -> Way:
        if self._changes:
            self._say(f"loading changes {self._changes}", "Make each item depend only on its number.")
            return Way()
        if self._forks and self._workers > 1:
            if not self._uses_tensorflow:
                return Way(processes=self._workers)
            self._say("it runs TensorFlow, which cannot be forked", "Leave out use_multiprocessing.")
            return Way()
        if not self._draws:
            return Way(threads=self._workers, is_seeded=False)
        cure = "Pass use_multiprocessing=True, or draw" if not self._uses_tensorflow else "Draw"
        self._say("it draws from the global generators", f"{cure} from one that you seed for each item.")
        return Way()

    def load(self, load: Load, order: Any, *, is_seeded: bool) -> Batch:
        self._call.is_seeded, before = is_seeded, _held_by(self._items) if self._is_new else {}
        try:
            with operations_noticed(self._notice):
                batch = load(order)
        finally:
            self._call.is_seeded = True
        if self._is_new:
            now, self._is_new = _held_by(self._items), False
            self._changes = next((name for name in now if _differ(now[name], before.get(name))), None)
        return batch

    def has_drawn(self) -> None:
        self._draws = True

    def has_failed_beside(self) -> None:
        self._works_beside = False

    def _notice(self, uses_variable: bool) -> None:
        self._uses_tensorflow = True
        self.uses_variables |= uses_variable
        if uses_variable and threading.get_ident() != self._thread:
            raise RuntimeError("A variable cannot be used beside a step.")  # before a seed is counted up

    def _say(self, reason: str, cure: str) -> None:
        if self._notes and self._workers > 1:
            message = f"One thread loads {self._argument}, and not {self._workers}, since {reason}. {cure}"
            self._notes.add(Topic.DATA, f"workers of {self._argument}", message)


def _held_by(items: Any) -> dict[str, Any]:
    """Its attributes, and the generators of its module. A generator stands for its state."""
    of_module = getattr(type(items).__getitem__, "__globals__", {})
    held = {name: each for name, each in of_module.items() if type(each) in randomness.GENERATORS}
    held |= getattr(items, "__dict__", {})
    return {name: pickle.dumps(x) if type(x) in randomness.GENERATORS else x for name, x in held.items()}


def _differ(now: Any, before: Any) -> bool:
    """An iterator does not show whether it has moved."""
    return now != before if isinstance(now, bytes) else now is not before or isinstance(now, Iterator)
