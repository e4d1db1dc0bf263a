"""A job or a sweep in the cluster, and what can be done to it."""

import itertools
import os
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar, Generic, Literal, TypeVar

from keepstep.protocol.names import JOB_KIND, SWEEP_KIND
from keepstep.protocol.status import FINAL_PHASES, ConditionType, JobPhase
from keepstep_client.checkpoints import files
from keepstep_client.checkpoints.locating import locate
from keepstep_client.checkpoints.results import Results
from keepstep_client.errors import (
    ClusterError,
    FailedError,
    KeepstepError,
    MissingPrerequisiteError,
    NotFoundError,
    WaitTimeoutError,
)
from keepstep_client.kubectl import JOBS, SWEEPS, Json, Kubectl
from keepstep_client.logs import LogLine, Logs
from keepstep_client.status import JobStatus, Note, SweepStatus
from keepstep_client.submit.again import Earlier
from keepstep_client.submit.options import Options, as_options

S = TypeVar("S", JobStatus, SweepStatus)
Phase = Literal["Succeeded", "Running", "Suspended"]

# A wait outlasts an API server that is away for less.
OUTAGE_SECONDS = 300
_PAUSES = (0.25, 0.5, 0.5, 1, 1, 1, 1, 1, 1)
_LONGEST_PAUSE = 2
_LASTING = ("NotFound", "Forbidden", "NoCRD")


class Handle(Generic[S]):
    _plural: ClassVar[str]
    _kind: ClassVar[str]
    _read: Callable[[Json], S]

    def __init__(self, kubectl: Kubectl, name: str, storage_endpoint: str | None = None) -> None:
        self._kubectl, self.name, self._storage_endpoint = kubectl, name, storage_endpoint
        self._warned_of: set[Note] = set()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def status(self) -> S:
        try:
            return self._read(self._kubectl.get(self._plural, self.name))
        except NotFoundError:
            message = f"There is no {self._kind} {self.name} in namespace {self._kubectl.namespace}."
            raise NotFoundError(message, "NotFound") from None

    def wait(self, until: Phase = "Succeeded", *, timeout: float | None = None) -> S:
        """Returns once it is in that phase. One that has succeeded counts as having run.

        Each of its notes is raised as a warning when it appears.

        Raises:
            FailedError: It has failed.
            WaitTimeoutError: `timeout` seconds have passed.
            NotFoundError: It was deleted.
        """
        if (phase := str(until).capitalize()) not in ("Succeeded", "Running", "Suspended"):
            raise ValueError(f"until must be Succeeded, Running or Suspended, not {until!r}.")
        for status in self._follow(itertools.chain(_PAUSES, itertools.repeat(_LONGEST_PAUSE)), timeout):
            self._warn_of_notes(status)
            is_current = (
                status.raw.get("status", {}).get("observedGeneration") == status.raw["metadata"]["generation"]
            )
            if status.phase == JobPhase.FAILED:
                raise FailedError(f"{self.name} has failed: {status.message}")
            if status.phase == JobPhase.SUCCEEDED and phase == JobPhase.SUSPENDED:
                raise KeepstepError(f"{self.name} has succeeded, and will not be suspended.")
            if status.phase == JobPhase.SUCCEEDED or (status.phase == phase and is_current):
                return status
        raise WaitTimeoutError(f"After {timeout:g} s {self.name} is {status.phase}: {status.message}")

    def suspend(self) -> None:
        """Has it save and free its pods. `wait(until="Suspended")` waits for that."""
        self._edit({"suspend": True})

    def resume(self) -> None:
        self._edit({"suspend": False})

    def delete(self, *, wait: bool = True) -> None:
        """Its checkpoints stay. With `wait`, returns once its pods are gone."""
        self.status()
        options = ("--cascade=foreground",) if wait else ("--wait=false",)
        self._kubectl.run("delete", self._plural, *options, "--", self.name, seconds=None)

    def _warn_of_notes(self, status: S) -> None:
        for note in (each for each in status.notes if each not in self._warned_of):
            self._warned_of.add(note)
            warnings.warn(f"{self.name}: {note.message}", stacklevel=3)

    def _edit(self, spec: Json) -> None:
        if (status := self.status()).is_over:
            raise KeepstepError(f"{self.name} has {status.phase.lower()}, and no edit can change that.")
        self._kubectl.patch(self._plural, self.name, {"spec": spec})

    def _follow(self, pauses: Iterable[float], timeout: float | None = None) -> Iterator[S]:
        """Its status now and after each pause. Through an outage, that is the last one heard."""
        status, heard_at = self.status(), time.monotonic()
        uid = status.raw["metadata"]["uid"]
        give_up_at = float("inf") if timeout is None else heard_at + timeout
        for pause in pauses:
            yield status
            if (left := give_up_at - time.monotonic()) <= 0:
                return
            time.sleep(min(pause, left))
            try:
                status, heard_at = self._status_after(status), time.monotonic()
            except ClusterError as error:
                if error.reason in _LASTING or time.monotonic() - heard_at > OUTAGE_SECONDS:
                    raise
            if status.raw["metadata"]["uid"] != uid:
                raise NotFoundError(f"{self.name} was deleted, and another now has its name.", "NotFound")

    def _status_after(self, last: S) -> S:
        """A job may end and expire between two looks. Its events then say how it ended."""
        try:
            return self.status()
        except NotFoundError:
            if "ttlSecondsAfterFinished" not in last.raw["spec"]:
                raise
            for event in self._kubectl.events_of(last.raw):
                if (phase := event.get("reason")) in FINAL_PHASES:
                    said = {"reason": phase, "message": event["message"]}
                    running = {"type": ConditionType.RUNNING.value, "status": "False", **said}
                    status = {**last.raw.get("status", {}), "phase": phase, "conditions": [running]}
                    return self._read({**last.raw, "status": status})
            raise


class Job(Handle[JobStatus]):
    """Its results are its own, whatever later jobs have added to its run.

    They can still be read after it was deleted, if they are in the chart's storage.
    """

    _plural, _kind, _read = JOBS, JOB_KIND, JobStatus

    def scale(self, workers: int) -> None:
        """Saves, and goes on with so many workers. The result is then no longer exact."""
        self._edit({"roles": {"worker": {"replicas": workers}}})

    def rerun(self, arguments: Sequence[object] = (), **changes: Any) -> "Job":
        """Runs the project as it is now, from step 0. The keywords are `Client.submit`'s, for changes."""
        return self._again(Earlier.rerun, arguments, changes)

    def extend(self, arguments: Sequence[object] = (), **changes: Any) -> "Job":
        """Likewise, but goes on from the latest checkpoint, as for more epochs."""
        return self._again(Earlier.extend, arguments, changes)

    def finetune(self, arguments: Sequence[object] = (), **changes: Any) -> "Job":
        """Likewise, but as another job, which begins with the weights of this one's best checkpoint."""
        return self._again(Earlier.finetune, arguments, changes)

    def logs(
        self,
        *,
        slot: str | None = None,
        follow: bool = False,
        tail: int | None = None,
        agent: bool = False,
        attempt: int | None = None,
    ) -> Iterator[LogLine]:
        """The output of every pod and attempt, also of pods that are gone, and of a job that is.

        Args:
            slot: Only that of a role, or of one place such as "worker-1".
            follow: Go on through restarts, until the job ends.
            tail: At first, only so many of each slot's last lines.
            agent: That of Keepstep's sidecar instead.
            attempt: Only that of the attempt with this number.
        """
        logs = Logs(self._kubectl, self._store, slot, agent=agent, attempt=attempt)
        try:
            status = self.status()
        except NotFoundError as missing:
            yield from logs.of_deleted_job(missing, tail)
            return
        yield from logs.so_far(status, tail)
        if follow:
            yield from logs.as_they_come(self._follow(itertools.repeat(1)))

    def metrics(self) -> list[dict[str, Any]]:
        """All that was logged up to the latest checkpoint, a row for each log. `pandas.DataFrame` takes it.

        A row has `step` and `stage`, `epoch` at an epoch's end, and the metrics.
        """
        with self._store() as found:
            return found.history()

    def download(self, folder: str | os.PathLike[str], checkpoint: str = "Best") -> Path:
        """Fetches and verifies "Best", "Latest", an id, or with "Model" the export. `folder` must be new.

        The script's outputs come along, in `outputs`. "Outputs" fetches only those, and "Code" the code.
        """
        with self._store() as found:
            files.pull(found, checkpoint, Path(folder))
        return Path(folder)

    def load_model(self, checkpoint: str = "Best", **options: Any) -> Any:
        """What `keepstep.load` makes of a checkpoint, which is named as for `download`."""
        import keepstep

        with tempfile.TemporaryDirectory(prefix="keepstep-") as scratch:
            with self._store() as found:
                found.download(found.folder_of(checkpoint), Path(scratch, "model"))
            try:
                return keepstep.load(Path(scratch, "model"), **options)
            except ModuleNotFoundError as error:
                if error.name not in ("keras", "tensorflow"):
                    raise
                raise MissingPrerequisiteError(
                    "Loading a model takes TensorFlow and Keras: install them."
                ) from None

    def _again(self, how: Callable[[Earlier, Options], Json], arguments: object, changes: Options) -> "Job":
        options = as_options({"arguments": arguments, **changes})
        created = how(Earlier.named(self.name, self._kubectl, self._storage_endpoint), options)
        return Job(self._kubectl, created["metadata"]["name"], self._storage_endpoint)

    def _store(self) -> AbstractContextManager[Results]:
        return locate(self.name, self._kubectl, self._storage_endpoint)


class Sweep(Handle[SweepStatus]):
    _plural, _kind, _read = SWEEPS, SWEEP_KIND, SweepStatus

    def best(self) -> Job:
        """The job of the best trial so far. The sweep's notes are raised as warnings."""
        self._warn_of_notes(status := self.status())
        if (trial := status.best) is None:
            raise KeepstepError(f"No trial of {self.name} has a result.")
        return Job(self._kubectl, trial.job, self._storage_endpoint)
