"""A job's checkpoints, models and metrics, in a run that several jobs may have written to."""

import json
import math
import tempfile
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import HISTORY, MANIFEST
from keepstep.protocol.names import BEST
from keepstep.protocol.records import Goal, Score
from keepstep.protocol.status import FINAL_PHASES
from keepstep_agent.storage import layout, transfer
from keepstep_agent.storage.catalog import Catalog, Contents, list_checkpoints
from keepstep_agent.storage.claims import Claim, all_claims
from keepstep_agent.storage.errors import UnsoundError
from keepstep_agent.storage.jobs import job_records
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.manifest import MIRROR, Manifest
from keepstep_agent.storage.store import Store
from keepstep_client.checkpoints.folders import new_folder
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json

MODEL = "Model"
Meter = Callable[[str, Manifest], AbstractContextManager[transfer.Progress]]


def unmetered(label: str, manifest: Manifest) -> AbstractContextManager[transfer.Progress]:
    return nullcontext(lambda _: None)


@dataclass(frozen=True)
class Results:
    """Those of one job, or without a name those of the whole run."""

    store: Store
    name: str | None = None
    # None if it was deleted.
    job: Json | None = None
    # The checkpoint's or model's folder, if the user's URL was of one.
    folder: str | None = None
    location: Location | None = None

    def folder_of(self, wanted: str) -> str:
        """Of Latest, Best, Model or an id."""
        if (wanted := wanted.capitalize()) == MODEL:
            return self._model()
        checkpoint = self.find(wanted)
        if self._is_of_a_job and not self.is_own(checkpoint.writer) and not CheckpointId.parse(wanted):
            maker = self.makers.get(checkpoint.writer, "")
            warnings.warn(f"{checkpoint} is from before {self.name}: the job {maker} made it.", stacklevel=1)
        return checkpoint.folder

    def find(self, wanted: str) -> CheckpointId:
        named = self._named("bestCheckpoint") if wanted == BEST else CheckpointId.parse(wanted)
        contents = Catalog(self.store).read() if named else self.contents()
        try:
            return contents.find(str(named or wanted))
        except LookupError as error:
            advice = " Give the job an objective, or take Latest." if wanted == BEST and not named else ""
            raise KeepstepError(f"{self._where}, {error}.{advice}") from None

    def contents(self) -> Contents:
        """The run as the job left it."""
        contents = Catalog(self.store, self.objective).read()
        try:
            return self._without_later_jobs(contents) if self._is_of_a_job else contents
        except LookupError as error:
            advice = "`keepstep checkpoints list` shows what is left, to be named by its id."
            raise KeepstepError(f"{self._where}, {error}. {advice}") from None

    def history(self) -> list[dict[str, Any]]:
        """Empty before the first checkpoint."""
        store, checkpoints = self.store, self.contents().checkpoints
        if not checkpoints:
            return []
        try:
            files = self.read(checkpoints[newest := max(checkpoints)], HISTORY)
        except UnsoundError as error:
            raise KeepstepError(f"Cannot read {store.url}/{newest.folder}: {error}.") from None
        if not files:
            raise KeepstepError(f"{store.url} has no metrics, since its script does not use the library.")
        return [_row(json.loads(line)) for line in files[HISTORY].splitlines()]

    def read(self, manifest: Manifest, *paths: str) -> dict[str, bytes]:
        """Those of these files that the checkpoint has. Raises `UnsoundError` if one is damaged."""
        files = [each for each in manifest.files if each.path in paths]
        with tempfile.TemporaryDirectory(prefix="keepstep-") as scratch:
            part = Path(scratch, "part")
            transfer.restore(self.store, manifest.id.folder, replace(manifest, files=files), part)
            return {each.path: (part / each.path).read_bytes() for each in files}

    def download(self, folder: str, target: Path, meter: Meter = unmetered) -> None:
        with new_folder(target, f"{self.store.url}/{folder}") as whole:
            manifest, stored = transfer.require_manifest(self.store, folder), whole.with_name("stored")
            with meter(folder, manifest) as advance:
                transfer.restore(self.store, folder, manifest, stored, advance)
            (stored / MIRROR if manifest.mirrored else stored).rename(whole)

    @property
    def is_live(self) -> bool:
        """A job is known to be using the run."""
        return self.job is not None and self.job["status"]["phase"] not in FINAL_PHASES

    @property
    def objective(self) -> Score | None:
        """That of the job's spec, as a score without metrics."""
        spec = self.job["spec"].get("objective") if self.job else None
        return Score({}, spec["metric"], spec.get("goal", Goal.MINIMIZE)) if spec else None

    def is_own(self, writer: int) -> bool:
        return not self._is_of_a_job or writer in self._own_writers

    @property
    def whole(self) -> "Results":
        """Those of all the run's jobs."""
        return replace(self, name=None, job=None)

    def is_later(self, writer: int) -> bool:
        """Whether that is a job's which went on after this one."""
        return self._is_of_a_job and writer > max(self._own_writers, default=0)

    @cached_property
    def record(self) -> Json | None:
        """The job, or what the run has kept of it. Of a whole run, that is its last job."""
        if self.job:
            return self.job
        records, uid = job_records(self.store), self.job_uid
        return next((each for each in reversed(records) if uid in (None, each["metadata"]["uid"])), None)

    @property
    def job_uid(self) -> str | None:
        """Likewise. None if no attempt of any has started."""
        if self.job:
            return str(self.job["metadata"]["uid"])
        return next((each.job_uid for each in reversed(self._claims) if self.is_own(each.writer)), None)

    @cached_property
    def makers(self) -> dict[int, str]:
        """The name of each writer's job."""
        return {each.writer: each.job for each in self._claims}

    def _without_later_jobs(self, contents: Contents) -> Contents:
        if last := self._named("checkpoint"):
            return contents.up_to(last)
        last_writer = max(self._own_writers, default=math.inf)
        if (successor := next((each for each in self._claims if each.writer > last_writer), None)) is None:
            return contents if self._own_writers else Contents()
        # Where the next job began is where this one had come to, but for checkpoints that cannot resume.
        if successor.resume:
            contents.up_to(successor.resume)
        stored = [each for each in contents.checkpoints if each.writer <= last_writer]
        return contents.up_to(max(stored)) if stored else Contents()

    def _model(self) -> str:
        exported = [each for each in models(self.store) if MANIFEST in self.store.children(each)]
        if own := [each for each in exported if self.is_own(_id_in(each).writer)]:
            return own[-1]
        if not exported:
            raise KeepstepError(f"There is no model in {self.store.url}.")
        maker = self.makers.get(_id_in(exported[-1]).writer, "")
        raise KeepstepError(
            f"{self.name} has exported no model. The job {maker} has, in the same run: "
            f"{self.store.url}/{exported[-1]}"
        )

    def _named(self, field: str) -> CheckpointId | None:
        """By the status of a job that is over. That of one which trains lags behind the store."""
        status = self.job["status"] if self.job else {}
        is_over = status.get("phase") in FINAL_PHASES
        return _id_in(status[field]["url"]) if is_over and field in status else None

    @property
    def _where(self) -> str:
        return f"For {self.name} in {self.store.url}" if self._is_of_a_job else f"In {self.store.url}"

    @property
    def _is_of_a_job(self) -> bool:
        """A name that is no job's may be a run's."""
        return self.job is not None or bool(self.name and self._own_writers)

    @cached_property
    def _own_writers(self) -> set[int]:
        namesakes = [each.job_uid for each in self._claims if each.job == self.name]
        uid = self.job["metadata"]["uid"] if self.job else next(reversed(namesakes), None)
        return {each.writer for each in self._claims if each.job_uid == uid}

    @cached_property
    def _claims(self) -> list[Claim]:
        return all_claims(self.store)


def models(store: Store) -> list[str]:
    return [layout.model_folder(each) for each in list_checkpoints(store, layout.MODELS)]


def _id_in(path: str) -> CheckpointId:
    if (name := CheckpointId.parse(path.rpartition("/")[2])) is None:
        raise KeepstepError(f"{path} names no checkpoint.")
    return name


def _row(entry: dict[str, Any]) -> dict[str, Any]:
    position = {name: entry[name] for name in ("step", "stage", "epoch") if name in entry}
    return {**position, **{name: _number(each) for name, each in entry["metrics"].items()}, **position}


def _number(value: Any) -> Any:
    """NaN and the infinities are stored as text."""
    return list(map(_number, value)) if isinstance(value, list) else float(value)
