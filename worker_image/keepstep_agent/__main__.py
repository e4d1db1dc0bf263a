"""Runs the agent until the kubelet ends it, which is after the trainer has exited."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from keepstep.protocol import disk, names
from keepstep.protocol.folder import LIBRARY, touch, write_termination_message
from keepstep.protocol.presence import Presence
from keepstep_agent.attempt import Attempt
from keepstep_agent.config import Config
from keepstep_agent.hangs.without_launcher import HangReporter
from keepstep_agent.install import install
from keepstep_agent.project.caching import CacheKeeper
from keepstep_agent.project.fetching import Fetcher
from keepstep_agent.server import make_server, taken_port
from keepstep_agent.status import POLL_SECONDS, RETRY_SECONDS, Status, Task


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # before any thread, so that all inherit it
    os.umask(0o022)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    config = Config.from_environment(os.environ)
    pod_dir = Path(os.environ[names.POD_DIR])
    # Only at the first start, for later the script has its port.
    if not (pod_dir / LIBRARY).exists() and (port := taken_port(config)):
        print(f"Another process listens on port {port}.", file=sys.stderr)
        sys.exit(names.EXIT_PORT_TAKEN)
    threading.excepthook = _crash
    attempt = Attempt.current(config)
    threading.Thread(target=make_server(config, lambda: attempt.status).serve_forever, daemon=True).start()
    fetcher = Fetcher(config, pod_dir) if config.code_sha256 or config.inputs else None
    _begin(attempt, pod_dir, fetcher)
    for task in (CacheKeeper(config, pod_dir).serve, *([fetcher.fetch] if fetcher else [])):
        threading.Thread(target=_repeat_for_pod, args=[task, lambda: attempt.status], daemon=True).start()

    if config.has_launcher:
        launcher = Presence(pod_dir)
        while not _told_to_end(attempt.status.poll_seconds):
            with suppress(OSError):  # a full disk, and then the operator replaces the pod
                attempt = attempt.follow_assignment()
            attempt.status.launcher_has_ended = launcher.has_ended()
    else:
        _stand_in_for_launcher(config, attempt.status)
    status = attempt.status
    # Without a launcher this is the last chance to commit, and the kubelet may cut it short.
    status.terminating = True
    told = None
    while not (told and (told.stored or told.refusal)):
        status.update()
        if (report := status.report()) != told:
            write_termination_message(told := report)
        time.sleep(POLL_SECONDS)
    if config.has_launcher and not status.folder.ended.exists():
        status.leave_pending()


def _begin(attempt: Attempt, pod_dir: Path, fetcher: Fetcher | None) -> None:
    """Waits for room on the disk, and says so through `/status` meanwhile."""
    while True:
        try:
            if fetcher:
                fetcher.begin()
            install(pod_dir)
            attempt.begin()
            return
        except OSError as error:
            if not disk.means_full(error):
                raise
            attempt.status.record_failure(error)
        if _told_to_end(RETRY_SECONDS):
            write_termination_message(attempt.status.report())
            sys.exit(0)


def _repeat_for_pod(task: Task, current: Callable[[], Status]) -> None:
    """Through all attempts. Its errors are those of whichever the pod is in."""
    while True:
        current().repeat(task)
        time.sleep(POLL_SECONDS)


def _told_to_end(seconds: float) -> bool:
    """Waits at most that long for SIGTERM."""
    if sys.platform != "linux":
        sys.exit("The agent runs only on Linux.")
    # If the process was stopped past the timeout, CPython returns a signal's record that it never filled.
    received = signal.sigtimedwait({signal.SIGTERM}, seconds)
    return received is not None and received.si_signo == signal.SIGTERM


def _stand_in_for_launcher(config: Config, status: Status) -> None:
    """Until SIGTERM. Only our own end puts a refusal or a hang into the pod's status."""
    hangs = HangReporter(config, status)
    while not _told_to_end(1):
        hangs.keep_stacks()
        if status.now.fatal or (hangs.must_exit() and touch(status.folder.heard)):
            write_termination_message(status.report())
            sys.exit(1)
    hangs.keep_stacks(ended=True)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """An agent without one of its threads would look healthy and save nothing. The kubelet restarts it."""
    threading.__excepthook__(failure)
    sys.stderr.flush()
    os._exit(1)


if __name__ == "__main__":
    main()
