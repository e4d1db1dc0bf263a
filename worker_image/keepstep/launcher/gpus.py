"""Checks for any script, without importing a framework, that the pod's GPUs are there."""

from __future__ import annotations

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from keepstep.launcher.process import RefusalError, say
from keepstep.protocol.gpus import DRIVER, MOUNTED_DRIVER, Driver, Grant
from keepstep.protocol.records import Refusal

# A driver that takes longer is left to the script, and to hang detection.
TIMEOUT_SECONDS = 60
_ASK = """\
import sys
sys.path.insert(0, sys.argv[1])
from keepstep.protocol.gpus import Driver
print(Driver.ask().to_json())
"""


class GpuCheck:
    """Once for a pod, and beside the wait for the other pods, since a driver can take seconds to start."""

    def __init__(self, command: Sequence[str]) -> None:
        self._refusal: str | None = None
        self._thread = threading.Thread(target=self._check, args=[command], daemon=True)
        try:
            self._grant = Grant.from_environment()
        except ValueError as error:
            self._refusal = str(error)
            return
        if self._grant.expected:
            _put_driver_on_path()
            self._thread.start()
        if self._grant.expected < self._grant.given:
            say(self._grant.choice(self._grant.expected))

    def has_passed(self) -> bool:
        """False while the driver is being asked. Raises `RefusalError` if no script should be started."""
        if self._thread.is_alive():
            return False
        if self._refusal:
            raise RefusalError(self._refusal, Refusal.NO_GPU)
        return True

    def _check(self, command: Sequence[str]) -> None:
        if (driver := _ask_driver()) is None or (fault := driver.fault(self._grant)) is None:
            return
        message = self._grant.shortage("CUDA", driver.gpus, fault)
        is_python = PurePosixPath(command[0]).name.rstrip("0123456789.") == "python"
        if is_python or not (driver.has_device_files or driver.gpus):
            self._refusal = message
        else:
            # A shell may yet run ldconfig, or set the library path and CUDA_VISIBLE_DEVICES.
            say(f"{message} The command is started, since it may see to that itself.")


def _put_driver_on_path() -> None:
    """Last, and only if nothing else provides it, so that the image's own choices stand."""
    if (MOUNTED_DRIVER / DRIVER).exists():
        try:
            ctypes.CDLL(DRIVER)
        except OSError:
            folders = (os.environ.get("LD_LIBRARY_PATH"), str(MOUNTED_DRIVER))
            os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


def _ask_driver() -> Driver | None:
    """In a process of its own, which a broken driver may hang or crash, and which then holds no memory."""
    command = [sys.executable, "-IS", "-c", _ASK, str(Path(__file__).parents[2])]
    try:
        said = subprocess.run(command, stdout=subprocess.PIPE, timeout=TIMEOUT_SECONDS).stdout
        return Driver.from_json(said.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, IndexError, ValueError):
        say("NVIDIA's driver gave no answer, so the pod's GPUs are not checked.")
        return None
