"""A progress bar for a terminal. It shows one line, which it clears before anything else is printed."""

import os
import shutil
import sys
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from keepstep._core.reporting.progress import describe
from keepstep.protocol import names

DRAW_SECONDS = 0.1
WIDTH = 20
# The pace is that of so many draws, and so forgets the first step, which also traces.
REMEMBERED = 100


def is_watched() -> bool:
    """Whether the output goes to a terminal or a notebook. A pod's is a log, even if it has a terminal."""
    is_terminal = getattr(sys.stdout, "isatty", lambda: False)()
    return names.POD_DIR not in os.environ and (is_terminal or "ipykernel" in sys.modules)


class ProgressBar:
    def __init__(self) -> None:
        self._points: deque[tuple[float, int]] = deque(maxlen=REMEMBERED)
        self._length = 0

    def draw(
        self,
        title: str,
        done: int,
        total: int | None,
        step: int,
        left: int | None,
        metrics: Mapping[str, Any],
    ) -> None:
        """The bar shows `done` of `total`. The time is for the steps that are `left` after `step`."""
        now = time.monotonic()
        if self._length and now - self._points[-1][0] < DRAW_SECONDS:
            return
        self._points.append((now, step))
        parts = [f"{title} {done}"]
        if total:
            filled = WIDTH * min(done, total) // total
            parts = [f"{title} [{'=' * filled:<{WIDTH}}] {done}/{total}"]
        if (steps := step - self._points[0][1]) > 0:
            pace = (now - self._points[0][0]) / steps
            parts += [f"{_clock(pace * left)} left"] if left is not None else []
            parts.append(f"{pace * 1000:.0f}ms/step" if pace < 1 else f"{pace:.1f}s/step")
        # A line that wraps could not be drawn over.
        self._write(" - ".join([*parts, describe(metrics)])[: shutil.get_terminal_size((120, 0)).columns - 1])

    def clear(self) -> None:
        if self._length:
            self._write("")

    def _write(self, line: str) -> None:
        sys.stdout.write(f"\r{line:<{self._length}}" + "\r" * (not line))
        sys.stdout.flush()
        self._length = len(line)


def _clock(seconds: float) -> str:
    hours, rest = divmod(round(seconds), 3600)
    return f"{hours}:{rest // 60:02d}:{rest % 60:02d}" if hours else f"{rest // 60}:{rest % 60:02d}"
