"""The log of a pod that exists."""

import re
import subprocess
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from keepstep.protocol import names
from keepstep_client.errors import ClusterError
from keepstep_client.kubectl import Json, Kubectl
from keepstep_client.status import JobStatus, parse_time

# Between a node's clock and the operator's.
SKEW_SECONDS = 3

_GOES_ON = re.compile(rf"keepstep: {names.NEXT_ATTEMPT_WORDS} ([0-9]{{1,9}})\.$")
_TIMED = re.compile(r"([0-9]{4}-[-0-9T:.+Z]+) (.*)", re.S)


@dataclass(frozen=True)
class LogLine:
    # Such as worker-0.
    slot: str
    attempt: int
    text: str
    # As RFC 3339 has it. None for a pod that is gone.
    time: str | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return f"[{self.slot}/{self.attempt}] {self.text}"


class PodLog:
    """Remembers how far it has been read, so that a broken stream can be taken up again."""

    def __init__(self, kubectl: Kubectl, job: JobStatus, pod: Json, *, agent: bool) -> None:
        metadata, labels = pod["metadata"], pod["metadata"]["labels"]
        self.slot = f"{labels[names.ROLE_LABEL]}-{labels[names.INDEX_LABEL]}"
        self.made_for = self._attempt = int(labels[names.ATTEMPT_LABEL])
        self.has_ended = False
        # A stream broke off, and nothing has made up for that.
        self.was_cut = False
        self.latest: deque[LogLine] = deque(maxlen=20)
        self._kubectl, self._time = kubectl, ""
        self._attempts = [] if labels[names.ROLE_LABEL] == names.EVALUATOR else job.attempts
        self._target = [metadata["name"], *([f"--container={names.AGENT_CONTAINER}"] if agent else [])]
        # It had ended before it was last read.
        self._is_whole = False
        self._stream: tuple[subprocess.Popen[bytes], threading.Thread] | None = None

    def read(self) -> list[tuple[str, LogLine]]:
        """What is new, each line with its time."""
        try:
            text = "" if self._is_whole else self._kubectl.run(*self._request())
        except ClusterError as error:
            if error.reason == "Forbidden":
                raise
            if error.reason not in ("BadRequest", "NotFound"):  # not started yet, or gone by now
                warnings.warn(f"A log of {self.slot} cannot be read: {error}", stacklevel=1)
            return []
        self._is_whole, self.was_cut = self.has_ended, False
        return list(self._take(text.split("\n")))

    def follow(self, hear: Callable[[LogLine], None]) -> None:
        """In a thread, unless one is at it."""
        if self._is_whole or (self._stream and self._stream[1].is_alive()):
            return
        command, has_ended = self._kubectl.command(*self._request(), "--follow"), self.has_ended
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)

        def listen() -> None:
            before = self._time
            with process:
                for _, line in self._take(each.decode(errors="replace") for each in process.stdout or ()):
                    hear(line)
            self._is_whole = has_ended and process.returncode == 0
            self.was_cut = process.returncode != 0 and (self.was_cut or self._time != before)

        self._stream = process, threading.Thread(target=listen, daemon=True)
        self._stream[1].start()

    def close(self) -> None:
        if self._stream:
            self._stream[0].terminate()
            self._stream[1].join()

    def _request(self) -> list[str]:
        since = [f"--since-time={self._time}"] if self._time else []
        return ["logs", *self._target, "--timestamps", *since]

    def _take(self, lines: Iterable[str]) -> Iterator[tuple[str, LogLine]]:
        seen = self._time
        for timed in filter(None, (_TIMED.fullmatch(line.removesuffix("\n")) for line in lines)):
            if timed[1] > seen:
                if marker := _GOES_ON.search(timed[2]):
                    self._attempt = int(marker[1])
                elif not self._time:  # the kubelet may have rotated the marker away
                    self._attempt = max([self._attempt, *self._begun_before(timed[1])])
                self._time = max(self._time, timed[1])
                self.latest.append(LogLine(self.slot, self._attempt, timed[2], timed[1]))
                yield timed[1], self.latest[-1]

    def _begun_before(self, stamp: str) -> list[int]:
        time = parse_time(re.sub(r"\.[0-9]+", "", stamp))  # Python 3.10 reads no nanoseconds
        return [
            each.number
            for each in self._attempts
            if each.start_time and (time - each.start_time).total_seconds() > SKEW_SECONDS
        ]
