"""`keepstep submit` and `keepstep convert`, the two ways to a TrainingJob."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from keepstep_client.commands.jobs import show_progress
from keepstep_client.commands.options import (
    Framework,
    Output,
    ServiceAccount,
    on_cluster,
    pairs_in,
    print_data,
    title_of,
)
from keepstep_client.convert import convert as convert_documents
from keepstep_client.convert.reading import read_documents, read_file
from keepstep_client.handles import Job
from keepstep_client.kubectl import Kubectl
from keepstep_client.manifest_text import Form, render
from keepstep_client.submit.submission import Submission, manifests, send
from keepstep_client.text import printable


@on_cluster
def submit(
    kubectl: Kubectl,
    code: Annotated[Path, typer.Argument(help="A script, or a folder of up to 1 MB.")],
    image: Annotated[str, typer.Option(envvar="KEEPSTEP_IMAGE", help="With Python and the framework.")],
    arguments: Annotated[list[str] | None, typer.Argument(help="The script's own, after --.")] = None,
    name: Annotated[str | None, typer.Option(help="The job's. Default: the script's or folder's.")] = None,
    script: Annotated[str | None, typer.Option(help="Which file of the folder to run.")] = None,
    framework: Framework = None,
    workers: Annotated[int, typer.Option(min=1, max=1000, help="How many pods train.")] = 1,
    min_workers: Annotated[
        int | None, typer.Option(min=1, help="Train on with as few as this while machines are missing.")
    ] = None,
    gpus: Annotated[int, typer.Option(min=0, max=64, help="For each worker.")] = 0,
    cpu: Annotated[str | None, typer.Option(help="Requested for each worker, such as 4.")] = None,
    memory: Annotated[
        str | None, typer.Option(help="Request and limit for each worker, such as 16Gi.")
    ] = None,
    parameter: Annotated[
        list[str] | None, typer.Option("--parameter", "-p", metavar="NAME=VALUE", help="For run.parameters.")
    ] = None,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="A variable.")] = None,
    objective: Annotated[str | None, typer.Option(help="The metric that picks the best checkpoint.")] = None,
    maximize: Annotated[bool, typer.Option("--maximize", help="A higher objective is better.")] = False,
    run: Annotated[str | None, typer.Option(help="The run to write to, or to continue.")] = None,
    pull_secret: Annotated[str | None, typer.Option(help="The Secret for the image's registry.")] = None,
    user: Annotated[
        int | None, typer.Option(min=0, help="Run as this uid, as restricted namespaces need.")
    ] = None,
    service_account: ServiceAccount = None,
    backoff_limit: Annotated[
        int | None,
        typer.Option(
            min=0, help="So many of its own failures it survives. Default: 3. 0 gives up at the first."
        ),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print the manifests, and ask no cluster.")
    ] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Then watch the job.")] = False,
    output: Output = None,
) -> None:
    """Run a script or a small folder as a job, with no image build."""
    if watch and (dry_run or output):
        raise typer.BadParameter("--watch goes with neither --dry-run nor --output.")
    submission = Submission(
        code=code,
        image=image,
        arguments=arguments or (),
        name=name,
        script=script,
        framework=framework,
        workers=workers,
        min_workers=min_workers,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        parameters=pairs_in(parameter, "--parameter"),
        env=pairs_in(env, "--env"),
        objective=objective,
        maximize=maximize,
        run=run,
        pull_secret=pull_secret,
        user=user,
        service_account=service_account,
        backoff_limit=backoff_limit,
    )
    if dry_run:
        typer.echo(render(manifests(submission, kubectl.chosen_namespace), output or "yaml"), nl=False)
        return
    created = send(submission, kubectl)
    job = Job(kubectl, created["metadata"]["name"])
    if output:
        print_data(created, output)
    else:
        typer.echo(f"{title_of(job)} created")
    if watch:
        show_progress(job)


def convert(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", allow_dash=True, help="YAML or JSON, or - for the input."),
    ],
    output: Annotated[Form, typer.Option("--output", "-o", help="How to write them.")] = "yaml",
) -> None:
    """Print TFJobs and PyTorchJobs as TrainingJobs, and on stderr what became of each field."""
    converted, reports = convert_documents([each for file in files for each in _read(file)])
    typer.echo(render(converted, output), nl=False)
    for findings in reports:
        typer.echo(printable(f"{findings.kind} {findings.name}:"), err=True)
        for kind, field, what in sorted(findings.entries, key=lambda each: each[0] != "changed"):
            typer.echo(printable(f"  {kind:<7}  {field}: {what}"), err=True)


def _read(file: Path) -> list[Any]:
    return read_documents(sys.stdin.buffer, "The input") if str(file) == "-" else read_file(file)
