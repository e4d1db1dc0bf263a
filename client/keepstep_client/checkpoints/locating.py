"""Finds the run that a job's name, a URL or a folder means."""

import os
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from keepstep.protocol import names
from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.errors import FatalError, StoreError
from keepstep_agent.storage.location import Location
from keepstep_client.checkpoints import cluster
from keepstep_client.checkpoints.results import Results
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import JOBS, SWEEPS, Json, Kubectl

T = TypeVar("T")

RUNS_AT_ONCE = 8

_ONE_OF_A_RUN = re.compile(rf"(.*)/((?:{layout.CHECKPOINTS}|{layout.MODELS})/[0-9]{{6}}-[0-9]{{12}})")
_SWEEP = re.compile("sweep/([-a-z0-9]+)")


@contextmanager
def locate(target: str, kubectl: Kubectl, endpoint: str | None) -> Iterator[Results]:
    """Also turns the store's errors into the command's. sweep/NAME means that sweep's best trial."""
    one = _ONE_OF_A_RUN.fullmatch(target.rstrip("/"))
    url = one[1] if one else target.rstrip("/")
    with _reaching(endpoint) as stack:
        if "://" in target:
            found = _in(_by_url(_own(url, endpoint), kubectl, stack))
        elif names_a_sweep(target):
            found = _by_job(best_trial(target, kubectl), kubectl, endpoint, stack)
        elif "/" in target or target == ".":
            found = _in(Location(str(Path(url).absolute())))
        else:
            found = _by_job(target, kubectl, endpoint, stack)
        yield replace(found, folder=one[2] if one else None)


@contextmanager
def namespace_folder(
    kubectl: Kubectl, endpoint: str | None, storage: Json | None = None
) -> Iterator[Location]:
    """The one with the namespace's runs, in the chart's storage unless another is given."""
    with _reaching(endpoint) as stack:
        if (storage := storage or cluster.usual_storage(kubectl)) is None:
            raise KeepstepError("Keepstep was installed without a default storage.")
        yield _of_namespace(storage, kubectl, endpoint, stack)


def of_each_run(folder: Location, ask: Callable[[Results], T]) -> list[T]:
    runs = (each for each in open_store(folder).children("") if each != layout.SHARED)
    with ThreadPoolExecutor(RUNS_AT_ONCE) as pool:
        return list(pool.map(ask, (_in(replace(folder, url=f"{folder.url}/{each}")) for each in runs)))


def names_a_sweep(target: str) -> bool:
    return bool(_SWEEP.fullmatch(target)) and not os.path.exists(target)


def best_trial(sweep: str, kubectl: Kubectl) -> str:
    name = sweep.rpartition("/")[2]
    if (best := kubectl.get(SWEEPS, name).get("status", {}).get("best")) is None:
        raise KeepstepError(f"No trial of {name} has a result.")
    return str(best["job"])


@contextmanager
def _reaching(endpoint: str | None) -> Iterator[ExitStack]:
    if endpoint and not re.fullmatch(r"https?://[^/]+/?", endpoint):
        raise KeepstepError(f"--endpoint must look like https://host or http://host:port, not {endpoint}.")
    try:
        with ExitStack() as stack:
            yield stack
    except (StoreError, FatalError) as error:
        raise KeepstepError(str(error)) from None


def _in(location: Location, name: str | None = None, job: Json | None = None) -> Results:
    return Results(open_store(location), name, job, location=location)


def _own(url: str, endpoint: str | None) -> Location:
    """The user's way in. Which of their keys that is depends on the URL."""
    location = Location.from_environment(url, os.environ)
    return replace(location, endpoint=endpoint, region=os.getenv("AWS_REGION"))


def _by_url(own: Location, kubectl: Kubectl, stack: ExitStack) -> Location:
    require_bucket(own.url)
    is_s3 = own.scheme == "s3"
    if is_s3 and (own.access_key or own.token_file or names.POD_IDENTITY_URL in own.ambient):
        return replace(own, endpoint=own.endpoint or os.getenv("AWS_ENDPOINT_URL"))
    if own.secret_key:
        return own
    why = "which is not in the cluster's default storage."
    # Its namespace may be gone or another cluster's, and the user's own may then have the same keys.
    for candidate in (kubectl.within(own.url.split("/")[-2] or "default"), kubectl):
        try:
            storage = cluster.usual_storage(candidate)
            if storage and f"{own.url}/".startswith(storage["url"].rstrip("/") + "/"):
                return stack.enter_context(cluster.reach(storage, candidate, own))
        except KeepstepError as error:
            why = f"since the cluster cannot be asked for them. {error}"
    if is_s3:
        raise KeepstepError(f"Set {names.ACCESS_KEY} and {names.SECRET_KEY} to read {own.url}, {why}")
    return own  # with the login of gcloud or az


def _by_job(name: str, kubectl: Kubectl, endpoint: str | None, stack: ExitStack) -> Results:
    job = kubectl.find(JOBS, name)
    if job is None:
        return _in(_of_deleted_job(name, kubectl, endpoint, stack), name)
    status = job.get("status", {})
    if "run" not in status:
        raise KeepstepError(f"{name} has no storage, or has not been started yet.")
    require_bucket(url := status["run"]["url"])
    return _in(stack.enter_context(cluster.reach(status["storage"], kubectl, _own(url, endpoint))), name, job)


def _of_namespace(storage: Json, kubectl: Kubectl, endpoint: str | None, stack: ExitStack) -> Location:
    require_bucket(root := storage.get("url", f"volume://{storage.get('volumeName')}").rstrip("/"))
    return stack.enter_context(cluster.reach(storage, kubectl, _own(f"{root}/{kubectl.namespace}", endpoint)))


def _of_deleted_job(name: str, kubectl: Kubectl, endpoint: str | None, stack: ExitStack) -> Location:
    """Or of the run of that name."""
    missing = f"There is no TrainingJob {name} in namespace {kubectl.namespace}"
    if (storage := cluster.usual_storage(kubectl)) is None:
        raise KeepstepError(f"{missing}: give its run's URL.")
    folder = _of_namespace(storage, kubectl, endpoint, stack)
    sweep, _, trial = map(re.escape, name.rpartition("-"))
    pattern = re.compile(f"{re.escape(name)}(-[0-9a-f]{{8}})?|{sweep}-[0-9a-f]{{8}}-{trial}")
    runs = [f"{folder.url}/{run}" for run in open_store(folder).children("") if pattern.fullmatch(run)]

    def if_used(run: Results) -> str | None:
        with suppress(FatalError):  # a damaged claim
            return run.store.url if name in run.makers.values() else None
        return None

    # A job may have named any run.
    if runs != [f"{folder.url}/{name}"]:
        runs = sorted({*runs, *filter(None, of_each_run(folder, if_used))})
    if not runs:
        raise KeepstepError(f"{missing}, and no run of that name in {folder.url}.")
    if len(runs) > 1:
        # `logs` and `describe` take a run's name, and no URL.
        choices = (each if each == f"{folder.url}/{name}" else each.rpartition("/")[2] for each in runs)
        raise KeepstepError("\n".join([f"{missing}, and several runs have that name. Give one:", *choices]))
    return replace(folder, url=runs[0])


def require_bucket(url: str) -> None:
    if url.startswith("volume://"):
        raise KeepstepError(f"{url} is on a volume: run this where that is mounted, and give the folder.")
    if not any(re.match(f"{bucket}(/|$)", url) for bucket in names.BUCKET_URLS):
        raise KeepstepError(
            f"{url} must start with s3://bucket, gs://bucket or az://account/container: bare names in lower "
            "case, without a host."
        )
