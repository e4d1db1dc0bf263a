"""When a periodic checkpoint is due."""

from __future__ import annotations

import time

from keepstep._training.settings import Options

# Without an interval, saves take a sixtieth of the time. That leaves room under 2% for one that is slower.
TRAINING_PER_SAVE = 60
SHORTEST_SECONDS = 15


class Schedule:
    def __init__(self, options: Options, step: int) -> None:
        self._steps, self._seconds = options.checkpoint_every_steps, options.checkpoint_every_seconds
        self._asked_at_step, self._saved_at, self._cost = step, time.monotonic(), 0.0

    def is_due(self, step: int) -> bool:
        before, self._asked_at_step = self._asked_at_step, step
        if self._steps and step // self._steps > before // self._steps:
            return True
        if self._steps and not self._seconds:
            return False
        interval = self._seconds or max(SHORTEST_SECONDS, TRAINING_PER_SAVE * self._cost)
        return time.monotonic() - self._saved_at >= interval

    def note_save(self, began: float) -> None:
        self._saved_at = time.monotonic()
        self._cost = self._saved_at - began
