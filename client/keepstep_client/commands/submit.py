"""The commands that make a job or a sweep: from a project, from an earlier job, or from a TFJob."""

import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from keepstep_client.checkpoints.locating import best_trial, names_a_sweep
from keepstep_client.commands.jobs import show_progress
from keepstep_client.commands.options import (
    Endpoint,
    Output,
    complete_jobs,
    on_cluster,
    pairs_in,
    print_data,
    title_of,
)
from keepstep_client.convert import convert as convert_documents
from keepstep_client.convert.reading import read_documents, read_file
from keepstep_client.handles import Job, Sweep
from keepstep_client.kubectl import Json, Kubectl
from keepstep_client.manifest_text import Form, render
from keepstep_client.submit.again import Earlier
from keepstep_client.submit.options import Options, as_options, flags_of, kind_of
from keepstep_client.submit.sending import preview, send
from keepstep_client.submit.submission import Submission, SweepSubmission
from keepstep_client.text import printable

Arguments = Annotated[list[str] | None, typer.Argument(help="The script's own, after --.")]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Then watch it.")]

_DRY_RUNS = {"client": ["--dry-run"], "server": ["--dry-run", "--ask-server"], "none": []}


class WithDryRun(TyperCommand):
    """As in kubectl, --dry-run may have a value. The parser knows no flag that can do without."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        words = []
        for word in own:
            if (value := word.removeprefix("--dry-run=")) != word and value not in _DRY_RUNS:
                raise typer.BadParameter(f"{value!r} is not client, server or none.", param_hint="--dry-run")
            words += [word] if value == word else _DRY_RUNS[value]
        return super().parse_args(ctx, [*words, *args[len(own) :]])


def _submitter(kind: type[Submission], summary: str) -> Callable[..., None]:
    def submit(
        kubectl: Kubectl,
        code: Annotated[Path, typer.Argument(help="A script, or a project's folder.")],
        arguments: Arguments = None,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Only print the manifests. With =server, have them checked.")
        ] = False,
        ask_server: Annotated[bool, typer.Option("--ask-server", hidden=True)] = False,
        watch: Watch = False,
        output: Output = None,
        endpoint: Endpoint = None,
        **given: Any,
    ) -> None:
        if watch and (dry_run or output):
            raise typer.BadParameter("--watch goes with neither --dry-run nor --output.")
        options = _options(kind, {"code": code, "arguments": arguments or None, **given})
        if dry_run:
            typer.echo(render(preview(options, kind, kubectl, ask=ask_server), output or "yaml"), nl=False)
        else:
            _announce(send(options, kind, kubectl, endpoint), kubectl, output, watch=watch)

    submit.__doc__ = summary
    return on_cluster(submit, list(_flags(kind, is_first=True)))


def _repeater(how: Callable[[Earlier, Options], Json], summary: str) -> Callable[..., None]:
    def repeat(
        kubectl: Kubectl,
        job: Annotated[
            str,
            typer.Argument(help="A job, a run, or sweep/NAME for its best.", autocompletion=complete_jobs),
        ],
        arguments: Arguments = None,
        code: Annotated[Path | None, typer.Option(help="Default: where the job was submitted from.")] = None,
        watch: Watch = False,
        output: Output = None,
        endpoint: Endpoint = None,
        **given: Any,
    ) -> None:
        if watch and output:
            raise typer.BadParameter("--watch does not go with --output.")
        options = _options(Submission, {"code": code, "arguments": arguments or None, **given})
        earlier = Earlier.named(best_trial(job, kubectl) if names_a_sweep(job) else job, kubectl, endpoint)
        _announce(how(earlier, options), kubectl, output, watch=watch)

    repeat.__doc__ = (
        f"{summary}\n\nIt ships the project as it is now, and takes the job's flags unless you give others."
    )
    return on_cluster(repeat, list(_flags(Submission, is_first=False)))


def _flags(kind: type[Submission], *, is_first: bool) -> Iterator[inspect.Parameter]:
    """What the shell's variables say counts only for a first job, and not against an earlier one's flags."""
    for option in (each for each in fields(kind) if each.metadata):
        about = {name: each for name, each in option.metadata.items() if name != "flags"}
        about["envvar"] = about.get("envvar") if is_first else None
        shape: Any = kind_of(option)
        if shape in (dict, list):
            shape, about = list[str], {"metavar": "NAME=VALUE", **about}
        default = None if option.default == () else option.default
        flag = typer.Option(*flags_of(option), show_default=is_first, **about)
        yield inspect.Parameter(
            option.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=default,
            annotation=Annotated[shape | None if default is None else shape, flag],
        )


def _options(kind: type[Submission], given: dict[str, Any]) -> Options:
    tables = (each for each in fields(kind) if each.name in given and kind_of(each) is dict)
    return as_options(given | {each.name: pairs_in(given[each.name], flags_of(each)[0]) for each in tables})


def _announce(created: Json, kubectl: Kubectl, output: Form | None, *, watch: bool) -> None:
    name = created["metadata"]["name"]
    target = Sweep(kubectl, name) if "template" in created["spec"] else Job(kubectl, name)
    if output:
        print_data(created, output)
    else:
        typer.echo(f"{title_of(target)} created")
    if watch:
        show_progress(target)


submit = _submitter(Submission, "Run a script or a project's folder as a job, with no image build.")
submit_sweep = _submitter(
    SweepSubmission, "Search over a project's parameters or flags, with a job for each trial."
)
rerun = _repeater(Earlier.rerun, "Run a job again from step 0, in a new run.")
extend = _repeater(Earlier.extend, "Go on from a job's latest checkpoint, as for more epochs.")
finetune = _repeater(Earlier.finetune, "Begin a new job with the weights of a job's best checkpoint.")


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
