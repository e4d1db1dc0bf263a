"""Brings the job's code and inputs into the pod, once for all its attempts."""

import io
from contextlib import suppress
from pathlib import Path

from keepstep.protocol.folder import write_text
from keepstep.protocol.project import ProjectFolder
from keepstep.protocol.records import Refusal
from keepstep_agent.config import Config
from keepstep_agent.project import inputs
from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.errors import FatalError, LockedError, MissingError, UnsoundError
from keepstep_agent.storage.snapshots import save_snapshot, store_snapshot
from keepstep_agent.storage.store import Store

FOR_EVER = 10**7


class Fetcher:
    def __init__(self, config: Config, pod_dir: Path) -> None:
        self._config, self._folder = config, ProjectFolder(pod_dir)
        self._run = config.run and open_store(config.run)

    def begin(self) -> None:
        """Before the pod passes for ready."""
        if not self._folder.activity.exists():
            self._tell("downloads the code" if self._config.code_sha256 else "lists the inputs")

    def fetch(self) -> float:
        config, folder = self._config, self._folder
        if not folder.fetched.exists():
            if config.code_sha256 and not folder.archive.exists():
                self._fetch_code(config.code_sha256)
            if self._run:
                self._leave_record(self._run)
            if config.inputs:
                assert self._run, "the operator refuses inputs without storage"
                self._tell("lists the inputs")
                inputs.download(config, self._run, folder, self._tell)
            if config.code_sha256:
                self._tell("installs the requirements" if config.has_requirements else "unpacks the code")
            else:
                folder.prepared.touch()
            folder.fetched.touch()
        return FOR_EVER

    def _fetch_code(self, sha256: str) -> None:
        file, path = self._config.code_file, layout.code_path(sha256)
        where = "its ConfigMap"
        try:
            if file:
                save_snapshot([file.read_bytes()], sha256, self._folder.archive)
            else:
                assert self._config.shared, "the operator refuses such code without storage"
                store = open_store(self._config.shared)
                where = f"{store.url}/{path}"
                save_snapshot(store.stream(path), sha256, self._folder.archive)
        except (MissingError, UnsoundError) as error:
            why = error if isinstance(error, UnsoundError) else "it is not there"
            message = f"Cannot get the job's code from {where}: {why}. Submit the job again."
            raise FatalError(message, Refusal.CODE_UNAVAILABLE) from None

    def _leave_record(self, run: Store) -> None:
        """What the run is made with, since the job and its ConfigMap may be deleted."""
        config, path = self._config, layout.job_path(self._config.job_uid)
        if config.job_record and run.read(path) != (content := config.job_record.encode()):
            if config.code_sha256 and config.code_file:
                store_snapshot(run, config.code_sha256, self._folder.archive)
            with suppress(LockedError):  # which keeps the spec as it first was
                run.upload(path, io.BytesIO(content), len(content))

    def _tell(self, activity: str) -> None:
        write_text(self._folder.activity, activity)
