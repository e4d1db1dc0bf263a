"""Past runs: what each was made with and has come to, whether or not its job still exists."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone

from keepstep.protocol.folder import MANIFEST, RECORD
from keepstep.protocol.names import SWEEP_LABEL
from keepstep.protocol.records import Score
from keepstep.protocol.status import FINAL_PHASES, JobPhase
from keepstep_agent.storage import layout, open_store, pruning
from keepstep_agent.storage.catalog import list_checkpoints
from keepstep_agent.storage.errors import FatalError
from keepstep_agent.storage.jobs import job_records
from keepstep_agent.storage.manifest import Manifest
from keepstep_client.checkpoints.locating import of_each_run
from keepstep_client.checkpoints.results import Results, models
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.status import parse_time

# The claims go last, so that a deletion which is cut off leaves what still passes for a run.
_FOLDERS = (
    *(layout.CHECKPOINTS, layout.FILES, layout.MODELS, layout.SCORES, layout.PARTS, layout.OUTPUTS),
    *(layout.TENSORBOARD, layout.STACKS, layout.LOGS, layout.CACHE, layout.CODE, layout.INPUTS, layout.JOBS),
    layout.WRITERS,
)


@dataclass(frozen=True)
class RunSummary:
    name: str
    url: str
    # The names of the jobs that have used it, oldest first.
    jobs: list[str] = field(default_factory=list)
    # The last job's. None if it was deleted.
    phase: str | None = None
    # Of the latest checkpoint, or without one of the job's creation.
    time: datetime | None = None
    step: int | None = None
    # What was measured at that step.
    metrics: dict[str, float] = field(default_factory=dict)
    objective: str | None = None
    goal: str | None = None
    best_value: float | None = None
    best_step: int | None = None
    # Of its checkpoints together, in bytes.
    size: int = 0
    parameters: dict[str, str] = field(default_factory=dict)
    # The last job's. Empty if that was deleted and had no `spec.code`.
    spec: Json = field(default_factory=dict, repr=False)
    # Why no more is known of it.
    trouble: str | None = None


def summarize(run: Results, existing: Sequence[Json]) -> RunSummary:
    """`existing` are the namespace's jobs."""
    url = run.store.url
    summary = RunSummary(url.rpartition("/")[2], url)
    try:
        users = sorted((each for each in existing if _run_of(each) == url), key=_created)
        job = run.job or next((each for each in reversed(users) if run.job_uid in (None, _uid(each))), None)
        record, contents = job or run.record, run.contents()
        names = [*run.makers.values(), *([record["metadata"]["name"]] if record else ())]
    except FatalError as error:
        return replace(summary, trouble=str(error))
    summary = replace(summary, jobs=list(dict.fromkeys(filter(None, names))))
    if job:
        summary = replace(summary, phase=job["status"]["phase"])
    if record:
        spec = record["spec"]
        summary = replace(summary, time=_created(record), spec=spec, parameters=spec.get("parameters", {}))
    if contents.ranking:
        best, score = contents.ranking[0]
        value = _numbers(score).get(score.objective or "")
        summary = replace(
            summary, objective=score.objective, goal=score.goal, best_value=value, best_step=best.step
        )
    if not contents.checkpoints:
        return summary
    latest = contents.checkpoints[max(contents.checkpoints)]
    return replace(
        summary,
        time=datetime.fromtimestamp(latest.time, timezone.utc),
        step=latest.step,
        metrics=_numbers(latest.score or Score()),
        size=contents.size,
        parameters=summary.parameters if record else _parameters_in(run, latest),
    )


def require_deletable(run: Results, existing: Sequence[Json]) -> None:
    url = run.store.url
    if run.folder:
        raise KeepstepError(f"Only a whole run can be deleted: give {url}.")
    if not (
        any(each.endswith((".json", ".fence")) for each in run.store.children(layout.WRITERS)) or run.record
    ):
        raise KeepstepError(f"There is no run in {url}.")
    for user in _unfinished(existing):
        if url in _needed_by(user, existing, url.rpartition("/")[0]):
            phase = user.get("status", {}).get("phase", JobPhase.PENDING)
            raise KeepstepError(f"{user['metadata']['name']} is {phase} and needs {url}. Delete that first.")


def _needed_by(user: Json, existing: Sequence[Json], folder: str) -> Iterator[str | None]:
    """A job's or a sweep's runs, also those that only its spec names so far. `folder` is their parent."""
    spec = user["spec"].get("template", user)["spec"]
    source = spec.get("warmStart", {})
    yield _run_of(user)
    yield user.get("status", {}).get("warmStartSource", {}).get("url")
    yield source.get("url", "").rstrip("/").partition(f"/{layout.CHECKPOINTS}/")[0]
    yield from (f"{folder}/{each['run']}" for each in (source, spec.get("checkpoints", {})) if "run" in each)
    # A sweep's result may be any of its trials'.
    sweeps = {source.get("sweep"), user["metadata"]["name"] if "template" in user["spec"] else None} - {None}
    for job in existing:
        about = job["metadata"]
        if about["name"] == source.get("job") or about.get("labels", {}).get(SWEEP_LABEL) in sweeps:
            yield _run_of(job)


def delete(run: Results, existing: Sequence[Json]) -> None:
    """Also its code, unless another run, or an unfinished one of those jobs and sweeps, has the same."""
    store, own = run.store, _shared_code(job_records(run.store))
    for folder in (*(each.folder for each in list_checkpoints(store)), *models(store)):
        pruning.remove_for_certain(store, f"{folder}/{MANIFEST}")
    for folder in _FOLDERS:
        store.remove_folder(folder)
    store.abort_uploads(lambda _: True)
    if own and (place := run.location):
        others = of_each_run(
            replace(place, url=place.url.rpartition("/")[0]), lambda each: job_records(each.store)
        )
        shared = open_store(replace(place, url=layout.shared_beside(place.url)))
        for sha256 in own.difference(_shared_code(_unfinished(existing)), *map(_shared_code, others)):
            shared.remove(layout.code_path(sha256))


def _unfinished(resources: Sequence[Json]) -> list[Json]:
    return [each for each in resources if each.get("status", {}).get("phase") not in FINAL_PHASES]


def _shared_code(resources: Sequence[Json]) -> set[str]:
    codes = (each["spec"].get("template", each)["spec"].get("code") for each in resources)
    return {each["sha256"] for each in codes if each and "configMapName" not in each}


def _parameters_in(run: Results, manifest: Manifest) -> dict[str, str]:
    content = run.store.read(f"{manifest.folder_of_files(manifest.id.folder)}/{RECORD}")
    with suppress(ValueError, TypeError, AttributeError):
        return dict(json.loads(content or b"").get("parameters") or {})
    return {}


def _numbers(score: Score) -> dict[str, float]:
    return {name: float(text) for name, text in score.metrics.items()}


def _run_of(job: Json) -> str | None:
    url: str | None = job.get("status", {}).get("run", {}).get("url")
    return url


def _uid(job: Json) -> str:
    return str(job["metadata"]["uid"])


def _created(job: Json) -> datetime:
    return parse_time(job["metadata"]["creationTimestamp"])
