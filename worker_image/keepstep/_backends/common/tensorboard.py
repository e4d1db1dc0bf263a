"""The run's curves, as TensorBoard reads them.

Each attempt's file begins at step 0. Writing that takes seconds for a long run, so another process does it
while training goes on. A thread would have to share the interpreter with the steps.
"""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from keepstep._core.reporting.events import EVENTS, EventWriter

# Fewer take less time than a process's start.
LEAST_FOR_A_PROCESS = 5000


class _Records(EventWriter):
    def __init__(self, file: IO[bytes]) -> None:
        self.file, self._writer = file, RecordWriter(file)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        summary = [{"tag": name, "simple_value": value} for name, value in values.items()]
        self.write_event(step=step, summary={"value": summary})

    def write_event(self, **event: Any) -> None:
        self._writer.write(Event(wall_time=time.time(), **event).SerializeToString())

    def flush(self) -> None:
        self.file.flush()


class Events(EventWriter):
    def __init__(self, folder: Path) -> None:
        self._path = folder / EVENTS
        self._path.unlink(missing_ok=True)
        self._records: _Records | None = None
        # While that process writes the earlier entries, later ones wait.
        self._process: subprocess.Popen[bytes] | None = None
        self._earlier: Sequence[str] = ()
        self._later: list[tuple[int, Mapping[str, float]]] = []

    def begin_with(self, history: Sequence[str]) -> None:
        if len(history) < LEAST_FOR_A_PROCESS:
            self.write_lines(history)
            return
        (records := self._opened()).flush()
        self._earlier, descriptor = list(history), records.file.fileno()
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(descriptor), str(len(history))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[descriptor],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # a pod's notice is not meant for it
        )
        feeding = self._process.stdin, self._earlier
        threading.Thread(target=_feed, args=feeding, name="keepstep-events", daemon=True).start()

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._process:
            self._later.append((step, values))
        else:
            self._opened().write(step, values)

    def flush(self) -> None:
        if self._process and (code := self._process.poll()) is not None:
            earlier, later, self._process, self._earlier, self._later = (
                self._earlier,
                self._later,
                None,
                (),
                [],
            )
            if code:  # it was killed, perhaps in the middle of a record
                self._records = None
                self._path.unlink(missing_ok=True)
                self.write_lines(earlier)
            for each in later:
                self.write(*each)
        if self._records:
            self._records.flush()

    def finish(self) -> None:
        if self._process:
            self._process.wait()
        self.flush()

    def abandon(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _opened(self) -> _Records:
        if self._records is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._records = _Records(self._path.open("ab"))
            self._records.write_event(file_version="brain.Event:2")
        return self._records


def _feed(pipe: IO[bytes], lines: Sequence[str], at_once: int = 2000) -> None:
    with contextlib.suppress(BrokenPipeError), pipe:
        for start in range(0, len(lines), at_once):
            pipe.write("\n".join([*lines[start : start + at_once], ""]).encode())


if __name__ == "__main__":
    with open(int(sys.argv[1]), "ab") as output:
        # It counts them, since a fork of the script may keep the pipe open.
        _Records(output).write_lines(islice(sys.stdin, int(sys.argv[2])))
