"""Brings the local cluster up and down, with whichever back end this machine can run."""

from pathlib import Path

from keepstep_client.errors import KeepstepError
from keepstep_client.local import cache, clients, images, installation, kind, programs
from keepstep_client.local.commands import Report
from keepstep_client.local.native import prerequisites
from keepstep_client.local.native.backend import Native
from keepstep_client.local.progress import Progress, counted

# Each has nodes, and builds images for them. Its `start` leaves the nodes registered, `STORE_FOLDER` made and
# a kubeconfig in the cluster folder, and keeps nodes that run already. Its `down` works in any state.
Backend = kind.Kind | Native
_BACKENDS: tuple[Backend, ...] = (kind.Kind(), Native())


def up(report: Report, *, jax: bool = False, torch: bool = False, horovod: bool = False) -> dict[str, str]:
    """Starts the cluster, or brings a running one up to date with the code. Returns `environment()`."""
    with cache.locked("cluster"):
        backend = _recorded()
        if backend is None or not backend.is_up():
            backend = _choose()
            _remove()  # what a crash left
            cache.write(_record(), backend.name)
        progress, exports = Progress(report, stages=5), clients.environment(cache.cluster_folder())
        with progress.stage("Programs") as step:
            for each, placed in counted((programs.CLIENTS, *backend.programs), step):
                each.install(placed)
        with progress.stage("Images") as step:
            recipes = (
                *images.STANDARD,
                *[images.JAX] * jax,
                *[images.TORCH] * torch,
                *[images.HOROVOD] * horovod,
            )
            digests = {each.name: backend.build(each, placed) for each, placed in counted(recipes, step)}
            operator = images.OPERATOR.pinned_name(digests[images.OPERATOR.name])
        with progress.stage(f"Nodes ({backend.name})") as step:
            backend.start({**digests, operator: digests[images.OPERATOR.name]}, step)
            installation.prepare_nodes(backend.nodes, exports, step)
        with progress.stage("Chart") as step:
            installation.install(backend.nodes[0], operator, exports, step)
        with progress.stage("Pods") as step:
            installation.wait_until_ready(exports, step)
        return exports


def environment() -> dict[str, str]:
    """The variables with which plain kubectl and helm reach the cluster."""
    if not is_up():
        raise KeepstepError("The local cluster is not running: start it with `keepstep local up`.")
    return clients.environment(cache.cluster_folder())


def is_up() -> bool:
    backend = _recorded()
    return backend is not None and backend.is_up()


def down() -> None:
    """Removes the cluster and its data, in whatever state it is. Programs and images stay in the cache."""
    with cache.locked("cluster"):
        _remove()


def _choose() -> Backend:
    if (obstacle := kind.obstacle()) is None:
        kind.check_memory()
        return kind.Kind()
    prerequisites.check(otherwise=obstacle)
    return Native()


def _remove() -> None:
    if backend := _recorded():
        backend.down()
    cache.remove(cache.cluster_folder())


def _record() -> Path:
    return cache.cluster_folder() / "backend"


def _recorded() -> Backend | None:
    name = _record().read_text() if _record().exists() else None
    return next((backend for backend in _BACKENDS if backend.name == name), None)
