"""Keeps the pod's progress file current, off the training thread."""

import bisect
import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from keepstep._core.errors import RefusedError
from keepstep.protocol.folder import write_record
from keepstep.protocol.records import MAX_METRICS, STEP_DURATION_BOUNDS, Activity, Phase, Progress

FLUSH_SECONDS = 0.1
# The one that is under way at a SIGTERM, and the one that tells the other workers.
CALLS_BEFORE_A_STOP = 2
_OF_THE_PROCESS = (
    "can_wait",
    "waiting_bytes",
    "can_regroup",
    "shards",
    "step",
    "metrics",
    "notes",
    "inexact",
)


def scalars(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Leaves out the metrics that have one value for each class."""
    return {name: value for name, value in metrics.items() if not isinstance(value, list)}


def describe(metrics: Mapping[str, Any]) -> str:
    return " - ".join(f"{name}: {value:.4f}" for name, value in scalars(metrics).items())


class ProgressReporter:
    def __init__(self, path: Path | None, **known: Any) -> None:
        self._path: Path | None = None
        # A dict's update is atomic, so neither another thread nor a signal handler can undo a change.
        self._fields: dict[str, Any] = known
        # Set by whichever thread writes a checkpoint.
        self.write_seconds = 0.0
        self._written: Progress | None = None
        self._lock = threading.RLock()  # a signal handler may flush in the middle of a flush
        self.begin_attempt(path)

    def begin_attempt(self, path: Path | None) -> None:
        """Its counts start from nothing."""
        with self._lock:
            kept = {name: each for name, each in self._fields.items() if name in _OF_THE_PROCESS}
            self._fields = dict(
                kept, duration_counts=[0] * (len(STEP_DURATION_BOUNDS) + 1), phase=Phase.STARTING
            )
            if path:
                # This one may fail the script, which would otherwise pass for one without the library.
                write_record(path, self.current)
                if self._path is None:
                    threading.Thread(
                        target=self._keep_flushing, name="keepstep-progress", daemon=True
                    ).start()
            self._path, self._written = path, None

    @property
    def current(self) -> Progress:
        return Progress(**self._fields.copy())

    @property
    def can_regroup(self) -> bool:
        return "can_regroup" in self._fields

    def announce(self, activity: str, **changes: Any) -> None:
        """Written at once, since the launcher judges the process's end by it."""
        self.update(activity=activity, **changes)

    def announce_refusal(self, error: RefusedError) -> None:
        self.announce(Activity.RAISED, script_refusal=error.refusal, script_refusal_message=str(error))

    def update(self, **changes: Any) -> None:
        self._fields.update(changes)
        self._flush()

    def beat(self, phase: str | None, **changes: Any) -> None:
        """Shows the agent that the script has got further, and by the phase how soon to expect more."""
        before = self.current
        self._fields.update(phase=phase, beats=before.beats + 1, **changes)
        if phase != before.phase:
            # What comes next may lock the flushing thread out.
            self._flush()

    @contextlib.contextmanager
    def during(self, phase: str) -> Iterator[None]:
        outer = self.current.phase
        self.beat(phase)
        try:
            yield
        finally:
            self.beat(outer)

    def record_save(self, seconds: float) -> None:
        self._fields.update(save_seconds=self.current.save_seconds + seconds)

    def record_metrics(self, metrics: Mapping[str, Any]) -> None:
        merged = self.current.metrics | {name: f"{value:.7g}" for name, value in scalars(metrics).items()}
        self._fields.update(metrics=dict(list(merged.items())[:MAX_METRICS]))

    def record_curves(self, curves: dict[str, str], measurements: dict[str, str]) -> None:
        self._fields.update(curves=curves, measurements=measurements)

    def record_steps(self, step: int, count: int, examples: int, seconds: float, waited: float) -> None:
        before, now = self.current, time.time()
        counts = list(before.duration_counts)
        counts[bisect.bisect_left(STEP_DURATION_BOUNDS, seconds / count)] += count
        self.beat(
            Phase.STEPPING,
            step=step,
            examples=before.examples + examples,
            first_step_time=before.first_step_time or now,
            last_step_time=now,
            duration_counts=counts,
            duration_sum=before.duration_sum + seconds,
            wait_seconds=before.wait_seconds + waited,
            # The first call also traces.
            stop_seconds=CALLS_BEFORE_A_STOP * seconds * bool(before.first_step_time) + self.write_seconds,
        )

    def _keep_flushing(self) -> None:
        while True:
            time.sleep(FLUSH_SECONDS)
            self._flush()

    def _flush(self) -> None:
        """A full disk is left for the next save to raise. Without a last word, the attempt has failed."""
        with self._lock, contextlib.suppress(OSError):
            progress = self.current
            if self._path and progress != self._written:
                write_record(self._path, progress)
                self._written = progress
