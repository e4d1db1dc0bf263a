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
from keepstep_agent.keeper import Keeper, keep_nothing
from keepstep_agent.server import make_server
from keepstep_agent.state import POLL_SECONDS, Chore, State
from keepstep_agent.storage import open_store


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})  # before any thread, so that all inherit it
    os.umask(0o022)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    config = Config.from_environment(os.environ)
    folder = AttemptFolder.from_environment()
    install(Path(os.environ[names.POD_DIR]), folder)
    state = State(folder)
    threading.excepthook = _crash
    for chore in _chores(config, folder, state):
        threading.Thread(target=state.repeat, args=[chore], daemon=True).start()
    threading.Thread(target=make_server(config, folder).serve_forever, daemon=True).start()

    while not signal.sigtimedwait({signal.SIGTERM}, 1):
        if state.now.fatal and not config.has_launcher:
            # With no launcher to say it, only our own end puts the refusal into the pod's status.
            write_termination_message(folder.report())
            sys.exit(1)
    # Without a launcher this is the last chance to commit, and the kubelet may cut it short.
    state.terminating = True
    told = None
    while not (told and (told.stored or told.refusal)):
        if (report := folder.report()) != told:
            write_termination_message(told := report)
        time.sleep(POLL_SECONDS)


def _chores(config: Config, folder: AttemptFolder, state: State) -> list[Chore]:
    if config.run is None:
        return [lambda: keep_nothing(folder, state)]
    work = Courier if config.role == names.EVALUATOR else Keeper
    return work(config, folder, state, open_store(config.run)).chores


def _crash(failure: threading.ExceptHookArgs) -> None:
    """An agent without one of its threads would look healthy and save nothing. The kubelet restarts it."""
    threading.__excepthook__(failure)
    sys.stderr.flush()
    os._exit(1)


if __name__ == "__main__":
    main()
