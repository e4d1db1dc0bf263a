"""Turns what a script without the library writes to its folder into checkpoints, and puts them back."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.polling import PollBudget
from keepstep.protocol.records import Outcome
from keepstep_agent.plain_scripts import copying, formats, restored, step_folders
from keepstep_agent.plain_scripts.formats import Files, IncompleteError, Version
from keepstep_agent.plain_scripts.selection import Selector, Unfinished
from keepstep_agent.plain_scripts.step_folders import StepFolder
from keepstep_agent.plain_scripts.truncation import TruncatedError, TruncationCheck
from keepstep_agent.status import Status
from keepstep_agent.storage.files import list_files, open_file
from keepstep_agent.storage.manifest import MIRROR

# A file that stays incomplete holds every checkpoint back, which then is an error.
INCOMPLETE_SECONDS = 120
# Tensors come a moment before the file that names them.
UNNAMED_SECONDS = 2
# No script resumes from these.
_NOTES = (".yaml", ".yml", ".md", ".png", ".py")


class Mirror:
    def __init__(self, status: Status) -> None:
        self._folder, self._status = status.folder, status
        self._source = self._folder.mirrored
        self._json = _JsonFiles(self._source, self._folder.path / ".notes")
        self._truncation = TruncationCheck(self._source)
        self._staged: set[Version] = set()
        # The step folders among those, and the ones that another pod has left unfinished.
        self._folders: list[StepFolder] = []
        self._broken: set[str] = set()
        self._seen: set[Version] = set()
        # The files that are in no checkpoint, and since when.
        self._others: dict[str, float] = {}
        self._blocked_since: float | None = None
        self._warned = self._warned_of_note = False
        self._budget = PollBudget()

    def put_back(self, checkpoint: Path, rank: int = 0) -> None:
        """Before the script starts."""
        if self._source.exists():  # a full disk may have cut an earlier try short
            shutil.rmtree(self._source)
        self._source.mkdir()
        restored.place(checkpoint, self._source, rank)
        files = list_files(self._source)
        restored.record(self._folder, checkpoint, files, rank)
        self._folders, loose = self._split(files)
        self._json.refresh(loose)
        with suppress(IncompleteError):
            self._truncation.accept(self._truncation.measure(files, files))
        self._staged = formats.versions(files)

    def poll(self) -> None:
        """Calls `stage`, the less often the more it costs to find nothing new."""
        if self._budget.begin():
            staged = self._staged
            try:
                self.stage()
            finally:
                if self._staged is staged:
                    self._budget.end()

    def stage(self) -> None:
        """Copy the folder's checkpoint to the outbox, if it is new and whole."""
        try:
            files = self._list()
            unfinished = self._stage(files) if formats.versions(files) != self._seen else []
        except (IncompleteError, FileNotFoundError) as error:
            self._blocked_since = self._blocked_since or time.monotonic()
            if time.monotonic() - self._blocked_since > INCOMPLETE_SECONDS:
                raise OSError(f"{self._source / _file_of(error)} stays incomplete") from None
            return
        self._blocked_since = None
        for each in unfinished:
            if time.time() - each.folder.changed_at / 1e9 > INCOMPLETE_SECONDS:
                raise OSError(f"{self._source / _file_of(each.error)} stays incomplete")
        for path, since in () if self._warned else self._others.items():
            if time.monotonic() - since > UNNAMED_SECONDS:
                self._warn_of(path)

    def stage_last(self, outcome: str | None) -> None:
        """After the script's end, whose outcome only a launcher knows. A finished script also has a model."""
        files, rest = self._list(), outcome in (None, Outcome.FINISHED)
        try:
            if unfinished := self._stage(files, last=True, finished=outcome == Outcome.FINISHED):
                raise unfinished[0].error
        except TruncatedError as error:
            self._status.warn(
                f"The last save is in no checkpoint, since {error} is smaller than the save before it and "
                "may have been cut short."
            )
        except (IncompleteError, FileNotFoundError) as error:
            self._status.warn(f"The last save is in no checkpoint, since {_file_of(error)} is incomplete.")
        else:
            for path in sorted(self._json.unparsed if rest else self._others):
                self._warn_of(path)
        if rest and (model := self._model_among(files)) and not saved_checkpoints(self._folder.models):
            self._copy(files, model, self._folder.models).rename(self._folder.models / "1")

    def stage_without(self, broken: str) -> None:
        """After `stage_last`, if the other pods cannot complete that step folder."""
        self._broken.add(broken)
        with suppress(IncompleteError, FileNotFoundError):
            self._stage(self._list(), last=True)

    def _list(self) -> Files:
        files = list_files(self._source, changing=True)
        regular = copying.regular(files)
        for path in files.keys() - regular.keys():
            self._warn(path, f"{path} is a link or no regular file, so it is not stored.")
        return regular

    def _stage(self, files: Files, *, last: bool = False, finished: bool = False) -> list[Unfinished]:
        """Returns the newer step folders that it has passed over."""
        folders, loose = self._split(files)
        self._json.refresh(loose)
        blocked = time.monotonic() - (self._blocked_since or time.monotonic())
        selector = Selector(self._status.now.trainers, self._folders, not last, finished, blocked)
        selection = selector.select([each for each in folders if each.path not in self._broken])
        single, step = formats.select(self._source, loose, held={path for path, *_ in self._staged})
        formats.check_shards(loose)
        chosen = [*single, *(path for each in selection.chosen for path in each.current)]
        step = max([step, *(each.step or 0 for each in selection.chosen)])
        versions, json = formats.versions(files, chosen), formats.versions(self._json.kept)
        is_old = self._broken and step <= self._last_step()
        # Checkpoints that differ only in their JSON would push the real ones out of `keep.last`.
        wanted = versions | json if last and not selection.unfinished else versions
        if chosen and not is_old and not wanted <= self._staged:
            extents = self._truncation.measure(files, single)
            if not finished:
                self._truncation.check(extents, running=not last)
            self._put_in_outbox(files, chosen, single, selection.chosen, step)
            self._truncation.accept(extents)
            self._staged, self._folders = versions | formats.versions(self._json.kept), selection.chosen
        left = loose.keys() - {*single, *self._json.kept} | self._json.unparsed
        for folder in (each for each in folders if not (each.has_tensors or each.drafts)):
            left |= {path for path in folder.files if not path.endswith(".json")}
        others = (path for path in sorted(left) if not formats.is_transient(path, files))
        self._others = {path: self._others.get(path, time.monotonic()) for path in others}
        # Time alone may settle a step folder.
        self._seen = set() if selection.unfinished else formats.versions(files)
        return selection.unfinished

    def _put_in_outbox(
        self, files: Files, chosen: list[str], single: list[str], folders: list[StepFolder], step: int
    ) -> None:
        draft = self._copy(files, chosen, self._folder.outbox)
        try:
            # The script does not wait for us.
            now = self._list()
            if changed := formats.versions(files, chosen) - formats.versions(now):
                raise IncompleteError(min(changed)[0])
            inside = tuple(f"{each.path}/" for each in folders)
            if gained := [path for path in now.keys() - files.keys() if path.startswith(inside)]:
                raise IncompleteError(min(gained))
            copies = list_files(draft / MIRROR)
            formats.select(draft / MIRROR, {path: copies[path] for path in single}, origin=self._source)
            # JSON tends to follow its tensors by a moment. What is about newer tensors must stay out.
            newer = formats.versions(now) - formats.versions(files)
            if all(formats.is_own_json(path, now) for path, *_ in newer):
                self._json.refresh(self._split(now)[1])
            self._json.copy_to(draft / MIRROR)
            draft.rename(self._folder.outbox / str(max(step, self._last_step() + 1)))
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _split(self, files: Files) -> tuple[list[StepFolder], Files]:
        """Into step folders, and the files outside them."""
        folders = step_folders.find(self._source, files, restored.untouched(self._folder, files))
        inside = {path for each in folders for path in each.files}
        return folders, {path: about for path, about in files.items() if path not in inside}

    def _model_among(self, files: Files) -> list[str]:
        held, left_out = {path for path, *_ in self._staged}, set[str]()
        for folder in self._split(files)[0]:
            # The other pods no longer send their parts of a superseded one.
            is_partial = self._status.now.trainers > 1 and folder.is_sharded
            is_superseded = any(
                each.family == folder.family and each.recency >= folder.recency for each in self._folders
            )
            left_out |= folder.files.keys() - (() if is_partial and is_superseded else folder.current)
        return [p for p in files if p in held or not (p in left_out or formats.is_transient(p, files))]

    def _last_step(self) -> int:
        # The outbox first: a checkpoint leaves it only after its commit is recorded.
        waiting = [int(path.name) for path in saved_checkpoints(self._folder.outbox)]
        stored = CheckpointId.parse(self._status.now.checkpoint or "")
        return max([stored.step if stored else 0, *waiting])

    def _copy(self, files: Files, paths: Collection[str], into: Path) -> Path:
        draft = into / f".{MIRROR}"
        count = self._status.meter(f"{into} {hash(frozenset(formats.versions(files)))}")
        copying.copy(self._source, files, paths, draft, count)
        return draft

    def _warn_of(self, path: str) -> None:
        if path in self._json.unparsed:
            self._warn(
                path, f"{path} is not JSON of up to 2 MiB, so only its last version that was is stored."
            )
        else:
            self._warn(
                path,
                f"Keepstep cannot tell when {path} is complete, so it is stored only when the script "
                "finishes, and is not restored after a restart.",
            )

    def _warn(self, path: str, message: str) -> None:
        """Status has room for one file. A log or a note must not hide one that the script may resume from."""
        is_note = formats.is_log(path) or path.endswith(_NOTES)
        if not (self._warned or (is_note and self._warned_of_note)):
            self._warned, self._warned_of_note = not is_note, True
            self._status.warn(message)


class _JsonFiles:
    """A script's own JSON files. Each checkpoint gets the last version that parsed, and waits for none."""

    def __init__(self, source: Path, copies: Path) -> None:
        self._source, self._copies = source, copies
        self._seen: dict[str, tuple[int, int, int]] = {}
        # The files as they were when they last parsed.
        self.kept: dict[str, os.stat_result] = {}
        self.unparsed: set[str] = set()

    def refresh(self, files: Files) -> None:
        found = {path: about for path, about in files.items() if formats.is_own_json(path, files)}
        for path in self._seen.keys() - found.keys():
            del self._seen[path]
            self.kept.pop(path, None)
            self.unparsed.discard(path)
            self._copy_of(path).unlink(missing_ok=True)
        for path, about in found.items():
            if self._seen.get(path) != (version := (about.st_ino, about.st_size, about.st_mtime_ns)):
                with suppress(FileNotFoundError):
                    self._read(path, about)
                    self._seen[path] = version

    def copy_to(self, folder: Path) -> None:
        for path, about in self.kept.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self._copy_of(path), folder / path)
            os.utime(folder / path, ns=(about.st_mtime_ns,) * 2)

    def _read(self, path: str, about: os.stat_result) -> None:
        with open_file(self._source, path) as source:
            content = formats.read_json(source)
        if content is None:
            self.unparsed.add(path)
            return
        self._copies.mkdir(exist_ok=True)
        draft = self._copies / "draft"
        draft.write_bytes(content)
        draft.replace(self._copy_of(path))
        self.kept[path] = about
        self.unparsed.discard(path)

    def _copy_of(self, path: str) -> Path:
        return self._copies / hashlib.sha256(os.fsencode(path)).hexdigest()


def _file_of(error: Exception) -> str:
    return str(error.filename if isinstance(error, OSError) else error)
