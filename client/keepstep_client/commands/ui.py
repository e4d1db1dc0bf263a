"""`keepstep ui`."""

import secrets
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from keepstep_client.checkpoints.locating import require_bucket
from keepstep_client.commands.options import Endpoint, complete_jobs, named, on_cluster
from keepstep_client.errors import KeepstepError
from keepstep_client.handles import Job
from keepstep_client.kubectl import Kubectl
from keepstep_client.ui import server
from keepstep_client.ui.cluster import Cluster
from keepstep_client.ui.feeds import Feeds
from keepstep_client.ui.runs import Runs
from keepstep_client.ui.sources.folders import runs_in

Targets = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB | sweep/NAME | FOLDER | URL]...",
        help="What to open. A run's folder, or a folder of runs, needs no cluster. Default: all jobs.",
        autocompletion=complete_jobs,
    ),
]
Port = Annotated[
    int | None,
    typer.Option(min=0, max=65535, help=f"On 127.0.0.1. Default: {server.USUAL_PORT}, or else a free one."),
]


@on_cluster
def ui(
    kubectl: Kubectl,
    targets: Targets = None,
    port: Port = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the address.")] = False,
    endpoint: Endpoint = None,
) -> None:
    """Show jobs, sweeps and runs in the browser, until Ctrl-C. The page changes nothing."""
    # Slow to import, and only this command needs it.
    from aiohttp import web

    from keepstep_client.ui.app import application

    with closing(Feeds()) as feeds, server.listen(port) as listener:
        shown, view = _opened(targets or [], feeds, kubectl, endpoint)
        key = secrets.token_urlsafe(24)
        address = f"http://{server.LOOPBACK}:{listener.getsockname()[1]}{view}#key={key}"
        typer.echo(address)
        typer.echo("Whoever has this address can see what you can. Ctrl-C stops the page.", err=True)
        with nullcontext() if no_browser else server.browser_at(address):
            web.run_app(
                application(shown, key), sock=listener, print=None, access_log=None, shutdown_timeout=1
            )


def _opened(
    targets: list[str], feeds: Feeds, kubectl: Kubectl, endpoint: str | None
) -> tuple[Cluster | Runs, str]:
    """What the page shows, and the address of its first view."""
    are_runs = list(map(_is_run, targets))
    if not any(are_runs):
        return Cluster(feeds, kubectl, endpoint), _view_of(targets, kubectl)
    if not all(are_runs):
        raise typer.BadParameter(
            f"{targets[are_runs.index(False)]} is no run's folder or URL, as others are."
        )
    runs = Runs(feeds, targets, kubectl, endpoint)
    first, *others = runs.places()
    return runs, "/" if others else f"/runs/{quote(first, safe='', errors='replace')}"


def _is_run(target: str) -> bool:
    """A bare name is a job's, unless a folder of that name has runs."""
    if "://" in target:
        require_bucket(target)
        return True
    if runs_in(path := Path(target)):
        return True
    with suppress(typer.BadParameter):
        if not target.startswith((".", "/")) and named(Kubectl(), target):
            return False
    what = "holds no run" if path.is_dir() else "is no folder"
    raise KeepstepError(f"{target} {what}. A script with the library keeps its run in .keepstep/<its name>.")


def _view_of(targets: list[str], kubectl: Kubectl) -> str:
    found = [named(kubectl, each) for each in targets]
    paths = [
        f"{'jobs' if isinstance(each, Job) else 'sweeps'}/{kubectl.namespace}/{each.name}" for each in found
    ]
    if len(found) > 1 and not all(isinstance(each, Job) for each in found):
        raise typer.BadParameter("give one sweep, or some jobs to compare.")
    if len(paths) > 1:
        return f"/compare?{'&'.join(f'of={quote(each)}' for each in paths)}"
    return f"/{quote(''.join(paths))}"
