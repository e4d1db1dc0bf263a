"""The agent's side of `keepstep.protocol.cache`. An entry is in the store once its manifest is."""

import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from keepstep.protocol.cache import DATASETS, PACKAGES, Cache, Entry
from keepstep.protocol.folder import MANIFEST, write_text
from keepstep.protocol.project import ProjectFolder
from keepstep_agent.config import Config
from keepstep_agent.project.leases import Lease
from keepstep_agent.storage import layout, open_store, transfer
from keepstep_agent.storage.errors import NewerFormatError, UnsoundError
from keepstep_agent.storage.files import list_files, open_file
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.store import Store

IDLE_SECONDS = 0.1
# Between two looks at the store, while a pod builds.
WAIT_SECONDS = 0.5

_NAME = re.compile(rf"({DATASETS}|{PACKAGES})(/\w[\w.-]{{0,127}}){{1,2}}", re.ASCII)


class CacheKeeper:
    def __init__(self, config: Config, pod_dir: Path) -> None:
        self._cache = Cache(pod_dir)
        self._inputs_digest = ProjectFolder(pod_dir).inputs_digest if config.inputs else None
        places = {DATASETS: config.shared, PACKAGES: config.run}
        self._stores = {kind: open_store(place) for kind, place in places.items() if place}
        self._leases: dict[str, Lease] = {}
        # Each builder has a subfolder, so that their files never mix.
        self._own = f"files-{secrets.token_hex(4)}"

    def serve(self) -> float:
        wanted = {entry.name: entry for entry in self._requests()}
        for name in self._leases.keys() - wanted.keys():
            self._end_turn(Entry(self._cache, name))
        for entry in wanted.values():
            if store := self._stores.get(entry.name.partition("/")[0]):
                self._serve(entry, store)
            elif entry.built.exists():  # a job without storage, each of whose pods builds for itself
                self._hand_back(entry)
            else:
                entry.turn.touch()
        return WAIT_SECONDS if any(not each.ready.exists() for each in wanted.values()) else IDLE_SECONDS

    def _requests(self) -> Iterator[Entry]:
        for key in os.listdir(self._cache.requests):
            with suppress(FileNotFoundError), open_file(self._cache.requests, key) as request:
                entry = Entry(self._cache, request.read(512).decode(errors="replace"))
                is_open = entry.is_wanted() and not (entry.ready.exists() or entry.error.exists())
                if is_open and entry.request.name == key and _NAME.fullmatch(entry.name):
                    yield entry

    def _serve(self, entry: Entry, store: Store) -> None:
        folder = f"{layout.CACHE}/{entry.name}"
        # What was built from other data must not pass for this job's.
        if self._inputs_digest and entry.name.startswith(DATASETS):
            folder += f"/inputs-{self._inputs_digest.read_text()}"
        lease = self._leases.setdefault(entry.name, Lease(store, folder))
        # A builder may commit and give up its lease between two of these requests.
        content = store.read(f"{folder}/{MANIFEST}")
        if content is None and not entry.built.exists() and lease.acquire():
            content = store.read(f"{folder}/{MANIFEST}")
            if content is None:
                entry.turn.touch()
        if content is not None:
            self._download(entry, store, folder, content)
        elif entry.built.exists() and self._commit(store, folder, entry.built):
            self._hand_back(entry)

    def _commit(self, store: Store, folder: str, source: Path) -> bool:
        """False if a manifest was there first."""
        files = [transfer.upload(store, f"{folder}/{self._own}", source, path) for path in list_files(source)]
        manifest = Manifest(0, 0, round(time.time(), 3), False, files, subfolder=self._own)
        return store.create(f"{folder}/{MANIFEST}", manifest.encode())

    def _download(self, entry: Entry, store: Store, folder: str, content: bytes) -> None:
        self._end_turn(entry)
        try:
            manifest = Manifest.decode(content)
            if entry.built.exists() and manifest.subfolder != self._own:
                store.remove_folder(f"{folder}/{self._own}")
            shutil.rmtree(entry.built, ignore_errors=True)
            transfer.restore(store, folder, manifest, entry.ready)
        except (UnsoundError, NewerFormatError) as error:
            cure = "Delete that folder, and it is built again."
            write_text(entry.error, f"Cannot read {store.url}/{folder}: {str(error).rstrip('.')}. {cure}")

    def _hand_back(self, entry: Entry) -> None:
        self._end_turn(entry)
        entry.built.rename(entry.ready)

    def _end_turn(self, entry: Entry) -> None:
        entry.turn.unlink(missing_ok=True)
        if lease := self._leases.pop(entry.name, None):
            lease.release()
