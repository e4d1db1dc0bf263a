"""In the leader's pod: completes a copy of the script's folder with what the other pods have written."""

import filecmp
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import TypeVar

from keepstep_agent.plain_scripts import copying, formats, restored, step_folders
from keepstep_agent.plain_scripts.parts import NOTHING, Answer, Exchange
from keepstep_agent.plain_scripts.step_folders import StepFolder, family_of, is_met
from keepstep_agent.plain_scripts.truncation import DOUBT_SECONDS
from keepstep_agent.status import Status
from keepstep_agent.storage import transfer
from keepstep_agent.storage.errors import UnsoundError
from keepstep_agent.storage.files import list_files
from keepstep_agent.storage.manifest import MIRROR, Manifest
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.uploader import SILENCE_SECONDS

POLL_SECONDS = 0.1

T = TypeVar("T")


class PartError(OSError):
    """A step folder cannot be completed now."""

    def __init__(self, folder: str, why: str, answers: list[Answer] | None = None) -> None:
        super().__init__(f"{folder or 'the checkpoint'} {why}")
        self.folder = folder
        self.was_answered = answers is not None
        # Asking again would bring the same answers.
        self.is_final = answers is not None and all(each.is_last for each in answers)
        self.all_have_finished = answers is not None and all(each.has_finished for each in answers)


class Gatherer:
    def __init__(self, status: Status, store: Store) -> None:
        self._status, self._store = status, store
        self._exchange = Exchange(store, status.now.writer)
        self._exchange.reopen(0)
        self._ranks = range(1, status.now.trainers)
        self._completed: Path | None = None
        self._parts: set[str] = set()
        self._has_warned = False
        # The last checkpoint's files, and since when the next has had fewer.
        self._previous = set(restored.recorded(status.folder))
        self._short_since: float | None = None
        self._has_awaited_ends = False

    def complete(self, copy: Path, *, is_model: bool = False) -> None:
        """Raises `PartError`, and then it may be called again."""
        if copy == self._completed:
            return
        files = list_files(copy / MIRROR)
        if not self._has_warned and (stray := self._exchange.stray()) and stray not in files:
            self._has_warned = True
            self._status.warn(
                f"Another pod than the leader has written {stray}, which is not stored. Put each rank's "
                "files into a folder that is named by the step, such as step-100."
            )
        own = {path: about for path, about in files.items() if not path.startswith(f"{restored.RANKS}/")}
        if folders := step_folders.find(copy / MIRROR, own, restored.untouched(self._status.folder, own)):
            if is_model and any(each.is_own for each in folders):
                self._await_ends()
            self._gather(copy / MIRROR, folders, is_model=is_model)
            self._previous, self._short_since = set(list_files(copy / MIRROR)), None
        self._completed = copy

    def close(self) -> None:
        self._exchange.close()

    def _await_ends(self) -> None:
        """Only the end of a pod's script shows that it adds nothing more to a folder without an index."""
        until, count = time.monotonic() + DOUBT_SECONDS, self._status.meter("the other pods' ends")
        for rank in () if self._has_awaited_ends else self._ranks:
            while not (self._exchange.last_answer(rank) or self._status.is_over or time.monotonic() > until):
                count(1)
                time.sleep(POLL_SECONDS)
        self._has_awaited_ends = True

    def _gather(self, mirror: Path, folders: list[StepFolder], *, is_model: bool) -> None:
        answers = self._ask(folders)
        parts = {part for each in answers for part in each.parts.values() if part}
        found: list[tuple[int, str, Manifest]] = []
        for newest, *older in step_folders.by_family(folders):
            found += (its := self._find_parts(newest, answers))
            if newest.is_own and not is_model:
                theirs = (each.path.removeprefix(f"{MIRROR}/") for *_, part in its for each in part.files)
                self._check_none_lacks(newest, {*newest.files, *theirs}, answers)
            for folder in older:
                try:
                    found += self._find_parts(folder, answers)
                except PartError:  # no script resumes from it, and its weights may be all that is wanted
                    if folder.is_sharded:
                        shutil.rmtree(mirror / folder.path)
        for rank, part, manifest in found:
            self._merge(mirror, rank, part, manifest)
        for part in self._parts - parts:
            self._exchange.remove_part(part)
        self._parts = parts

    def _ask(self, folders: list[StepFolder]) -> list[Answer]:
        request, newest = self._exchange.ask([each.path for each in folders]), folders[-1].path
        try:
            answer_of = partial(self._exchange.answer_to, request)
            answers = [self._await(newest, rank, partial(answer_of, rank)) for rank in self._ranks]
        finally:
            self._exchange.withdraw(request)
        # Or the answers may be of a later save under the same name.
        now = copying.list_regular(self._status.folder.mirrored)
        for folder in folders:
            for path in (each for each in folder.written if not formats.is_log(each)):
                changed = now[path].st_mtime_ns != folder.files[path].st_mtime_ns if path in now else None
                if changed or (changed is None and folder.step is None):
                    raise PartError(folder.path, "was written again before all pods had sent their parts")
        return answers

    def _find_parts(self, folder: StepFolder, answers: list[Answer]) -> list[tuple[int, str, Manifest]]:
        found, sizes = [], {path: about.st_size for path, about in folder.files.items()}
        for rank, answer in zip(self._ranks, answers, strict=True):
            # A pod that had a part in the saver's other folders has one in this.
            siblings = (part for path, part in answer.parts.items() if family_of(path) == folder.family)
            part = answer.parts.get(folder.path, NOTHING if set(siblings) <= {NOTHING} else None)
            if part is None:
                raise PartError(folder.path, f"is not whole in the pod of rank {rank}", [answer])
            if part:
                read = partial(transfer.read_manifest, self._store, self._exchange.folder_of(part))
                manifest = self._await(folder.path, rank, read)
                sizes |= {each.path.removeprefix(f"{MIRROR}/"): each.size for each in manifest.files}
                found.append((rank, part, manifest))
        for path, size in folder.needs().items():
            if not is_met(size, sizes.get(path)):
                raise PartError(folder.path, f"needs {path}, which no pod has written in full", answers)
        return found

    def _check_none_lacks(self, folder: StepFolder, paths: set[str], answers: list[Answer]) -> None:
        """A pod may have answered before its save, or in the middle of it."""
        lacking = _tensors(folder, self._previous) - _tensors(folder, paths)
        if not lacking or all(each.has_finished for each in answers):
            return
        self._short_since = self._short_since or time.monotonic()
        was_cut_off = any(each.is_last and not each.has_finished for each in answers)
        if was_cut_off or time.monotonic() - self._short_since < DOUBT_SECONDS:
            raise PartError(folder.path, "has fewer files of tensors than the save before it", answers)

    def _await(self, folder: str, rank: int, read: Callable[[], T | None]) -> T:
        heard, since, count = None, time.monotonic(), self._status.meter(f"{rank} {time.monotonic()}")
        while (result := read()) is None:
            if (beat := self._exchange.heartbeat(rank)) != heard:
                heard, since = beat, time.monotonic()
            if time.monotonic() - since > SILENCE_SECONDS or self._status.is_over:
                raise PartError(folder, f"needs the part of the pod of rank {rank}, which does not answer")
            count(1)  # or the launcher would take the wait for a store that stalls
            time.sleep(POLL_SECONDS)
        return result

    def _merge(self, mirror: Path, rank: int, part: str, manifest: Manifest) -> None:
        download, folder = self._status.folder.path / "part", self._exchange.folder_of(part)
        try:
            transfer.restore(self._store, folder, manifest, download, self._status.meter(folder))
        except UnsoundError as error:
            self._exchange.remove_part(part)  # so that it is sent again
            raise PartError("", f"has a damaged part from the pod of rank {rank}: {error}") from None
        for path in list_files(download / MIRROR):
            source, target = download / MIRROR / path, mirror / path
            if target.exists():
                if filecmp.cmp(source, target, shallow=False):
                    continue
                target = mirror / restored.RANKS / str(rank) / path
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
        shutil.rmtree(download)


def _tensors(folder: StepFolder, paths: Iterable[str]) -> Counter[str]:
    """How many such files that folder's saver has under each name, numbers aside."""
    names = map(formats.family, filter(formats.may_hold_tensors, paths))
    return Counter(name for name in names if name.startswith(f"{formats.family(folder.path)}/"))
