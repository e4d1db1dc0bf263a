"""Stores the files that the script writes into its folder for outputs, as they come and change."""

import json
import os
import stat
import threading
import time
from contextlib import suppress

from keepstep.protocol.folder import write_text
from keepstep.protocol.project import OUTPUTS, ProjectFolder
from keepstep_agent.status import Status
from keepstep_agent.storage import layout
from keepstep_agent.storage.errors import LockedError
from keepstep_agent.storage.files import list_files
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import upload

LOOK_SECONDS = 15
# A file that changed more recently may be half written.
SETTLE_SECONDS = 2

# The attempts of a pod that stays share the folder, and one's upload may outlast it.
_lock = threading.Lock()


class OutputFiles:
    def __init__(self, status: Status, store: Store) -> None:
        self._status, self._store, self._folder = status, store, ProjectFolder(status.folder.pod_dir)
        self._first_look_at = time.monotonic() + LOOK_SECONDS

    def look(self) -> float:
        """While a trainer's script runs."""
        now = self._status.now
        if now.writer and now.pending and time.monotonic() >= self._first_look_at:
            self.store(now.writer, str(now.rank), is_last=False)
        return LOOK_SECONDS

    def store(self, writer: int, pod: str, *, is_last: bool) -> None:
        """Only what has changed since this pod last stored it, in whichever attempt."""
        with _lock:
            # By its path, the folder of the run that has a file, and its size and time then.
            stored: dict[str, list[str | int]] = {}
            with suppress(FileNotFoundError):
                stored = json.loads(self._folder.stored_outputs.read_bytes())
            before = dict(stored)
            try:
                self._update(stored, f"{layout.OUTPUTS}/{writer:06d}/{pod}", is_last)
            finally:
                if stored != before:
                    write_text(self._folder.stored_outputs, json.dumps(stored))

    def _update(self, stored: dict[str, list[str | int]], folder: str, is_last: bool) -> None:
        source = self._folder.outputs
        files = self._list()
        for path in stored.keys() - files.keys():
            self._remove(f"{stored[path][0]}/{path}")
            del stored[path]
        for path, about in files.items():
            version = [about.st_size, about.st_mtime_ns]
            is_due = is_last or abs(time.time() - about.st_mtime) > SETTLE_SECONDS
            if not (stat.S_ISREG(about.st_mode) and path.isprintable()):
                self._status.warn(f"The output {path!r} is not stored: it is a link, or its name is no text.")
            elif is_due and stored.get(path, [folder])[1:] != version:
                try:
                    upload(self._store, folder, source, path, self._status.meter(f"{folder}/{path}"))
                except FileNotFoundError:
                    continue
                except LockedError:
                    self._status.warn(
                        f"The output {path} stays as it was, since {self._store.url} is locked."
                    )
                # An earlier attempt's copy would come back once the script has deleted the file.
                if (earlier := stored.get(path, [folder])[0]) != folder:
                    self._remove(f"{earlier}/{path}")
                stored[path] = [folder, *version]

    def _list(self) -> dict[str, os.stat_result]:
        try:
            return list_files(self._folder.outputs, changing=True)
        except FileNotFoundError:
            return {}
        except NotADirectoryError:
            self._status.warn(f"No outputs are stored, since the script has made {OUTPUTS} a link or a file.")
            return {}

    def _remove(self, path: str) -> None:
        with suppress(LockedError):
            self._store.remove(path)
