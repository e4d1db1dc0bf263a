"""Chooses the step folders that go into a checkpoint: the newest whole one of each saver, and its best."""

import time
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from keepstep_agent.plain_scripts import formats, tensor_files
from keepstep_agent.plain_scripts.formats import IncompleteError
from keepstep_agent.plain_scripts.step_folders import StepFolder, by_family
from keepstep_agent.plain_scripts.truncation import DOUBT_SECONDS

# In a saver's first folder, nothing shows whether another file is to follow.
SETTLE_SECONDS = 2


class Unfinished(NamedTuple):
    folder: StepFolder
    error: IncompleteError


@dataclass
class Selection:
    chosen: list[StepFolder] = field(default_factory=list)
    # Those that are newer than their saver's chosen one.
    unfinished: list[Unfinished] = field(default_factory=list)


@dataclass(frozen=True)
class Selector:
    pods: int
    # The previous checkpoint's.
    held: Collection[StepFolder]
    running: bool
    finished: bool
    # For how long the mirror has been held up.
    blocked_seconds: float = 0

    def select(self, folders: list[StepFolder]) -> Selection:
        """Raises `IncompleteError` if a saver of the previous checkpoint would drop out."""
        selection = Selection()
        for family in by_family(folders):
            unfinished = []
            for at, folder in enumerate(family):
                try:
                    self._check(folder, is_newest=at == 0)
                except IncompleteError as error:
                    unfinished.append(Unfinished(folder, error))
                else:
                    selection.chosen += [folder, *self._best(folder, family[at + 1 :])]
                    break
            else:
                if self._previous(family[0]):
                    raise unfinished[0].error
            selection.unfinished += (
                each for each in unfinished if each.folder.has_tensors or each.folder.drafts
            )
        self._check_none_is_gone(folders, selection.chosen)
        return selection

    def _check_none_is_gone(self, folders: list[StepFolder], chosen: list[StepFolder]) -> None:
        """A script may delete its folder before it writes the next. Other files must not replace it."""
        families = {each.family for each in folders}
        gone = [each.path for each in self.held if each.family not in families]
        is_meant = self.finished or (self.running and self.blocked_seconds > DOUBT_SECONDS)
        if gone and not is_meant and all(map(self._is_held, chosen)):
            raise IncompleteError(gone[0])

    def _is_held(self, folder: StepFolder) -> bool:
        return any(formats.versions(folder.files) == formats.versions(each.files) for each in self.held)

    def _check(self, folder: StepFolder, *, is_newest: bool) -> None:
        if self._is_held(folder) and not folder.drafts:
            return
        folder.check(self.pods)
        doubt = 0 if self.finished or not is_newest else self._doubt_seconds(folder)
        waited = time.time() - folder.changed_at / 1e9 if self.running else SETTLE_SECONDS
        if doubt and waited < doubt:
            raise IncompleteError(folder.path)

    def _doubt_seconds(self, folder: StepFolder) -> float:
        """For how long the script must leave it alone, if it has no file that ends a save."""
        if folder.has_last_file or folder.step is None:
            return 0
        if (previous := self._previous(folder)) is None:
            return DOUBT_SECONDS if folder.may_be_the_trainers else SETTLE_SECONDS
        expected = _tensors(previous)
        # An index counts the shards itself, and a restored folder has the other pods' files too.
        if previous.is_sharded or (self.pods > 1 and not previous.written):
            expected = Counter(expected.keys())
        if expected - _tensors(folder):
            return DOUBT_SECONDS
        # Other files, such as scores, need not come with every save.
        lacks_others = _names(previous, previous.files).keys() - _names(folder, folder.files).keys()
        return SETTLE_SECONDS if lacks_others else 0

    def _previous(self, folder: StepFolder) -> StepFolder | None:
        siblings = (each for each in self.held if each.family == folder.family)
        return max(siblings, key=lambda each: each.recency, default=None)

    def _best(self, newest: StepFolder, older: list[StepFolder]) -> Iterable[StepFolder]:
        best = newest.best
        for folder in (each for each in older if each.path == best or each.has_metrics):
            try:
                self._check(folder, is_newest=False)
            except IncompleteError:
                continue
            yield folder


def _tensors(folder: StepFolder) -> Counter[str]:
    paths = (path for path in folder.files if folder.is_sharded or path.endswith(tensor_files.SUFFIXES))
    return _names(folder, (path for path in paths if not path.endswith(".json")))


def _names(folder: StepFolder, paths: Iterable[str]) -> Counter[str]:
    """How many of its entries have each name, numbers aside."""
    entries = {path.removeprefix(f"{folder.path}/").partition("/")[0] for path in paths}
    return Counter(map(formats.family, entries))
