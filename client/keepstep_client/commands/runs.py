"""`keepstep runs`."""

from contextlib import ExitStack
from typing import Annotated

import typer

from keepstep_client.checkpoints import runs
from keepstep_client.checkpoints.locating import locate
from keepstep_client.commands.options import Endpoint, NoHeaders, Output, client_for, on_cluster, print_data
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import JOBS, SWEEPS, Json, Kubectl
from keepstep_client.views import runs as views

app = typer.Typer(help="List, compare and delete runs, also after their jobs are gone.", no_args_is_help=True)

Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Runs or jobs by name, or runs' URLs.")]


@app.command("list")
@on_cluster
def list_(
    kubectl: Kubectl, no_headers: NoHeaders = False, output: Output = None, endpoint: Endpoint = None
) -> None:
    """Show the namespace's runs, oldest first."""
    found = client_for(kubectl, endpoint).runs()
    if output:
        print_data({"items": list(map(views.as_data, found))}, output)
    elif found:
        typer.echo(views.as_list(found, headless=no_headers))
    else:
        typer.echo(f"There are no runs in namespace {kubectl.namespace}.", err=True)


@app.command()
@on_cluster
def show(
    kubectl: Kubectl,
    run: Annotated[str, typer.Argument(help="A run or a job by name, or a run's URL.")],
    output: Output = None,
    endpoint: Endpoint = None,
) -> None:
    """Show what a run was made with, and what it has come to."""
    found = summary_of(run, kubectl, endpoint)
    print_data(views.as_data(found), output) if output else typer.echo(views.as_facts(found))


@app.command()
@on_cluster
def compare(
    kubectl: Kubectl,
    names: Runs,
    everything: Annotated[bool, typer.Option("--all", help="Also what they have in common.")] = False,
    endpoint: Endpoint = None,
) -> None:
    """Show side by side how runs differ."""
    found = [summary_of(each, kubectl, endpoint) for each in names]
    typer.echo(views.side_by_side(found, everything=everything or len(found) == 1))


@app.command()
@on_cluster
def delete(
    kubectl: Kubectl,
    names: Runs,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    endpoint: Endpoint = None,
) -> None:
    """Delete runs from the store, with all their checkpoints, models and outputs."""
    with ExitStack() as stack:
        found = [stack.enter_context(locate(each, kubectl, endpoint)) for each in names]

        def checked() -> list[Json]:
            """If the cluster does not answer, a job may be using them."""
            jobs = {
                each.store.url: _around(each.store.url, kubectl).items(f"{JOBS},{SWEEPS}") for each in found
            }
            for run in found:
                runs.require_deletable(run, jobs[run.store.url])
            return [job for each in jobs.values() for job in each]

        existing = checked()
        if not yes:
            whole = (runs.summarize(each.whole, existing) for each in found)
            typer.echo(views.as_list(list(whole), headless=False))
            if not typer.confirm("Delete these for good?"):
                raise KeepstepError("Nothing was deleted.")
            existing = checked()
        for run in found:
            runs.delete(run, existing)
            typer.echo(f"{run.store.url} deleted")


def summary_of(target: str, kubectl: Kubectl, endpoint: str | None) -> runs.RunSummary:
    with locate(target, kubectl, endpoint) as run:
        try:
            jobs = [] if run.job else _around(run.store.url, kubectl).items(JOBS)
        except KeepstepError:  # a run can be read without a cluster
            jobs = []
        summary = runs.summarize(run, jobs)
    if summary == runs.RunSummary(summary.name, summary.url):
        raise KeepstepError(f"There is no run in {summary.url}.")
    return summary


def _around(url: str, kubectl: Kubectl) -> Kubectl:
    """In the namespace whose jobs can use that run."""
    return kubectl.within(url.split("/")[-2]) if url.count("/") > 3 and "://" in url else kubectl
