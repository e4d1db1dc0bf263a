"""Creates a job or a sweep. Its code is there before it, and nothing is changed if it would be refused."""

import secrets
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from rich import filesize

from keepstep.protocol import names
from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.snapshots import store_snapshot
from keepstep_client.checkpoints.locating import namespace_folder
from keepstep_client.errors import ClusterError, KeepstepError
from keepstep_client.kubectl import JOBS, SWEEPS, Json, Kubectl
from keepstep_client.submit.building import SMALL_BYTES, Bundle, built
from keepstep_client.submit.options import Options
from keepstep_client.submit.submission import Submission


def preview(options: Options, kind: type[Submission], kubectl: Kubectl, *, ask: bool = False) -> list[Json]:
    """The manifests. With `ask`, the API server has checked them."""
    with built(options, kind, kubectl.chosen_namespace) as bundle:
        if ask:
            _check(bundle, kubectl)
        if bundle.config_map:
            return [bundle.config_map, bundle.manifest]
    warnings.warn("The code goes through the store, and a dry run does not put it there.", stacklevel=1)
    return [bundle.manifest]


def send(
    options: Options,
    kind: type[Submission],
    kubectl: Kubectl,
    endpoint: str | None,
    amend: Callable[[Json], None] = lambda _: None,
) -> Json:
    """Returns what was created. `amend` may change the job's spec first."""
    # A namesake's ConfigMap may be on its way out.
    with built(options, kind, None, secrets.token_hex(4)) as bundle:
        amend(bundle.job_spec)
        manifest, has_namesake = bundle.manifest, _check(bundle, kubectl)
        if bundle.config_map is None:
            _upload(bundle, kubectl, endpoint)
        else:
            kubectl.create(bundle.config_map)
    code = bundle.config_map and bundle.config_map["metadata"]["name"]
    try:
        if has_namesake:  # whose pods save, and are gone, before a job goes on in its run
            target = ("--cascade=foreground", "--ignore-not-found", "--", manifest["metadata"]["name"])
            kubectl.run("delete", _plural(manifest), *target, seconds=None)
        created = kubectl.create(manifest)
    except ClusterError as error:
        if code and error.reason:  # without an answer, the job may exist all the same
            with suppress(ClusterError):
                kubectl.run("delete", "configmap", code)
        raise
    if code:
        _hand_over(code, created, kubectl)
    return created


def _check(bundle: Bundle, kubectl: Kubectl) -> bool:
    """Returns whether there is one of that name to replace."""
    manifest, name = bundle.manifest, bundle.manifest["metadata"]["name"]
    has_namesake = kubectl.find(_plural(manifest), name) is not None
    if has_namesake and not bundle.replaces:
        raise KeepstepError(
            f"There is a {manifest['kind']} {name} already: choose another --name, or pass --replace."
        )
    try:
        kubectl.create(manifest, "--dry-run=server")
    except ClusterError as error:
        if 'unknown field "spec.' in str(error):
            raise KeepstepError(
                f"Upgrade Keepstep's chart, which is older than this command. {error}"
            ) from None
        if error.reason != "AlreadyExists":  # which is said only of one that is valid
            raise
    return has_namesake


def _upload(bundle: Bundle, kubectl: Kubectl, endpoint: str | None) -> None:
    snapshot, storage = bundle.snapshot, bundle.job_spec.get("checkpoints", {}).get("storage")
    try:
        with namespace_folder(kubectl, endpoint, storage) as folder:
            shared = open_store(replace(folder, url=f"{folder.url}/{layout.SHARED}"))
            store_snapshot(shared, snapshot.sha256, snapshot.archive)
    except KeepstepError as error:
        size, small = map(filesize.decimal, (snapshot.archive.stat().st_size, SMALL_BYTES))
        raise KeepstepError(
            f"The code packs to {size}, and over {small} it goes through the store. {error}"
        ) from None


def _hand_over(config_map: str, created: Json, kubectl: Kubectl) -> None:
    name, uid = created["metadata"]["name"], created["metadata"]["uid"]
    owner = {"apiVersion": names.API_VERSION, "kind": created["kind"], "name": name, "uid": uid}
    try:
        kubectl.patch("configmap", config_map, {"metadata": {"ownerReferences": [owner]}})
    except ClusterError as error:
        raise KeepstepError(
            f"{name} was created, but its ConfigMap {config_map} will outlive it: {error}"
        ) from None


def _plural(manifest: Json) -> str:
    return SWEEPS if manifest["kind"] == names.SWEEP_KIND else JOBS
