"""Finds the files that go along with a job, and the one to run."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from rich import filesize

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.credentials import why_secret
from keepstep_client.submit.ignoring import Walker
from keepstep_client.submit.imports import with_imports
from keepstep_client.submit.submission import Submission

MOST_BYTES = 250_000_000
MOST_FILES = 20_000
NAMED_FILES = 5
_USUAL_SCRIPTS = ("train.py", "main.py", "__main__.py")


@dataclass(frozen=True)
class Code:
    root: Path
    # By their paths within the working folder.
    files: dict[str, Path]
    # A script may expect them to be there, to write into.
    empty_folders: list[str]
    # What follows `python3`.
    entry: list[str]


def collect(submission: Submission) -> Code:
    """Of a folder, all that is not ignored. Of a script, itself and the modules beside it that it imports."""
    source = Path(submission.code)
    try:
        root = (source if source.is_dir() else source.parent).resolve()
        asked = {each for pattern in submission.include for each in _matching(root, pattern)}
        included = (file for each in asked for file in chain([each], each.rglob("*")) if file.is_file())
        found = _limited(chain(included, _found(source, root, submission)), root)
        folders = [each.relative_to(root).as_posix() for each in found if each.is_dir()]
        shipped = (
            each for each in found if each.is_file() and (each in asked or not _is_held_back(each, root))
        )
        files = {each.relative_to(root).as_posix(): each for each in shipped}
    except OSError as error:
        raise KeepstepError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if submission.module:
        return Code(root, files, folders, ["-m", _checked(submission.module, files, source)])
    script = _script_among(list(files), submission.script, source) if source.is_dir() else source.name
    return Code(root, files, folders, [f"./{script}" if script.startswith("-") else script])


def _found(source: Path, root: Path, submission: Submission) -> Iterator[Path]:
    walker = Walker(root, submission.exclude)
    if source.is_dir():
        return walker.walk(root)
    if not source.is_file():
        raise KeepstepError(f"There is no file or folder {source}.")
    if submission.script or submission.module:
        raise KeepstepError(f"{source} is a script already. --script and --module are for a folder.")
    if source.suffix == ".ipynb" or source.name.startswith("."):
        raise KeepstepError(f"{source} must be a Python script, and not hidden.")
    return with_imports(root / source.name, walker.walk)


def _matching(root: Path, pattern: str) -> list[Path]:
    path = Path(pattern)
    with suppress(ValueError):  # a misplaced **
        if (
            path.parts
            and not path.is_absolute()
            and ".." not in path.parts
            and (found := list(root.glob(pattern)))
        ):
            return found
    raise KeepstepError(f"Cannot include {pattern}: nothing within {root} matches it.")


def _limited(files: Iterable[Path], root: Path) -> list[Path]:
    """It reads no file, and gives up on a folder that seems to have no end."""
    sizes: dict[Path, int] = {}
    for file in files:
        sizes[file] = 0 if file.is_dir() else file.stat().st_size
        if len(sizes) > MOST_FILES:
            break
    if sum(sizes.values()) > MOST_BYTES:
        limit, largest = f"{filesize.decimal(MOST_BYTES)}. Its largest files", +Counter(sizes)
        rows = [(filesize.decimal(size), each) for each, size in largest.most_common(NAMED_FILES)]
    elif len(sizes) > MOST_FILES:
        limit = f"{MOST_FILES:,} files. Most of those are in"
        fullest = Counter(root / each.relative_to(root).parts[0] for each in sizes).most_common(NAMED_FILES)
        rows = [(f"{count:,}", each) for each, count in fullest]
    else:
        return sorted(sizes)
    listed = "".join(f"{amount:>10}  {each.relative_to(root)}\n" for amount, each in rows)
    raise KeepstepError(
        f"{root} has more than {limit}:\n{listed}"
        "Leave them out with .gitignore or --exclude. Put data into a bucket, and name it with --input."
    )


def _is_held_back(file: Path, root: Path) -> bool:
    why = why_secret(file.resolve())
    if why and file.suffix == ".py":
        raise KeepstepError(
            f"{file} {why}. Move that into a Secret and pass --secret, or ship it all the same with "
            f"--include {file.relative_to(root)}."
        )
    if why:
        name = file.relative_to(root)
        warnings.warn(f"{name} {why}, and is not shipped. --include {name} would ship it.", stacklevel=1)
    return bool(why)


def _checked(module: str, files: Collection[str], folder: Path) -> str:
    """One whose top package is not in the folder may come from the image or the requirements."""
    if not re.fullmatch(r"\w+(\.\w+)*", module):
        raise KeepstepError(f"{module!r} is not a module's name, such as project.train.")
    paths, path = {each.removeprefix("src/") for each in files}, module.replace(".", "/")
    top = path.partition("/")[0]
    is_own = any(each.startswith(f"{top}/") or each == f"{top}.py" for each in paths)
    if (
        is_own
        and "src/__init__.py" in files
        and not any(each.startswith((f"{top}/", f"{top}.py")) for each in files)
    ):
        raise KeepstepError(f"{folder} has src/__init__.py, so the module's name is src.{module}.")
    if is_own and not paths & {f"{path}.py", f"{path}/__main__.py"}:
        raise KeepstepError(f"{folder} has neither {path}.py nor {path}/__main__.py.")
    return module


def _script_among(paths: list[str], wanted: str | None, folder: Path) -> str:
    if wanted:
        if (script := Path(os.path.normpath(wanted)).as_posix()) not in paths:
            raise KeepstepError(f"{folder} has no file {wanted}, or does not ship it.")
        return script
    scripts = [each for each in paths if each.endswith(".py") and "/" not in each]
    usual = [each for each in scripts if each in _USUAL_SCRIPTS]
    if len(usual or scripts) != 1:
        raise KeepstepError(
            f"Say with --script or --module which file in {folder} to run: "
            f"{', '.join(scripts) or 'none at its top is Python'}."
        )
    return (usual or scripts)[0]
