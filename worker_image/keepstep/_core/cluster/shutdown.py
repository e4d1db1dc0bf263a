"""SIGTERM, and how a process leaves."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from keepstep._core.cluster.stop_votes import Handover, Vote
from keepstep._core.reporting.progress import ProgressReporter
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder
from keepstep.protocol.records import Activity


def watch_exit(on_failure: Callable[[], None]) -> None:
    """`sys.exit("why")` reaches no hook, and behind a pipe its code reaches no launcher."""

    class WatchedExit(SystemExit):
        @property
        def code(self) -> Any:  # type: ignore[override]
            status = self.args[0]
            # Only the interpreter reads it with no frame above, when nothing has caught the exception.
            if status not in (None, 0) and sys._getframe().f_back is None:
                on_failure()
            return status

    def exit_watched(status: Any = None) -> NoReturn:
        # Threads end quietly only on a plain SystemExit.
        raise (WatchedExit if threading.current_thread() is threading.main_thread() else SystemExit)(status)

    sys.exit = exit_watched


class Shutdown:
    def __init__(self, pod: AttemptFolder | None, progress: ProgressReporter) -> None:
        self._progress, self._signalled = progress, False
        self.begin_attempt(pod)
        # multiprocessing ends its children with SIGTERM, which for them means nothing more than that.
        os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))

    def begin_attempt(self, pod: AttemptFolder | None) -> None:
        self._pod, self.handover = pod, Handover(pod)

    @property
    def is_leaving(self) -> bool:
        return self._signalled or self._pod is None or self._pod.leaving.exists()

    def listen(self) -> None:
        """Call this after building the strategy, which installs a handler that swallows the signal."""
        signal.signal(signal.SIGTERM, self._on_sigterm)

    def vote(self, *, delay: float = 0) -> Vote:
        """A process that could outlive its attempt puts a stop off by `delay`, for a better moment."""
        if not self._signalled:
            return self.handover.vote() or (Vote.STOP if self.was_asked_to_stop(delay) else Vote.GO_ON)
        stays = self._pod and self._pod.staying.exists() and not self._pod.leaving.exists()
        return Vote.STOP if stays else Vote.LEAVE

    def exit_if_signalled(self) -> None:
        if self._signalled:
            self.exit(Activity.STOPPED)

    def exit(self, activity: str, message: str = "") -> NoReturn:
        """Skips the script's `finally` blocks, which would take a half-trained model for the result."""
        self._progress.announce(activity)
        with contextlib.suppress(OSError, RuntimeError, ValueError):  # closed, or in use by the interrupted
            sys.stdout.flush()
            sys.stderr.write(message and f"keepstep: {message}\n")
            sys.stderr.flush()
        os._exit(names.EXIT_PEER_LOST if activity == Activity.PEER_LOST else names.EXIT_STOPPED)

    def was_asked_to_stop(self, seconds_ago: float = 0) -> bool:
        if not (self._pod and self._progress.can_regroup and self._pod.staying.exists()):
            return False
        return not seconds_ago or time.time() - self._pod.staying.stat().st_mtime >= seconds_ago

    def _on_sigterm(self, *_: object) -> None:
        self._signalled = True
        if self._progress.current.activity != Activity.TRAINING:
            self.exit(Activity.STOPPED)
