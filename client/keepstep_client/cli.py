"""The `keepstep` command. It only parses and delegates."""

import shlex
import sys
from typing import Annotated

import typer

from keepstep_client import local
from keepstep_client.demo import run_demo
from keepstep_client.errors import KeepstepError

app = typer.Typer(
    help="Distributed TensorFlow on Kubernetes that survives preemption.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
local_app = typer.Typer(help="A two-node Kubernetes cluster on this machine.", no_args_is_help=True)
app.add_typer(local_app, name="local")


@app.command()
def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster and the job there.")] = False,
) -> None:
    """Train on Fashion-MNIST on a local cluster, and evict a worker on the way."""
    run_demo(keep=keep)


@local_app.command("up")
def local_up() -> None:
    """Start the cluster with Keepstep, MinIO and Prometheus, or update a running one."""
    local.up(typer.echo)
    typer.echo('The cluster is ready. To point kubectl and helm at it: eval "$(keepstep local env)"')


@local_app.command("env")
def local_env() -> None:
    """Print the shell exports that point kubectl and helm at the cluster."""
    for name, value in local.environment().items():
        typer.echo(f"export {name}={shlex.quote(value)}")


@local_app.command("down")
def local_down() -> None:
    """Remove the cluster and its data, also after a crash."""
    local.down()


def main() -> None:
    try:
        app()
    except KeepstepError as error:
        typer.echo(error, err=True)
        sys.exit(1)
