"""A new job from an earlier one: with what that was given, and with the project's files as they are now."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.status import FINAL_PHASES
from keepstep_agent.storage import layout
from keepstep_client.checkpoints.locating import locate
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import JOBS, Json, Kubectl
from keepstep_client.manifests import job_name_like
from keepstep_client.status import JobStatus
from keepstep_client.submit.building import SWEPT
from keepstep_client.submit.options import Options, combine
from keepstep_client.submit.sending import send
from keepstep_client.submit.submission import Submission

_IN_STATUS = {names.LATEST: "checkpoint", names.BEST: "bestCheckpoint"}


@dataclass(frozen=True)
class Earlier:
    _kubectl: Kubectl
    _endpoint: str | None
    # By which the user has named it, which may be its run's name or URL.
    _target: str
    # It has no status if it was deleted.
    _job: Json
    _run: str | None

    @classmethod
    def named(cls, target: str, kubectl: Kubectl, endpoint: str | None) -> "Earlier":
        if job := None if "/" in target else kubectl.find(JOBS, target):
            run = _run_of(job)
        else:
            with locate(target, kubectl, endpoint) as found:
                job, run = found.record or {"spec": {}}, found.store.url.rpartition("/")[2]
        if "submission" not in job["spec"].get("code", {}):
            raise KeepstepError(
                f"{target} was not made by this release's `keepstep submit`, so its flags are not known. "
                "Submit it with --replace, --run or --warm-start instead."
            )
        return cls(kubectl, endpoint, target, job, run)

    def rerun(self, given: Options) -> Json:
        """From step 0, in a new run."""
        return send(
            self._options(given, self._in_its_place(given)), Submission, self._kubectl, self._endpoint
        )

    def extend(self, given: Options) -> Json:
        """From its latest checkpoint, in its run."""
        if "run" in given or "warm_start" in given:
            raise KeepstepError(
                "extend goes on in the job's own run, so it takes neither run nor warm-start."
            )
        options = self._options(given, {**self._in_its_place(given), "run": self._run})
        self._require_free_run(but_for=options["name"])
        self._checkpoint(names.LATEST)

        def amend(spec: Json) -> None:
            spec.pop("warmStart", None)  # whose source may be gone, and is no longer needed
            spec["checkpoints"] |= self._storage

        return send(options, Submission, self._kubectl, self._endpoint, amend)

    def finetune(self, given: Options) -> Json:
        """From the weights of its best checkpoint, in a new run. One that trains is waited for."""
        if "warm_start" in given:
            raise KeepstepError("finetune begins with the job's own weights, so it takes no warm-start.")
        wanted = given.get("warm_start_checkpoint") or self._best_or_latest()
        if self._is_live:
            source = {"warm_start": self._name, "warm_start_checkpoint": wanted}
        else:  # by its id, which neither a later job in the run nor one of that name can change
            source = {"warm_start": f"run/{self._run}", "warm_start_checkpoint": self._checkpoint(wanted)}
        given = {name: each for name, each in given.items() if name != "warm_start_checkpoint"}
        options = self._options(given, {**source, "name": job_name_like(f"{self._name}-tuned")})

        def amend(spec: Json) -> None:
            spec["warmStart"] |= {} if self._is_live else self._storage

        return send(options, Submission, self._kubectl, self._endpoint, amend)

    def _options(self, given: Options, own: Options) -> Options:
        spec = self._job["spec"]
        remembered = json.loads(spec["code"]["submission"])
        swept = {"parameters": {name: spec["parameters"][name] for name in remembered.pop(SWEPT, ())}}
        # The requirements move with the project.
        needs, before = Path(remembered.get("requirements", "")), _folder_of(remembered["code"])
        if "code" in given and needs.is_relative_to(before):
            remembered["requirements"] = str(_folder_of(given["code"]) / needs.relative_to(before))
        options = combine(combine(combine(remembered, swept), own), given)
        if not Path(options["code"]).exists():
            raise KeepstepError(
                f"{self._name} was submitted from {options['code']}, which is not here. Say with --code "
                f"where it is, or fetch it with `keepstep checkpoints pull {self._target} FOLDER --code`."
            )
        return options

    def _in_its_place(self, given: Options) -> Options:
        """A job that has ended makes way unasked, since its run stays. A trial belongs to its sweep."""
        is_trial = SWEPT in json.loads(self._job["spec"]["code"]["submission"])
        name = given.get("name") or (job_name_like(f"{self._name}-again") if is_trial else self._name)
        return {"name": name, "replace": name == self._name and "status" in self._job and not self._is_live}

    def _best_or_latest(self) -> str:
        if "objective" in self._job["spec"] or "bestCheckpoint" in self._job.get("status", {}):
            return names.BEST
        if "status" not in self._job:  # its script may have had an objective
            with locate(self._target, self._kubectl, self._endpoint) as found:
                if found.contents().ranking:
                    return names.BEST
        warnings.warn(f"{self._name} has no objective, so its latest checkpoint is taken.", stacklevel=1)
        return names.LATEST

    def _require_free_run(self, *, but_for: str) -> None:
        """The later of two jobs would take the run from the other."""
        for job in map(JobStatus, self._kubectl.items(JOBS)):
            if _run_of(job.raw) == self._run and not job.is_over and job.name != but_for:
                raise KeepstepError(f"{job.name} still uses the run {self._run}. Wait for it, or delete it.")

    def _checkpoint(self, wanted: str) -> str:
        """Its id. A job that found none would begin at step 0."""
        wanted, has_reached_the_store = wanted.capitalize(), False
        try:
            with locate(self._target, self._kubectl, self._endpoint) as found:
                found.store.children(layout.CHECKPOINTS)
                has_reached_the_store = True
                return str(found.find(wanted))
        except KeepstepError:
            # Only the pods may have a way into the store, and then their last word must do.
            known = self._job.get("status", {}).get(_IN_STATUS.get(wanted))
            if has_reached_the_store or not known:
                raise
            return str(known["url"].rpartition("/")[2])

    @property
    def _name(self) -> str:
        return str(self._job["metadata"]["name"])

    @property
    def _is_live(self) -> bool:
        return (
            "resourceVersion" in self._job["metadata"]
            and self._job.get("status", {}).get("phase") not in FINAL_PHASES
        )

    @property
    def _storage(self) -> Json:
        """The run's, which need no longer be the chart's."""
        storage = self._job.get("status", {}).get("storage") or self._job["spec"]["checkpoints"].get(
            "storage"
        )
        return {"storage": storage} if storage else {}


def _folder_of(code: str) -> Path:
    """It may no longer exist."""
    return Path(code).parent if code.endswith(".py") else Path(code)


def _run_of(job: Json) -> str | None:
    return job.get("status", {}).get("run", {}).get("url", "").rpartition("/")[2] or None
