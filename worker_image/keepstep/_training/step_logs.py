"""A step's logs. What a metric returned is read again once the replicas have added up their totals."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from keepstep._training.upstream.replacing import replaced


class StepLogs:
    def __init__(self, model: Any) -> None:
        self._model = model
        # For the replica that is being traced: the tensors that metrics have returned, each with its reader.
        self._traced = threading.local()
        # In the order of the step, with a reader for each that is a metric's result.
        self._readers: dict[str, Callable[[], Any] | None] = {}

    @contextmanager
    def watching_metrics(self) -> Iterator[None]:
        self._traced = threading.local()
        with ExitStack() as stack:
            for metric in {id(each): each for each in self._model.metrics}.values():
                stack.enter_context(replaced(metric, "result", partial(self._result_of, metric)))
            yield

    def loose(self, logs: Any) -> dict[str, Any]:
        """Those that are no metric's."""
        if not isinstance(logs, Mapping):
            raise TypeError(f"train_step and test_step must return a dict, not a {type(logs).__name__}.")
        logs, results = _flat(logs), vars(self._traced)
        self._readers = {name: results.get(str(id(value)), (0, None))[1] for name, value in logs.items()}
        loose = {name: tf.cast(logs[name], tf.float64) for name, read in self._readers.items() if not read}
        return {
            name: each if each.shape.is_fully_defined() else tf.reduce_mean(each)
            for name, each in loose.items()
        }

    def whole(self, loose: Mapping[str, Any]) -> dict[str, Any]:
        return {name: read() if read else loose[name] for name, read in self._readers.items()}

    def _result_of(self, metric: Any) -> Any:
        def read(name: str) -> Any:
            return _flat({"": type(metric).result(metric)})[name]

        result = type(metric).result(metric)  # tf_keras wraps the instance's in an all-reduce
        for name, value in _flat({"": result}).items():
            vars(self._traced)[str(id(value))] = (value, partial(read, name))
        return result


def _flat(logs: Mapping[str, Any]) -> dict[str, Any]:
    """As in Keras, a dict of results stands under its own names."""
    parts = (_flat(value) if isinstance(value, Mapping) else {name: value} for name, value in logs.items())
    return {name: value for part in parts for name, value in part.items()}
