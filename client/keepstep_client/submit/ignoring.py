"""Walks a project's folder, past what git would ignore and what no job needs."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from keepstep.protocol.project import OUTPUTS
from keepstep_client.errors import KeepstepError

# Patterns, and the folder that they are relative to. Later ones win.
_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


class Walker:
    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        self._root, self._excluded = root, ((root, _patterns(exclude, "exclude")),)
        self._from_above = _rules_above(root)

    def walk(self, folder: Path) -> Iterator[Path]:
        """The root, or one of the folders in it."""
        rules = self._from_above
        for parent in reversed(folder.parents):
            rules += _rules_in(parent) if parent.is_relative_to(self._root) else ()
        return self._walk(folder, rules)

    def _walk(self, folder: Path, rules: _Rules) -> Iterator[Path]:
        rules += _rules_in(folder)
        for entry in sorted(folder.iterdir()):
            if self._is_needless(entry) or _ignores(rules + self._excluded, entry):
                continue
            if entry.is_symlink() and not (entry.is_file() and entry.resolve().is_relative_to(self._root)):
                raise KeepstepError(
                    f"{entry} is a link to something other than one of the project's files. Copy that here, "
                    "or leave the link out with --exclude."
                )
            if entry.is_dir():
                yield from self._walk(entry, rules)
            elif entry.is_file():
                yield entry

    def _is_needless(self, entry: Path) -> bool:
        """Hidden files are where credentials are kept. A local run's outputs would pass for the job's."""
        if entry.name.startswith(".") or entry.name == "__pycache__":
            return True
        if entry == self._root / OUTPUTS and entry.is_dir():
            return not any(entry.glob("*.py"))
        return any(os.path.exists(entry / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _rules_above(root: Path) -> _Rules:
    """Those of the repository that the folder is in, unless they ignore the folder itself."""
    top = next((each for each in (root, *root.parents) if (each / ".git").exists()), None)
    if top is None:
        return ()
    rules = _rules_in(top, ".git/info/exclude")
    for parent in (each for each in reversed(root.parents) if each.is_relative_to(top)):
        rules += _rules_in(parent)
    return () if _ignores(rules, root) else rules


def _rules_in(folder: Path, name: str = ".gitignore") -> _Rules:
    if not (file := folder / name).is_file():
        return ()
    return ((folder, _patterns(file.read_text("utf-8-sig", "surrogateescape").splitlines(), str(file))),)


def _patterns(lines: Sequence[str], source: str) -> GitIgnoreSpec:
    try:
        return GitIgnoreSpec.from_lines(lines)
    except ValueError as error:
        raise KeepstepError(f"{source}: {error}") from None


def _ignores(rules: _Rules, entry: Path) -> bool:
    slash = "/" * entry.is_dir()
    verdicts = (each.check_file(entry.relative_to(base).as_posix() + slash) for base, each in reversed(rules))
    return next((each.include for each in verdicts if each.include is not None), False)
