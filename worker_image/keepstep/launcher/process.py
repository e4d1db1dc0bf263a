"""The user's command, with everything that it starts."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from keepstep.protocol import names
from keepstep.protocol.folder import LIBRARY, AttemptFolder, write_record
from keepstep.protocol.project import ProjectFolder
from keepstep.protocol.records import Activity, Progress

TAIL_BYTES = 64 * 1024

_TORCHRUN_FAILED = re.compile(r"failed \(exitcode: (-?[0-9]+)\) local_rank: ([0-9]+)")
_EXCEPTION = re.compile(r"^(?:\[rank[0-9]+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)

# By process id, since whichever group looks first reaps for all.
_unreaped: dict[int, subprocess.Popen[bytes]] = {}


class RefusalError(Exception):
    """No script should be started."""

    def __init__(self, message: str, refusal: str) -> None:
        super().__init__(message)
        self._refusal = refusal

    def record(self, folder: AttemptFolder) -> None:
        """As the library would have, had the script been started."""
        progress = Progress(Activity.RAISED, script_refusal=self._refusal, script_refusal_message=str(self))
        with contextlib.suppress(OSError):  # a full disk, and then the log's tail has it
            write_record(folder.progress, progress)


class LogTail:
    def __init__(self) -> None:
        self._bytes = b""
        self.chunks = 0

    def add(self, chunk: bytes) -> None:
        self._bytes = (self._bytes + chunk)[-TAIL_BYTES:]
        self.chunks += 1

    def text(self) -> str:
        return self._bytes.decode(errors="replace")

    def torchrun_cause(self) -> str | None:
        """torchrun exits with 1 whatever has befallen its child, and its summary buries the child's words."""
        if (failed := _TORCHRUN_FAILED.search(text := self.text())) is None:
            return None
        code, errors = int(failed[1]), _EXCEPTION.findall(text[: failed.start()])
        how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
        return f"torchrun's local rank {failed[2]} {how}" + (
            f": {errors[-1]}" if errors and code == 1 else "."
        )


class ProcessGroup:
    """A group of its own lets a signal reach a script that runs under `bash -c`."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self.tail = LogTail()
        # One pipe for both streams: with two, earlier output could push a traceback out of the tail.
        self._child = subprocess.Popen(
            command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, start_new_session=True
        )
        _unreaped[self._child.pid] = self._child
        self._copier = threading.Thread(target=copy_output, args=(self._child.stdout, self.tail), daemon=True)
        self._copier.start()

    @property
    def id(self) -> int:
        return self._child.pid

    def exit_code(self) -> int | None:
        """As a shell would give it. Also reaps the orphans that PID 1 of a container inherits."""
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if child := _unreaped.pop(reaped[0], None):
                    status = reaped[1]
                    killed = os.WIFSIGNALED(status)
                    child.returncode = 128 + os.WTERMSIG(status) if killed else os.WEXITSTATUS(status)
        return self._child.returncode

    def send(self, number: int) -> bool:
        """Returns whether any process was there to receive it. Signal 0 only asks."""
        try:
            os.killpg(self._child.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def with_offspring(self) -> set[int]:
        """This group's id, and those of its descendants. torchrun gives each child a session of its own."""
        children: dict[int, list[tuple[int, int]]] = {}
        family, groups = [], {self.id}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with contextlib.suppress(OSError, ValueError):  # gone by now
                parent, group = map(int, stat.read_bytes().rpartition(b")")[2].split()[1:3])
                children.setdefault(parent, []).append((int(stat.parent.name), group))
                family += [int(stat.parent.name)] * (group == self.id)
        for pid in family:
            for child, group in children.pop(pid, ()):
                family.append(child)
                groups.add(group)
        return groups

    def kill(self) -> None:
        """SIGKILL is the one signal that torchrun cannot pass on."""
        for group in self.with_offspring() if self.send(0) else ():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._copier.join(timeout=1)  # a daemon that left the group may hold the pipe for ever


def start_script(command: Sequence[str], folder: AttemptFolder, variables: Mapping[str, str]) -> ProcessGroup:
    library = str(folder.pod_dir / LIBRARY)
    environment = {
        "PYTHONUNBUFFERED": "1",  # or a crash would take the last lines of the log with it
        **os.environ,
        **variables,
        names.ATTEMPT: str(folder.attempt),
        names.OUTPUT_DIR: str(ProjectFolder(folder.pod_dir).outputs),
        "PYTHONPATH": os.pathsep.join(filter(None, [library, os.environ.get("PYTHONPATH")])),
    }
    folder.started.touch()
    return ProcessGroup(command, environment)


def say(text: str) -> None:
    _write(sys.stderr.fileno(), f"keepstep: {text}\n".encode(errors="replace"))


def copy_output(source: IO[bytes], tail: LogTail) -> None:
    while chunk := os.read(source.fileno(), 65536):
        tail.add(chunk)
        _write(sys.stdout.fileno(), chunk)


def _write(descriptor: int, chunk: bytes) -> None:
    """Past Python's buffer, whose lock a daemon thread must not hold when the interpreter exits."""
    with contextlib.suppress(OSError):  # a log on a full disk must hold nothing up
        while chunk:
            chunk = chunk[os.write(descriptor, chunk) :]
