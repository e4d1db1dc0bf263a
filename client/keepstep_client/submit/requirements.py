"""Gathers a project's requirements into files that mean the same in a pod. Only pip reads them in full."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from keepstep_client.errors import KeepstepError
from keepstep_client.submit.options import read_text, read_toml
from keepstep_client.submit.submission import Submission

# At the top of the snapshot, which has no other hidden files unless they were asked for.
REQUIREMENTS = ".keepstep-requirements.txt"
_CONSTRAINTS = ".keepstep-constraints.txt"
_PYPROJECT = "pyproject.toml"

_COMMENT = re.compile(r"(^|\s)#.*")
_OTHER_FILE = re.compile(r"(?:-(?P<short>[rc])|--(?P<long>requirement|constraint)=?)\s*(?P<path>(?!.*://).+)")
_THE_PROJECT = re.compile(r"(?:(?:-e|--editable)[= ]*)?\./?(?:\[(?P<extras>.*)\])?")
# The pod brings the library, in the operator's version.
_KEEPSTEP = re.compile(r"keepstep(?![\w.-])|.*#egg=keepstep(?![\w.-])", re.IGNORECASE)


def requirement_files(submission: Submission) -> dict[str, bytes]:
    """By their names in the snapshot. Empty if there is nothing to install."""
    code = Path(submission.code)
    root = code if code.is_dir() else code.parent
    if submission.requirements:
        file = Path(submission.requirements)
    elif not submission.no_requirements and (code / _PYPROJECT).is_file():
        file = code / _PYPROJECT
    else:
        return {}
    lines: dict[str, list[str]] = {REQUIREMENTS: [], _CONSTRAINTS: []}
    for target, line in _read(file, REQUIREMENTS, root, ()):
        lines[target] += [] if _KEEPSTEP.match(line) else [line]
    if all(
        line.startswith("-") and not line.startswith(("-e", "--editable", "-r"))
        for line in lines[REQUIREMENTS]
    ):
        return {}
    lines[REQUIREMENTS] += [f"--constraint {_CONSTRAINTS}"] * bool(lines[_CONSTRAINTS])
    return {name: "".join(f"{line}\n" for line in each).encode() for name, each in lines.items() if each}


def _read(file: Path, target: str, root: Path, within: tuple[Path, ...]) -> Iterator[tuple[str, str]]:
    """Each line, with the file of ours that it goes into."""
    if file.resolve() in within:
        raise KeepstepError(f"{file} includes itself.")
    if file.suffix == ".toml":
        yield from ((target, each) for each in _dependencies(file, []))
        return
    for raw in re.sub(r"\\\r?\n", "", read_text(file)).splitlines():
        line = _COMMENT.sub("", raw).strip()
        if other := _OTHER_FILE.fullmatch(line):
            into = _CONSTRAINTS if (other["short"] or other["long"])[0] == "c" else target
            yield from _read(file.parent / other["path"].strip("'\""), into, root, (*within, file.resolve()))
        elif (own := _THE_PROJECT.fullmatch(line)) and (root / _PYPROJECT).is_file():
            # Its own code is on the path, so that an edit needs no new installation.
            extras = re.findall(r"[\w.-]+", own["extras"] or "")
            yield from ((target, each) for each in _dependencies(root / _PYPROJECT, extras))
        elif line:
            yield target, line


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
    groups = [project.get("dependencies", [])]
    for extra in extras:
        if extra not in project.get("optional-dependencies", {}):
            raise KeepstepError(f"{file} has no extra {extra}.")
        groups.append(project["optional-dependencies"][extra])
    if not all(isinstance(group, list) and all(isinstance(each, str) for each in group) for group in groups):
        raise KeepstepError(f"In {file}, dependencies must be a list of texts.")
    return [each for group in groups for each in group]
