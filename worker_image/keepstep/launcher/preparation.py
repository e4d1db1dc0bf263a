"""Gets a pod ready for its first script: waits for the inputs, unpacks the code, and installs packages."""

from __future__ import annotations

import os
import tarfile
import threading
import time
from pathlib import Path

from keepstep.launcher import packages
from keepstep.launcher.archives import unpack
from keepstep.launcher.process import LogTail, RefusalError
from keepstep.protocol import names
from keepstep.protocol.cache import CacheError
from keepstep.protocol.project import ProjectFolder
from keepstep.protocol.records import Refusal

POLL_SECONDS = 0.05


class Preparation:
    """Once for a pod, and beside the wait for the other pods."""

    def __init__(self, pod_dir: Path) -> None:
        self._pod_dir, self._folder = pod_dir, ProjectFolder(pod_dir)
        self._code = Path(code) if (code := os.environ.get(names.CODE_DIR)) else None
        self._failure: Exception | None = None
        # The installer's output.
        self.tail = LogTail()
        self.is_done = not (self._code or names.INPUT_DIR in os.environ)
        if not self.is_done:
            threading.Thread(target=self._prepare, daemon=True).start()

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure

    def restore_code(self) -> None:
        """Undoes what an earlier script has done to the files that were shipped."""
        if self._code:
            unpack(self._folder.archive, self._code)

    def _prepare(self) -> None:
        while not self._folder.fetched.exists():
            time.sleep(POLL_SECONDS)
        try:
            if self._code:
                self._set_up(self._code)
            self.is_done = True
        except (packages.InstallError, CacheError) as error:
            message = f"Cannot install the requirements. {error}"
            self._failure = RefusalError(message, Refusal.REQUIREMENTS_FAILED)
        except tarfile.TarError as error:
            self._failure = RefusalError(f"Cannot unpack the code: {error}.", Refusal.CODE_UNAVAILABLE)
        except Exception as error:  # such as a full disk, which the next pod may not have
            self._failure = error

    def _set_up(self, code: Path) -> None:
        self.restore_code()
        if requirements := os.environ.get(names.REQUIREMENTS):
            if not (code / requirements).is_file():
                raise packages.InstallError(f"The code has no file {requirements}.")
            packages.install(code / requirements, self._pod_dir, self.tail)
        # If src is itself a package, its modules must not hide installed ones of the same names.
        has_src_layout = (code / "src").is_dir() and not (code / "src/__init__.py").exists()
        roots = [str(code), *[str(code / "src")] * has_src_layout]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))
        self._folder.prepared.touch()
