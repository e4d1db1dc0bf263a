"""Gathers a project's requirements into files that mean the same in a pod. Only pip reads them in full."""

import hashlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.code import Code
from keepstep_client.submit.credentials import secret_in
from keepstep_client.submit.options import read_text, read_toml
from keepstep_client.submit.submission import Submission

# At the top of the snapshot, which has no other hidden files unless they were asked for.
REQUIREMENTS = ".keepstep-requirements.txt"
_CONSTRAINTS = ".keepstep-constraints.txt"
_PYPROJECT = "pyproject.toml"

_COMMENT = re.compile(r"(^|\s)#.*")
_OTHER_FILE = re.compile(r"(?:-(?P<short>[rc])|--(?P<long>requirement|constraint)=?)\s*(?P<path>(?!.*://).+)")
_THE_PROJECT = re.compile(r"(?:(?:-e|--editable)[= ]*)?\./?(?:\[(?P<extras>.*)\])?")
_WITH_EXTRAS = re.compile(r"(?P<name>[\w.-]+)\s*\[(?P<extras>.*)\]")
# The pod brings the library, in the operator's version.
_KEEPSTEP = re.compile(r"keepstep(?![\w.-])|.*#egg=keepstep(?![\w.-])", re.IGNORECASE)


def requirement_files(submission: Submission, code: Code) -> dict[str, bytes]:
    """By their names in the snapshot. Empty if there is nothing to install."""
    if (file := _chosen(submission)) is None:
        return {}
    lines: dict[str, list[str]] = {REQUIREMENTS: [], _CONSTRAINTS: []}
    for target, line in _read(file, REQUIREMENTS, code.root, ()):
        lines[target] += [] if _KEEPSTEP.match(line) else [line]
    wanted, constraints = lines.values()
    if all(line.startswith("-") and not line.startswith(("-e", "--editable", "-r")) for line in wanted):
        return {}
    if why := secret_in("\n".join([*wanted, *constraints]).encode()):
        raise KeepstepError(f"{file} {why}. Write ${{NAME}} in its place, and pass --secret NAME=SECRET/KEY.")
    # A run keeps its packages for as long as this file is the same.
    if used := [*constraints, *_checksums(wanted, code)]:
        wanted += [f"--constraint {_CONSTRAINTS}"] * bool(constraints)
        wanted.append(f"# {hashlib.sha256(repr(used).encode()).hexdigest()}")
    return {name: "".join(f"{line}\n" for line in each).encode() for name, each in lines.items() if each}


def _chosen(submission: Submission) -> Path | None:
    folder = Path(submission.code)
    if submission.requirements:
        return Path(submission.requirements)
    if submission.no_requirements:
        return None
    if (file := folder / _PYPROJECT).is_file() and _lists_dependencies(file):
        return file
    if (file := folder / "requirements.txt").is_file():
        warnings.warn(
            f"Nothing is installed: pass --requirements {file}, or --no-requirements.", stacklevel=1
        )
        return None
    return folder / _PYPROJECT if (folder / _PYPROJECT).is_file() else None


def _checksums(lines: list[str], code: Code) -> Iterator[str]:
    """Of the project's own wheels and folders that the lines name."""
    words = (word for line in lines for word in re.split(r"[\s\[;=]|file:", line))
    named = {Path(word) for word in words if "/" in word or word.endswith((".whl", ".tar.gz", ".zip"))}
    named -= {Path()}
    if any(map(_THE_PROJECT.fullmatch, lines)):
        named |= {Path("setup.py"), Path("setup.cfg"), Path(_PYPROJECT)}
    for name, file in code.files.items() if named else ():
        if named.intersection((Path(name), *Path(name).parents)):
            yield f"{name} {hashlib.sha256(file.read_bytes()).hexdigest()}"


def _read(file: Path, target: str, root: Path, within: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """Each line, with the file of ours that it goes into."""
    if file.resolve() in within:
        raise KeepstepError(f"{file} includes itself.")
    if file.suffix == ".toml":
        yield from ((target, each) for each in _dependencies(file, []))
        return
    text, project = re.sub(r"\\\r?\n", "", read_text(file)), root / _PYPROJECT
    for line in (_COMMENT.sub("", each).strip() for each in text.splitlines()):
        if other := _OTHER_FILE.fullmatch(line):
            into = _CONSTRAINTS if (other["short"] or other["long"])[0] == "c" else target
            yield from _read(file.parent / other["path"].strip("'\""), into, root, (*within, file.resolve()))
        elif (own := _THE_PROJECT.fullmatch(line)) and "--hash" in text:
            continue  # such a file has all the dependencies, and pip takes none without a hash
        elif own and project.is_file() and _lists_dependencies(project):
            # Its own code is on the path, so that an edit needs no new installation.
            yield from ((target, each) for each in _dependencies(project, _names_in(own["extras"])))
        elif line:
            yield target, line


def _lists_dependencies(file: Path) -> bool:
    project = read_toml(file).get("project", {})
    return "dependencies" not in project.get("dynamic", ()) and bool(
        project.keys() & {"dependencies", "optional-dependencies"}
    )


def _dependencies(file: Path, extras: list[str]) -> list[str]:
    content = read_toml(file)
    project = content.get("project", {})
    is_elsewhere = "dependencies" in (*project.get("dynamic", ()), *content.get("tool", {}).get("poetry", ()))
    if is_elsewhere and "dependencies" not in project:
        warnings.warn(
            f"{file} does not list its dependencies under [project], so none is installed. Export them, and "
            "pass that file as --requirements.",
            stacklevel=1,
        )
    groups = {"": project.get("dependencies", []), **project.get("optional-dependencies", {})}
    found, wanted = [], ["", *extras]
    for extra in wanted:
        if (group := groups.get(extra)) is None:
            raise KeepstepError(f"{file} has no extra {extra}.")
        if not (isinstance(group, list) and all(isinstance(each, str) for each in group)):
            raise KeepstepError(f"In {file}, dependencies must be a list of texts.")
        for line in group:
            # An extra may name the project's others, which pip would look for in the index.
            if (own := _WITH_EXTRAS.fullmatch(line)) and _plain(own["name"]) == _plain(project.get("name")):
                wanted += [each for each in _names_in(own["extras"]) if each not in wanted]
            else:
                found.append(line)
    return found


def _names_in(extras: str | None) -> list[str]:
    return re.findall(r"[\w.-]+", extras or "")


def _plain(package: object) -> str:
    return re.sub(r"[-_.]+", "-", str(package)).lower()
