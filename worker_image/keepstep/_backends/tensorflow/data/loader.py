"""Decides where the script's `__getitem__` may run, by what it has been seen to do.

Each item is seeded through the global generators, so two threads can never load at once. One thread can,
while the step runs in TensorFlow, and so can any number of processes.
"""

import threading
from collections.abc import Callable, Iterator
from typing import Any

from keepstep._backends.tensorflow.patches.eager import operations_noticed
from keepstep._core.data.processes import in_processes
from keepstep._core.data.source import Batch


class Loader:
    def __init__(self, items: Any) -> None:
        # As on Keras' PyDataset.
        asked = getattr(items, "use_multiprocessing", False) is True
        self._processes = getattr(items, "workers", 0) if asked else 0
        self._thread = threading.get_ident()
        # The step changes variables, among them the seeds of Keras' random layers.
        self.uses_variables = False

    def each(self, load: Callable[[Any], Batch], orders: Iterator[Any]) -> Iterator[Batch]:
        """The first is always loaded here, to see what that takes."""
        for order in orders:
            yield self._watched(load, order)
            if self._processes > 1:
                yield from in_processes(load, orders, self._processes)

    def _watched(self, load: Callable[[Any], Batch], order: Any) -> Batch:
        with operations_noticed(self._notice):
            return load(order)

    def _notice(self, uses_variable: bool) -> None:
        self._processes = 0  # TensorFlow's threads do not survive a fork
        self.uses_variables |= uses_variable
        if uses_variable and threading.get_ident() != self._thread:
            raise RuntimeError("A variable cannot be used beside a step.")  # before a seed is counted up
