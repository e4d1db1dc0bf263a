"""The end of a job's output, as `keepstep logs --follow` reads it."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator

from rich.text import Text

from keepstep_client.kubectl import Json
from keepstep_client.logs import LogLine, Logs
from keepstep_client.logs.noise import is_noise
from keepstep_client.status import JobStatus
from keepstep_client.text import printable
from keepstep_client.ui.feeds import Pause

MOST_LINES = 2000
LONGEST_LINE = 2000


class Tail:
    def __init__(self, lines: Iterable[LogLine]) -> None:
        self._lines: deque[Json] = deque(maxlen=MOST_LINES)
        self._count, self._lock = 0, threading.Lock()
        for line in deque(lines, maxlen=MOST_LINES + 1):
            self.add(line)

    def add(self, line: LogLine) -> None:
        with self._lock:
            self._count += 1
            about = {"number": self._count, "slot": line.slot, "attempt": line.attempt}
            self._lines.append({**about, "text": as_a_terminal_leaves_it(line.text)})

    def document(self) -> Json:
        with self._lock:
            return {"lines": list(self._lines), "isCut": self._count > MOST_LINES}


def tail(
    open_logs: Callable[[], Logs], status: Callable[[], JobStatus | None], pause: Pause
) -> Iterator[Tail]:
    """Of the job that `status` gives at first."""
    if (first := status()) is None:
        return

    def statuses() -> Iterator[JobStatus]:
        while pause(1) and (job := status()) and job.raw["metadata"]["uid"] == first.raw["metadata"]["uid"]:
            yield job

    logs = open_logs()
    yield (lines := Tail(_telling(logs.so_far(first, None))))
    for line in () if first.is_over else _telling(logs.as_they_come(statuses())):
        lines.add(line)
    while pause(1):  # nothing more will come, and it is not to be read again
        pass


def _telling(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    return (each for each in lines if not is_noise(each.text))


def as_a_terminal_leaves_it(text: str) -> str:
    """Without colours, and with only the last state of a progress bar."""
    last = text.rstrip("\r").rpartition("\r")[2]
    shown = last[:LONGEST_LINE] + "…" * (len(last) > LONGEST_LINE)
    return printable((Text.from_ansi(shown).plain if "\x1b" in shown else shown).expandtabs())
