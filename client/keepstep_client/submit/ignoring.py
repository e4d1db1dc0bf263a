"""Walks a project's folder, past what git would ignore and what no job needs."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from keepstep.protocol.project import OUTPUTS
from keepstep_client.errors import KeepstepError
from keepstep_client.submit.git import tracked_in

# Patterns, and the folder that they are relative to. Later ones win.
_Rules = tuple[tuple[Path, GitIgnoreSpec], ...]


class Walker:
    def __init__(self, root: Path, exclude: Sequence[str]) -> None:
        try:
            self._excluded = ((root, GitIgnoreSpec.from_lines(exclude)),)
        except (ValueError, re.error) as error:
            raise KeepstepError(f"exclude: {error}") from None
        self._root, self._from_above = root, _rules_above(root)
        # With the folders that they are in.
        files = map(Path, tracked_in(root))
        self._tracked = {root / each for each in {each for file in files for each in (file, *file.parents)}}

    def walk(self, folder: Path) -> Iterator[Path]:
        """The files of the root, or of one of its folders, and the folders of which nothing is left."""
        rules = self._from_above
        for parent in reversed(folder.parents):
            rules += _rules_in(parent) if parent.is_relative_to(self._root) else ()
        return self._walk(folder, rules, is_ignored=False)

    def _walk(self, folder: Path, rules: _Rules, *, is_ignored: bool) -> Iterator[Path]:
        rules += _rules_in(folder)
        for entry in sorted(folder.iterdir()):
            if self._is_needless(entry) or _ignores(self._excluded, entry):
                continue
            # As in git, the rules do not apply to what is tracked.
            if (matches := is_ignored or _ignores(rules, entry)) and entry not in self._tracked:
                continue
            if entry.is_symlink() and not (entry.is_file() and entry.resolve().is_relative_to(self._root)):
                raise KeepstepError(
                    f"{entry} is a link to something other than one of the project's files. Copy that here, "
                    "or leave the link out with --exclude."
                )
            if entry.is_dir():
                within = self._walk(entry, rules, is_ignored=matches)
                yield next(within, entry)
                yield from within
            elif entry.is_file():
                yield entry

    def _is_needless(self, entry: Path) -> bool:
        """Hidden files are where credentials are kept. A local run's outputs would pass for the job's."""
        if entry.name.startswith(".") or entry.name == "__pycache__":
            return True
        if entry == self._root / OUTPUTS and entry.is_dir():
            return not (entry / "__init__.py").exists()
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
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    return ((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


def _is_pattern(line: str) -> bool:
    """To git, a line that is none matches nothing."""
    try:
        GitIgnoreSpec.from_lines([line])
    except (ValueError, re.error):
        return False
    return True


def _ignores(rules: _Rules, entry: Path) -> bool:
    slash = "/" * entry.is_dir()
    verdicts = (each.check_file(entry.relative_to(base).as_posix() + slash) for base, each in reversed(rules))
    return next((each.include for each in verdicts if each.include is not None), False)
