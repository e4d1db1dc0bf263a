"""Runs the agent until the kubelet ends it, which is after the trainer has exited."""

import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, write_termination_message
from keepstep_agent.config import Config
from keepstep_agent.evaluation import Courier
from keepstep_agent.install import install
from keepstep_agent.keeper import Keeper
from keepstep_agent.server import make_server
from keepstep_agent.state import POLL_SECONDS, State
from keepstep_agent.storage.store import Store


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # before any thread, so that all inherit it
    os.umask(0o022)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    config = Config.from_environment(os.environ)
    folder = AttemptFolder.from_environment()
    install(Path(os.environ[names.POD_DIR]), folder)
    state = State(folder.store_state)
    store = Store(config.store) if config.store else None
    evaluates = store and config.role == names.EVALUATOR
    work = Courier(folder, state, store) if store and evaluates else Keeper(config, folder, state, store)
    threading.excepthook = _crash
    for chore in work.chores:
        threading.Thread(target=state.repeat, args=[chore], daemon=True).start()
    threading.Thread(target=make_server(config, folder).serve_forever, daemon=True).start()

    signal.sigwait({signal.SIGTERM})
    # Without a launcher this is the last chance to commit, and the kubelet may cut it short.
    report = folder.report()
    write_termination_message(report)
    while not report.stored:
        time.sleep(POLL_SECONDS)
        report = folder.report()
    write_termination_message(report)


def _crash(failure: threading.ExceptHookArgs) -> None:
    """An agent without one of its threads would look healthy and save nothing. The kubelet restarts it."""
    threading.__excepthook__(failure)
    sys.stderr.flush()
    os._exit(1)


if __name__ == "__main__":
    main()
