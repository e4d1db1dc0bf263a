"""What a run holds besides checkpoints and models: its script's outputs, and the code that made it."""

import posixpath
import re
import shutil
import tarfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keepstep.protocol.names import EVALUATOR
from keepstep.protocol.project import ARCHIVE, OUTPUTS
from keepstep_agent.storage import layout, open_store
from keepstep_agent.storage.errors import MissingError, UnsoundError
from keepstep_agent.storage.files import stays_inside
from keepstep_agent.storage.snapshots import save_snapshot
from keepstep_agent.storage.store import StoredObject
from keepstep_client.checkpoints.folders import new_folder
from keepstep_client.checkpoints.results import Meter, Results, unmetered
from keepstep_client.errors import KeepstepError
from keepstep_client.text import some

ONLY_OUTPUTS, ONLY_CODE = "Outputs", "Code"
FILES_AT_ONCE = 8

_OUTPUT = re.compile(rf"{layout.OUTPUTS}/([0-9]+)/(?:([0-9]+)|{EVALUATOR})/(.+)")


def pull(
    results: Results, wanted: str, target: Path, meter: Meter = unmetered, *, outputs: bool = True
) -> str:
    """Outputs, Code, or what `Results.folder_of` takes. Returns in words what was pulled."""
    url = results.store.url
    if wanted.capitalize() == ONLY_CODE:
        _pull_code(results, target)
        return f"the code of {url}"
    if wanted.capitalize() == ONLY_OUTPUTS:
        if not (count := _pull_outputs(results, target)):
            raise KeepstepError(f"There are no outputs in {url}.")
        return f"{some(count, 'output')} of {url}"
    try:
        folder = results.folder or results.folder_of(wanted)
    except KeepstepError as error:
        raise KeepstepError(
            f"{error}{' --outputs pulls the outputs alone.' * bool(outputs_of(results))}"
        ) from None
    results.download(folder, target, meter)
    count = _add_outputs(results, target) if outputs else 0
    return f"{url}/{folder}" + (f" and {some(count, 'output')}" if count else "")


def outputs_of(results: Results) -> dict[str, StoredObject]:
    """By their paths in the script's folder. The latest attempt's file counts, and in that the leader's."""
    ranked = []
    for stored in results.store.objects(layout.OUTPUTS):
        if (found := _OUTPUT.fullmatch(stored.path)) is None:
            continue
        writer, rank, path = int(found[1]), float(found[2] or "inf"), found[3]
        if stays_inside(path) and not results.is_later(writer):
            ranked.append((writer, -rank, path, stored))
    return {path: stored for *_, path, stored in sorted(ranked)}


def _pull_outputs(results: Results, target: Path) -> int:
    """Returns how many files there are. Without any, no folder is made."""
    outputs = outputs_of(results)

    def fetch(folder: Path, path: str) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / path).open("wb") as output:
            output.writelines(results.store.stream(outputs[path].path))

    if outputs:
        with new_folder(target, "the outputs") as folder, ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(fetch, [folder] * len(outputs), outputs))
    return len(outputs)


def _add_outputs(results: Results, pulled: Path) -> int:
    """To a checkpoint or a model that was just pulled."""
    if (pulled / OUTPUTS).exists():
        if outputs_of(results):
            warnings.warn(f"{pulled} has its own {OUTPUTS}: pull the script's with --outputs.", stacklevel=1)
        return 0
    return _pull_outputs(results, pulled / OUTPUTS)


def _pull_code(results: Results, target: Path) -> None:
    if (code := (results.record or {}).get("spec", {}).get("code")) is None:
        raise KeepstepError(f"{results.store.url} has no code, since its job had that in its image.")
    path, place = layout.code_path(code["sha256"]), results.location
    stores = [
        results.store,
        *([open_store(replace(place, url=layout.shared_beside(place.url)))] if place else ()),
    ]
    with new_folder(target, "the code") as folder:
        folder.mkdir()
        for store in stores:
            with suppress(MissingError):
                save_snapshot(store.stream(path), code["sha256"], folder.with_name(ARCHIVE))
                break
        else:
            raise KeepstepError(f"The code of {results.store.url} is not in the store.")
        _unpack(folder.with_name(ARCHIVE), folder)


def _unpack(file: Path, folder: Path) -> None:
    """Only what `keepstep run` packs. The Python of Debian 12, for one, lacks tarfile's own filters."""
    with tarfile.open(file) as archive:
        for member in archive:
            name = posixpath.normpath(member.name)
            if not (member.isfile() or member.isdir()) or not (name == "." or stays_inside(name)):
                raise UnsoundError(f"{member.name!r} is no file or folder within it")
            path = folder / name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if source := archive.extractfile(member):
                path.touch(0o777 if member.mode & 0o100 else 0o666)
                with path.open("wb") as output:
                    shutil.copyfileobj(source, output)
