"""The commands that need no cluster of yours."""

import contextlib
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from keepstep.protocol import names
from keepstep_client import local
from keepstep_client.commands.options import Framework
from keepstep_client.local.demo import run_demo
from keepstep_client.standalone.drill import run_drill
from keepstep_client.standalone.processes import Shape, run_processes

app = typer.Typer(help="A two-node Kubernetes cluster on this machine.", no_args_is_help=True)


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the cluster and the job there.")] = False,
) -> None:
    """Train on a local cluster that loses a node and gets it back, and compare with a calm run."""
    run_demo(keep=keep)


Script = Annotated[Path, typer.Argument(exists=True, dir_okay=False, help="The training script.")]
Arguments = Annotated[list[str] | None, typer.Argument(help="The script's own arguments.")]
Workers = Annotated[int, typer.Option(min=1, max=256, help="How many worker processes to run.")]
Gpus = Annotated[int, typer.Option(min=0, help="GPUs for each worker. With 0, all share what there is.")]
# What follows the script's name is the script's.
FOR_SCRIPTS = {"allow_interspersed_args": False}


def run(
    script: Script,
    arguments: Arguments = None,
    workers: Workers = 1,
    gpus: Gpus = 0,
    ps: Annotated[int, typer.Option(min=0, max=256, help="Parameter servers, which come with a chief.")] = 0,
    evaluator: Annotated[bool, typer.Option("--evaluator", help="Add one that scores checkpoints.")] = False,
    framework: Framework = None,
) -> None:
    """Run a script as several processes on this machine. Ctrl-C saves and stops; running it again resumes."""
    command = [sys.executable, str(script), *(arguments or [])]
    shape, variables = Shape(workers, gpus, ps, evaluator, framework), _folder_for(script, framework)
    ending = run_processes(command, shape, sys.stdout.buffer, lambda _: variables)
    if ending.code:
        typer.echo(ending.message, err=True)
    raise typer.Exit(ending.code)


def _folder_for(script: Path, framework: str | None) -> dict[str, str]:
    """For a plain script. It is the one that the library would choose."""
    framework = framework or os.environ.get(names.FRAMEWORK)
    if framework not in (names.PYTORCH, names.JAX):
        return {}  # a script for 0.2.0 may have its checkpoints where it saves without the variable
    folder = Path(os.environ.get(names.CHECKPOINT_DIR) or f".keepstep/{script.stem.lstrip('-')}")
    # A script that saves nothing may run where nothing can be written.
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    # Orbax takes no relative path. For others it stays one, since a script may chdir before `init`.
    return {names.CHECKPOINT_DIR: str(folder.absolute() if framework == names.JAX else folder)}


def drill(
    script: Script,
    arguments: Arguments = None,
    workers: Workers = 2,
    gpus: Gpus = 0,
    framework: Framework = None,
) -> None:
    """Check that a script ends the same after a SIGTERM and a SIGKILL as it does uninterrupted.

    A run with shards is also resumed on another number of workers.
    """
    command = [sys.executable, str(script), *(arguments or [])]
    shape = Shape(workers, gpus, framework=framework)
    verdict = run_drill(command, shape, lambda line: typer.echo(line, err=True))
    typer.echo(verdict.message)
    raise typer.Exit(0 if verdict.identical else 1)


@app.command("up")
def local_up(
    jax: Annotated[bool, typer.Option("--jax", help="Also build the JAX examples' image.")] = False,
    torch: Annotated[bool, typer.Option("--torch", help="Also build the PyTorch examples' image.")] = False,
    horovod: Annotated[
        bool, typer.Option("--horovod", help="Also build the image of the Horovod and Estimator examples.")
    ] = False,
) -> None:
    """Start the cluster with Keepstep, MinIO and Prometheus, or update a running one."""
    local.up(typer.echo, jax=jax, torch=torch, horovod=horovod)
    typer.echo('The cluster is ready. To point kubectl and helm at it: eval "$(keepstep local env)"')


@app.command("env")
def local_env() -> None:
    """Print the shell exports that point kubectl and helm at the cluster."""
    for name, value in local.environment().items():
        typer.echo(f"export {name}={shlex.quote(value)}")


@app.command("down")
def local_down() -> None:
    """Remove the cluster and its data, also after a crash."""
    local.down()
