"""The run's curves, as TensorBoard reads them.

Each attempt's file begins at step 0. Writing that takes seconds for a long run, so another process does it
while training goes on. A thread would have to share the interpreter with the steps.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from keepstep._core.reporting.events import EVENTS, EventWriter
from keepstep._core.reporting.summary import as_text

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


class _Earlier:
    """The process that writes the history's entries, into a file without a name."""

    def __init__(self, history: Sequence[str], folder: Path) -> None:
        self.history, self.file = list(history), tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(self.file.fileno()), str(len(history))],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[self.file.fileno()],
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # a pod's notice is not meant for it
        )
        threading.Thread(target=self._feed, name="keepstep-events", daemon=True).start()

    def _feed(self) -> None:
        assert self.process.stdin
        with contextlib.suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.writelines(map(str.encode, as_text(self.history)))


class Events(EventWriter):
    def __init__(self, folder: Path) -> None:
        self._path = folder / EVENTS
        self._records: _Records | None = None
        # Meanwhile later entries wait, and the last attempt's file stays, in case this one ends soon.
        self._earlier: _Earlier | None = None
        self._later: list[tuple[int, Mapping[str, float]]] = []

    def begin_with(self, history: Sequence[str]) -> None:
        if len(history) < LEAST_FOR_A_PROCESS:
            self._path.unlink(missing_ok=True)
            self.write_lines(history)
        else:
            self._earlier = _Earlier(history, self._path.parents[1])

    def write(self, step: int, values: Mapping[str, float]) -> None:
        if self._earlier:
            self._later.append((step, values))
        else:
            self._opened().write(step, values)

    def flush(self) -> None:
        if (earlier := self._earlier) and (code := earlier.process.poll()) is not None:
            self._earlier = None
            with earlier.file as written:
                if code:  # it was killed
                    self.write_lines(earlier.history)
                else:
                    written.seek(0)
                    shutil.copyfileobj(written, self._opened().file)
            for each in self._later:
                self.write(*each)
            self._later.clear()
        if self._records:
            self._records.flush()

    def finish(self) -> None:
        if self._earlier:
            self._earlier.process.wait()
        self.flush()

    def abandon(self) -> None:
        if self._earlier:
            self._earlier.process.kill()
            self._earlier.process.wait()
            self._earlier.file.close()

    def _opened(self) -> _Records:
        if self._records is None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.unlink(missing_ok=True)
            self._records = _Records(self._path.open("wb"))
            self._records.write_event(file_version="brain.Event:2")
        return self._records


if __name__ == "__main__":
    with open(int(sys.argv[1]), "wb") as output:
        # It counts them, since a fork of the script may keep the pipe open.
        _Records(output).write_lines(islice(sys.stdin, int(sys.argv[2])))
