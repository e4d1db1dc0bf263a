"""The commands that look at jobs and sweeps."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import typer
from rich.console import Console

from keepstep.protocol.status import JobPhase
from keepstep_client.checkpoints import tensorboard as boards
from keepstep_client.client import Client
from keepstep_client.commands.options import (
    AllNamespaces,
    Endpoint,
    JobName,
    NoHeaders,
    Output,
    Selector,
    client_for,
    complete_jobs,
    complete_sweeps,
    job_named,
    named,
    on_cluster,
    print_data,
)
from keepstep_client.commands.runs import summary_of
from keepstep_client.errors import ClusterError, FailedError, NotFoundError
from keepstep_client.following import follow
from keepstep_client.handles import Job, Sweep
from keepstep_client.kubectl import Kubectl
from keepstep_client.logs.noise import is_noise
from keepstep_client.manifest_text import as_list
from keepstep_client.status import JobStatus, SweepStatus
from keepstep_client.views import description, leaderboard, lists, sweep_watching, watching
from keepstep_client.views.runs import as_facts

S = TypeVar("S", JobStatus, SweepStatus)
sweep_app = typer.Typer(
    help="Start and look at sweeps. watch, wait, suspend, resume and delete take sweep/NAME.",
    no_args_is_help=True,
)


def _lister(what: str, fetch: Callable[..., Sequence[S]], table: Callable[..., str]) -> Callable[..., None]:
    @on_cluster
    def list_(
        kubectl: Kubectl,
        all_namespaces: AllNamespaces = False,
        selector: Selector = "",
        no_headers: NoHeaders = False,
        output: Output = None,
    ) -> None:
        items = fetch(client_for(kubectl), all_namespaces=all_namespaces, selector=selector)
        if output:
            print_data(as_list([each.raw for each in items]), output)
        elif items:
            typer.echo(table(items, namespaces=all_namespaces, headless=no_headers))
        else:
            where = "" if all_namespaces else f" in namespace {kubectl.namespace}"
            typer.echo(f"There are no {what}{where}.", err=True)

    return list_


list_jobs = _lister("jobs", Client.jobs, lists.of_jobs)
sweep_app.command("list", help="Show the sweeps.")(_lister("sweeps", Client.sweeps, lists.of_sweeps))


@on_cluster
def watch(kubectl: Kubectl, name: JobName) -> None:
    """Follow a job to its end, with a progress bar and the loss, or sweep/NAME. Exits 3 if it fails."""
    show_progress(named(kubectl, name))


@on_cluster
def describe(kubectl: Kubectl, name: JobName, output: Output = None, endpoint: Endpoint = None) -> None:
    """Show a job's attempts, its goodput, and the likely fix if it is in trouble."""
    job, events = job_named(kubectl, name), []
    try:
        status = job.status()
    except NotFoundError as missing:
        if output:
            raise
        typer.echo(f"{missing} What its run has kept:\n\n{as_facts(summary_of(job.name, kubectl, endpoint))}")
        return
    if output:
        print_data(status.raw, output)
        return
    with suppress(ClusterError):  # not everyone may read them
        events = kubectl.events_of(status.raw)
    typer.echo(description.describe(status, events))


@on_cluster
def logs(
    kubectl: Kubectl,
    name: JobName,
    slot: Annotated[str | None, typer.Argument(help="Only a role, or one slot such as worker-1.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until the job ends.")] = False,
    tail: Annotated[int | None, typer.Option(min=0, help="So many of each slot's last lines.")] = None,
    agent: Annotated[bool, typer.Option("--agent", help="Those of Keepstep's sidecar instead.")] = False,
    attempt: Annotated[int | None, typer.Option(min=1, help="Only those of this attempt.")] = None,
    prefix: Annotated[bool, typer.Option(help="Begin each line with its slot and attempt.")] = True,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Begin each line with its time.")] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Also TensorFlow's lines of information.")
    ] = False,
    endpoint: Endpoint = None,
) -> None:
    """Print the output of all of a job's workers and attempts."""
    job = job_named(kubectl, name, endpoint)
    for line in job.logs(slot=slot, follow=follow, tail=tail, agent=agent, attempt=attempt):
        if everything or not is_noise(line.text):
            typer.echo(f"{line.time or '-'} " * timestamps + (str(line) if prefix else line.text))


@on_cluster
def tensorboard(
    kubectl: Kubectl,
    runs: Annotated[list[str], typer.Argument(help="Jobs, or runs' URLs.", autocompletion=complete_jobs)],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1.")] = 6006,
    endpoint: Endpoint = None,
) -> None:
    """Serve TensorBoard for some jobs, also while they run."""
    raise typer.Exit(min(abs(boards.serve(runs, kubectl, endpoint, port)), 1))


@sweep_app.command()
@on_cluster
def show(
    kubectl: Kubectl,
    name: Annotated[str, typer.Argument(metavar="SWEEP", autocompletion=complete_sweeps)],
    output: Annotated[
        Literal["csv", "json", "yaml"] | None, typer.Option("--output", "-o", help="For programs.")
    ] = None,
) -> None:
    """Show a sweep's trials with their curves, the best first."""
    status = client_for(kubectl).sweep(name.rpartition("/")[2]).status()
    if output is None:
        typer.echo(leaderboard.as_text(status))
    elif output == "csv":
        typer.echo(leaderboard.as_csv(status).encode(), nl=False)
    else:
        print_data(leaderboard.as_data(status), output)


def show_progress(job: Job | Sweep) -> None:
    if isinstance(job, Sweep):
        if (
            sweep := sweep_watching.show(job._follow(itertools.repeat(1)), Console())
        ).phase == JobPhase.FAILED:
            raise FailedError(f"{job.name} has failed: {sweep.message}")
        return
    last = watching.show(follow(job), Console(highlight=False))
    if last.job.phase == JobPhase.FAILED:
        raise FailedError(f"{job.name} has failed. `keepstep describe {job.name}` has the likely fix.")
