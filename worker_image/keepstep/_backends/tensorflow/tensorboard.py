"""The run's curves for TensorBoard, where its package is missing. TensorFlow no longer depends on that."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from keepstep._core.reporting.events import EVENTS, EventWriter


class Events(EventWriter):
    def __init__(self, folder: Path) -> None:
        self._file = folder / EVENTS
        self._file.unlink(missing_ok=True)
        self._writer: Any = None

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._writer is None:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._writer = tf.io.TFRecordWriter(str(self._file))
            self._write(file_version="brain.Event:2")
        summary = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self._write(step=step, summary={"value": summary})

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def _write(self, **event: Any) -> None:
        self._writer.write(tf.compat.v1.Event(wall_time=time.time(), **event).SerializeToString())
