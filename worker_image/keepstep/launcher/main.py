"""The launcher goes from attempt to attempt, for as long as the operator keeps its pod."""

from __future__ import annotations

import shutil
import signal
import sys
from collections.abc import Sequence

from keepstep.launcher.attempt import Attempt
from keepstep.launcher.gpus import GpuCheck
from keepstep.launcher.preparation import Preparation
from keepstep.launcher.process import say
from keepstep.launcher.standby import StandbyScript
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder
from keepstep.protocol.presence import show_presence


def launch(command: Sequence[str]) -> int:
    signals: list[int] = []
    signal.signal(signal.SIGTERM, lambda number, _: signals.append(number))
    folder = AttemptFolder.from_environment()
    show_presence(folder.pod_dir)
    gpus = GpuCheck(command)
    preparation = Preparation(folder.pod_dir)
    standby = StandbyScript(command, folder.pod_dir, preparation.restore_code)
    while True:
        attempt = Attempt(command, folder, standby, gpus, preparation, terminated=lambda: bool(signals))
        attempt.run()
        if (successor := attempt.await_successor()) is None:
            standby.cancel()
            return attempt.report()
        folder = successor
        say(f"{names.NEXT_ATTEMPT_WORDS} {folder.attempt}.")
        for earlier in folder.earlier():
            # The agent removes the rest, and this is what only its owner can.
            for private in earlier.path.glob(".*"):
                shutil.rmtree(private, ignore_errors=True)


def main() -> None:
    sys.exit(launch(sys.argv[1:]))
