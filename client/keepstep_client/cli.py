"""The `keepstep` command, which is also `kubectl keepstep`."""

import os
import shlex
import signal
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import typer

from keepstep_client.commands import checkpoints, control, doctor, jobs, runs, submit, this_machine, ui
from keepstep_client.commands.options import Context, Kubeconfig, Namespace
from keepstep_client.errors import KeepstepError

_COMPLETE = "_KEEPSTEP_COMPLETE"

app = typer.Typer(
    help="Distributed training on Kubernetes that survives preemption.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 110},
)


@app.callback()
def flags(namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None) -> None:
    pass


app.command(cls=submit.WithDryRun)(submit.submit)
for _name in ("rerun", "extend", "finetune"):
    app.command(_name)(getattr(submit, _name))
jobs.sweep_app.command("submit", cls=submit.WithDryRun)(submit.submit_sweep)
app.command("list", help="Show the jobs.")(jobs.list_jobs)
for _command in (
    *(jobs.watch, jobs.describe, jobs.logs, ui.ui, jobs.tensorboard),
    *(control.suspend, control.resume, control.scale, control.wait, control.delete),
    *(doctor.doctor, submit.convert, this_machine.demo),
):
    app.command()(_command)
for _command in (this_machine.run, this_machine.drill):
    app.command(context_settings=this_machine.FOR_SCRIPTS)(_command)
app.add_typer(jobs.sweep_app, name="sweep")
app.add_typer(checkpoints.app, name="checkpoints")
app.add_typer(runs.app, name="runs")
app.add_typer(this_machine.app, name="local")


@app.command()
def completion(shell: Literal["bash", "zsh", "fish", "powershell"]) -> None:
    """Print the script that completes commands and names in a shell."""
    os.environ[_COMPLETE] = f"source_{shell}"
    app(prog_name="keepstep")


@app.command("version")
def version_() -> None:
    """Print this command's version."""
    typer.echo(version("keepstep"))


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    # As an exception, so that port-forwards and other helpers end too.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="kubectl keepstep" if Path(sys.argv[0]).stem == "kubectl-keepstep" else "keepstep")
    except KeepstepError as error:
        typer.echo(error, err=True)
        sys.exit(error.exit_code)


def complete_for_kubectl() -> None:
    """kubectl passes the words so far, of which the last is to be completed."""
    words = ["keepstep", *(sys.argv[1:] or [""])]
    os.environ.update(
        {_COMPLETE: "complete_bash", "COMP_WORDS": shlex.join(words), "COMP_CWORD": str(len(words) - 1)}
    )
    app(prog_name="keepstep")
