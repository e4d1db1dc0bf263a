"""A worker that trains in one process for each of its GPUs, as PyTorch is meant to be run.

`init` starts the script again for each further GPU. To the group these followers are workers like any other.
To the pod there is still one script: the first process alone reports, saves and decides on a stop, and it
fails when one of its followers does.
"""

import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from keepstep._core.cluster.membership import PROCESS
from keepstep._core.reporting.notes import warn
from keepstep.protocol import names
from keepstep.protocol.gpus import Grant
from keepstep.protocol.peers import peer_variables

_LINE = "KEEPSTEP_PROCESS_LINE"
_HAS_COME, _HAS_RAISED = b".", b"!"
# An error that all processes meet is best told by the first, which can also put it into status.
FIRST_SAY_SECONDS = 2
LOOK_SECONDS = 0.1
_ORDERLY = (0, names.EXIT_STOPPED, names.EXIT_PEER_LOST, -signal.SIGTERM)


def processes_wanted() -> int:
    text = os.environ.get(names.PROCESSES) or str(Grant.from_environment().expected or 1)
    if not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"{names.PROCESSES} must be a whole number above 0, not {text!r}.")
    return int(text)


class Followers:
    """In a follower, it is that one's line to the first process."""

    def __init__(self, processes: int = 1) -> None:
        """Returns when all have come to `init`."""
        self.on_failure: Callable[[], None] = lambda: None
        self._first: socket.socket | None = None
        self._words: list[queue.SimpleQueue[bool]] = []
        self._listeners: list[threading.Thread] = []
        self._are_there = True
        if _LINE in os.environ:
            self._follow(socket.socket(fileno=int(os.environ.pop(_LINE))))
        elif processes > 1:
            os.environ[PROCESS] = f"0/{processes}"
            if names.TF_CONFIG not in os.environ and names.POD_DIR not in os.environ:
                with socket.create_server(("127.0.0.1", 0)) as free:
                    cluster = {names.WORKER: ["{}:{}".format(*free.getsockname())]}
                os.environ.update(peer_variables(cluster, names.WORKER, 0))
            for number in range(1, processes):
                self._start(number, processes)
        if not self.have_come():
            raise RuntimeError("The script was started again for another GPU, and ended before init.")

    def have_come(self) -> bool:
        """All of a worker's processes call it at the same place. Only the first waits."""
        if self._first:
            self._first.sendall(_HAS_COME)
        self._are_there = self._are_there and all(each.get() for each in self._words)
        return self._are_there

    def wait(self, is_in_vain: Callable[[], bool]) -> None:
        """Until they have ended, which one that has parked never does."""
        for each in self._listeners:
            while each.is_alive() and not is_in_vain():
                each.join(LOOK_SECONDS)

    def _start(self, number: int, processes: int) -> None:
        own, theirs = socket.socketpair()
        os.register_at_fork(after_in_child=own.close)
        given = {PROCESS: f"{number}/{processes}", _LINE: str(theirs.fileno()), names.DRILL: ""}
        with theirs:
            process = subprocess.Popen(
                [sys.executable, *sys.orig_argv[1:]],
                env={**os.environ, **given},
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self._words.append(words := queue.SimpleQueue[bool]())
        arguments = (number, process, own, words)
        self._listeners.append(threading.Thread(target=self._listen, args=arguments, daemon=True))
        self._listeners[-1].start()

    def _listen(self, number: int, process: Any, line: socket.socket, words: Any) -> None:
        while (word := line.recv(1)) == _HAS_COME:
            words.put(True)
        if word == _HAS_RAISED:
            time.sleep(FIRST_SAY_SECONDS)
        if (code := 1 if word else process.wait()) not in _ORDERLY:
            self.on_failure()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"failed with code {code}"
            warn(f"This worker's process for GPU {number} {how}.")
            os._exit(128 - code if code < 0 else code)
        words.put(False)

    def _follow(self, first: socket.socket) -> None:
        self._first, show = first, sys.excepthook
        first.set_inheritable(False)
        os.register_at_fork(after_in_child=first.close)

        def end_with_first() -> None:
            try:
                first.recv(1)
            finally:
                os._exit(names.EXIT_STOPPED)

        def tell_first(*error: Any) -> None:
            show(*error)
            first.sendall(_HAS_RAISED)
            watcher.join()  # were it to exit now, the first process would take it for a lost peer

        (watcher := threading.Thread(target=end_with_first, daemon=True)).start()
        sys.excepthook = tell_first
