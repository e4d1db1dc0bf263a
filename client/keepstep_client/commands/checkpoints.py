"""`keepstep checkpoints`."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Annotated

import typer
from rich import filesize, progress
from rich.console import Console

from keepstep.protocol import names
from keepstep_agent.storage import layout, pruning, transfer
from keepstep_agent.storage.catalog import Catalog, Contents, list_checkpoints
from keepstep_agent.storage.errors import FatalError, NewerFormatError, UnsoundError
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.pruning import Retention
from keepstep_agent.storage.store import Store
from keepstep_client.checkpoints import files
from keepstep_client.checkpoints.locating import locate, names_a_sweep
from keepstep_client.checkpoints.results import MODEL, Results, models
from keepstep_client.commands.options import Endpoint, on_cluster
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Kubectl
from keepstep_client.text import table

MOST_HINTS = 5

app = typer.Typer(help="Look into a run's checkpoints, also after its job is gone.", no_args_is_help=True)

Run = Annotated[
    str,
    typer.Argument(
        help="A job or a run by name, sweep/NAME, an s3://, gs:// or az:// URL, or a folder: ./run."
    ),
]


@app.command("list")
@on_cluster
def list_(kubectl: Kubectl, run: Run, endpoint: Endpoint = None) -> None:
    """Show the checkpoints, oldest first."""
    with locate(run, kubectl, endpoint) as found:
        show(found)


@app.command()
@on_cluster
def verify(kubectl: Kubectl, run: Run, endpoint: Endpoint = None) -> None:
    """Read every checkpoint and model, and fail if one differs from its manifest."""
    with locate(run, kubectl, endpoint) as found:
        store, verdicts = found.store, []
        everything = [*(each.folder for each in list_checkpoints(store)), *models(store)]
        for folder in [found.folder] if found.folder else everything:
            try:
                if manifest := transfer.read_manifest(store, folder):
                    _verify(store, folder, manifest)
                    verdicts.append(True)
                print(f"{folder}: {'sound' if manifest else 'not committed'}")
            except (UnsoundError, NewerFormatError) as error:
                verdicts.append(False)
                print(f"{folder}: {error}")
    if not verdicts:
        raise KeepstepError(f"Nothing is committed in {store.url}/{found.folder or ''}.")
    if not all(verdicts):
        raise KeepstepError(f"{verdicts.count(False)} of {len(verdicts)} in {store.url} failed the check.")


@app.command()
@on_cluster
def pull(
    kubectl: Kubectl,
    run: Run,
    folder: Annotated[Path, typer.Argument(help="Where to put it. It must not exist.")],
    checkpoint: Annotated[str | None, typer.Option(help="Latest (the default), Best or an id.")] = None,
    model: Annotated[bool, typer.Option("--model", help="The exported model instead.")] = False,
    outputs: Annotated[
        bool | None,
        typer.Option("--outputs/--no-outputs", help="Only the script's outputs, or none of them."),
    ] = None,
    code: Annotated[bool, typer.Option("--code", help="The code that the job ran instead.")] = False,
    endpoint: Endpoint = None,
) -> None:
    """Download one checkpoint and verify it. The script's outputs come along."""
    choices = (checkpoint, model and MODEL, outputs and files.ONLY_OUTPUTS, code and files.ONLY_CODE)
    if len(chosen := [str(each) for each in choices if each]) > 1:
        raise typer.BadParameter("give --checkpoint, --model, --outputs or --code, and only one of them")
    usual = names.BEST if names_a_sweep(run) else names.LATEST
    with locate(run, kubectl, endpoint) as found:
        if found.folder and chosen:
            raise KeepstepError("The URL says already what to pull: leave out --checkpoint and --model.")
        pulled = files.pull(found, next(iter(chosen), usual), folder, _progress, outputs=outputs is not False)
    print(f"Pulled {pulled} to {folder}.")


@app.command()
@on_cluster
def prune(
    kubectl: Kubectl,
    run: Run,
    keep_last: Annotated[int, typer.Option(min=1, help="Keep so many of the newest.")],
    keep_best: Annotated[int, typer.Option(min=0, help="Keep so many of the best.")] = 1,
    keep_every_steps: Annotated[int | None, typer.Option(min=1, help="Keep one per so many steps.")] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    endpoint: Endpoint = None,
) -> None:
    """Delete old checkpoints and unfinished uploads, once the newest has been verified."""
    with locate(run, kubectl, endpoint) as found:
        store = found.store
        if found.is_live:
            raise KeepstepError("The job is using this run, and prunes it by its spec.checkpoints.keep.")
        if found.folder:
            raise KeepstepError(f"Pruning is for a whole run: give {store.url}.")
        contents, newest = _contents_of(store), Results(store).find(names.LATEST)
        unwanted = pruning.prunable(contents, Retention(keep_last, keep_best, keep_every_steps), newest)
        if not unwanted:
            print("Nothing to delete.")
            return
        try:
            _verify(store, newest.folder, transfer.require_manifest(store, newest.folder))
        except UnsoundError as error:
            raise KeepstepError(f"Nothing was deleted, since {newest} is damaged: {error}.") from None
        makers = _makers(found)
        for each in unwanted:
            print(f"{each}  of the job {makers[each.writer]}" if each.writer in makers else each)
        if not (yes or typer.confirm(f"Delete these {len(unwanted)} from {store.url}?")):
            raise KeepstepError("Nothing was deleted.")
        for checkpoint in unwanted:
            pruning.delete(store, checkpoint)
        pruning.sweep(store, contents)
        pruning.abort_uploads_before(store, newest)
    print(f"Deleted {len(unwanted)}.")


def show(found: Results) -> None:
    contents = _contents_of(found.store)
    scores = dict(replace(contents, objective=found.objective).ranking)
    makers, best = _makers(found), None
    with suppress(KeepstepError, FatalError):
        best = found.find(names.BEST)
    rows = {each: ["", "", "", "not committed"] for each in contents.uncommitted}
    rows |= {each: ["", "", "", why] for each, why in contents.unreadable.items()}
    for each, manifest in contents.checkpoints.items():
        time = f"{datetime.fromtimestamp(manifest.time, timezone.utc):%Y-%m-%dT%H:%M:%SZ}"
        score = scores.get(each)
        value = f"{score.objective}={score.metrics[score.objective or '']}" if score else ""
        notes = ["best"] * (each == best) + ["not resumable"] * (not manifest.resumable)
        rows[each] = [time, filesize.decimal(manifest.size), value, ", ".join(notes)]
    header = ["ID", "STEP", *["JOB"] * bool(makers), "COMMITTED", "SIZE", "SCORE", "NOTE"]
    lines = (
        [each, each.step, *[makers.get(each.writer)] * bool(makers), *rows[each]] for each in sorted(rows)
    )
    print(table([header, *lines]))


def _contents_of(store: Store) -> Contents:
    contents = Catalog(store).read()
    if contents == Contents():
        runs = [
            each for each in store.children("")[:MOST_HINTS] if store.children(f"{each}/{layout.WRITERS}")
        ]
        hint = (
            f" It holds runs, such as {store.url}/{runs[0]}. `keepstep runs list` shows them." if runs else ""
        )
        raise KeepstepError(f"There is no checkpoint in {store.url}.{hint}")
    return contents


def _makers(found: Results) -> dict[int, str]:
    """By writer, the job's name. Empty if they all have the same, or a claim is damaged."""
    with suppress(FatalError):
        if len(set(found.makers.values())) > 1:
            return found.makers
    return {}


def _verify(store: Store, folder: str, manifest: Manifest) -> None:
    with _progress(folder, manifest, transient=True) as advance:
        transfer.verify(store, folder, manifest, advance)


@contextmanager
def _progress(label: str, manifest: Manifest, *, transient: bool = False) -> Iterator[transfer.Progress]:
    console = Console(stderr=True)
    columns = (progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
    quiet = transient and not console.is_terminal
    with progress.Progress(label, *columns, console=console, transient=transient, disable=quiet) as bar:
        task = bar.add_task(label, total=manifest.size)
        yield lambda size: bar.advance(task, size)
