"""One process's use of the run's folder: resuming, saving and pruning."""

import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.links import link
from keepstep._core.checkpoint.local import choosing, ownership, publishing
from keepstep._core.checkpoint.local.checksums import CHECKSUMS, Checksums
from keepstep._core.checkpoint.local.choosing import Damage
from keepstep._core.checkpoint.local.lock import Lock
from keepstep._core.checkpoint.local.ownership import MODEL, SCORES, TENSORBOARD, checkpoints, score_file
from keepstep._core.errors import DamagedError, RefusedError
from keepstep._core.reporting.notes import warn
from keepstep._core.settings import Settings
from keepstep.protocol import names
from keepstep.protocol.folder import resumable, write_text

# Holds the locks, the drafts and each process's own files.
WORK = ".keepstep-work"
KEPT = 2
_BACKUP = "backup-model"
_OTHER_FOLDER = f"set {names.CHECKPOINT_DIR} to another folder"


class LocalFolder:
    def __init__(self, settings: Settings, codec: TensorCodec) -> None:
        """Raises if the folder cannot be used, and has then changed nothing that another run needs."""
        self._settings, self._path, membership = settings, settings.local_folder, settings.membership
        self._codec = codec
        self._work, self.tensorboard = self._path / WORK, self._path / TENSORBOARD
        # Never the same twice: a process whose folder was deleted must not reach into its successor's.
        self.private = self._work / f"{membership.name}-{uuid.uuid4().hex[:8]}"
        self._drafts, self._trash = self._work / "drafts", self._work / "trash"
        # The file has the number of the last export since the workers started.
        self._exported, self._backup = self._work / "exported", 0
        # Whether each checkpoint was sound when the evaluator came to it, by its name and version.
        self._sound: dict[tuple[str, int], bool] = {}
        try:
            self._lock = Lock(self._path, self._work, membership)
            for left in self._work.glob(f"{membership.name}-*"):
                shutil.rmtree(left, ignore_errors=True)
            if not membership.is_evaluator:
                with self._lock.exclusively():
                    self._finish_drafts()
                    self._require_free_names()
                    self._exported.unlink(missing_ok=True)
            # The lock's files may be writable in a folder that is not.
            if not os.access(self._path, os.W_OK):
                raise PermissionError("it is not writable")
        except OSError as error:
            raise RefusedError(f"Cannot use {self._path}: {error}. Mend that, or {_OTHER_FOLDER}.") from None
        if not self._lock.protects:
            self._say(f"The file system of {self._path} has no locks: see that no other run uses it.")

    def run_name(self) -> str:
        file = self._work / "name"
        if not (file.exists() and file.stat().st_size):
            write_text(file, ownership.older_run_name(self._path) or uuid.uuid4().hex[:8])
        return file.read_text(errors="replace")

    def resume_point(self) -> Path | None:
        """Every worker finds the same, whether or not the leader has already moved the damaged ones."""
        damage: Damage = {}
        found = choosing.first_sound(
            filter(resumable, reversed(checkpoints(self._path))), damage, self._codec
        )
        if damage and not found:
            raise RefusedError(
                f"Cannot resume: no checkpoint in {self._path} is sound. {choosing.describe(damage)} "
                "Restore the files, or remove these checkpoints to start over."
            )
        with self._lock.exclusively():
            self._require_free_steps(after=int(found.name) if found else -1)
            if self._settings.membership.is_leader:
                self._set_aside(damage)
        return found

    def to_score(self) -> Iterator[tuple[Path, Path]]:
        """For the evaluator: each sound checkpoint that lacks a score, with the file for that, oldest first.

        The newest comes in any case, since it tells a new process where the trainers are.
        """
        found = checkpoints(self._path)
        for each in found:
            if (each is found[-1] or not score_file(each).exists()) and self._is_sound(each):
                yield each, score_file(each)

    @contextmanager
    def new_checkpoint(self, step: int, *, contested: bool) -> Iterator[Path]:
        """Of the survivors who contest a step, the first stands, and none prunes."""
        final = self._path / str(step)
        with self._draft(final) as draft:
            yield draft
            self._publish_backup()  # before the draft is complete, and may be found after a crash
            earlier = [each for each in checkpoints(self._path) if int(each.name) < step and resumable(each)]
            # Never the last, which has to stand in for this one if it is damaged.
            publishing.complete(draft, final.name, donor=earlier[-2] if len(earlier) > 1 else None)
        with self._changing():
            if contested and ownership.is_own(final):
                publishing.discard(draft)
            else:
                self._publish(draft, final)
            if not contested:
                self._prune()

    @contextmanager
    def new_model(self, number: int) -> Iterator[Path]:
        with self._draft(self._path / MODEL) as draft:
            yield draft
            publishing.complete(draft, MODEL)
        with self._changing():
            self._publish_model(draft, number)

    def back_up_model(self, model: Path, number: int) -> None:
        self._backup = 0
        shutil.rmtree(self.private / _BACKUP, ignore_errors=True)
        shutil.copytree(model, self.private / _BACKUP, copy_function=link)
        self._backup = number

    def _publish_backup(self) -> None:
        """A script that resumes from this worker's checkpoint may never come to its last export again."""
        if not self._backup:
            return
        with self._changing():
            if self._backup > (int(self._exported.read_text()) if self._exported.exists() else 0):
                with self._draft(self._path / MODEL) as draft:
                    shutil.copytree(self.private / _BACKUP, draft, dirs_exist_ok=True)
                    publishing.complete(draft, MODEL)
                self._publish_model(draft, self._backup)

    def _publish_model(self, draft: Path, number: int) -> None:
        self._publish(draft, self._path / MODEL)
        write_text(self._exported, str(number))

    @contextmanager
    def _draft(self, final: Path) -> Iterator[Path]:
        self._lock.require_held()
        draft = self._drafts / f"{self.private.name}-{final.name}"
        publishing.discard(draft)
        draft.mkdir(parents=True)
        try:
            yield draft
        except BaseException:
            publishing.discard(draft)
            raise

    @contextmanager
    def _changing(self) -> Iterator[None]:
        self._lock.require_held()
        with self._lock.exclusively():
            yield

    def _publish(self, draft: Path, final: Path) -> None:
        if not ownership.is_own(final) and ownership.read_score(score_file(final)):
            score_file(final).unlink()  # it was that of a checkpoint which is gone
        publishing.publish(draft, final, self._trash)

    def _finish_drafts(self) -> None:
        """Those of earlier runs. This one has none until all its workers have come this far."""
        for draft in sorted(self._drafts.glob("*")):
            try:
                checksums = Checksums.read(draft)
            except DamagedError:
                checksums = None
            if checksums:
                self._publish(draft, self._path / checksums.name)
            else:
                publishing.discard(draft)

    def _prune(self) -> None:
        damage: Damage = {}
        found = checkpoints(self._path)
        # Before the best is chosen, since a score may arrive at any time.
        unscored = [each for each in found if self._settings.has_evaluator and not score_file(each).exists()]
        best = choosing.ranked(found, damage)[:1]
        self._set_aside(damage)  # without its score, there is no telling whether it is the best
        older = [each for each in found if each not in damage and resumable(each)][:-KEPT]
        for each in set(older) - {*unscored, *best}:
            publishing.remove(each, self._trash)

    def _set_aside(self, damage: Damage) -> None:
        """Under a name that no longer counts. What is left of it may still be of use to someone."""
        for each, error in damage.items():
            suffixes = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
            targets = (each.with_name(f"{each.name}.damaged{suffix}") for suffix in suffixes)
            target = each.rename(next(itertools.filterfalse(os.path.lexists, targets)))
            warn(f"{choosing.describe({each: error})} It was renamed to {target.name}, and is not used.")

    def _is_sound(self, checkpoint: Path) -> bool:
        try:
            marker = checkpoint / CHECKSUMS
            key = checkpoint.name, (marker if marker.exists() else checkpoint).stat().st_mtime_ns
        except FileNotFoundError:
            return False
        if key not in self._sound:
            damage: Damage = {}
            self._sound[key] = bool(choosing.first_sound([checkpoint], damage, self._codec))
            if damage and checkpoint.exists():
                warn(f"{choosing.describe(damage)} It is not scored.")
        return self._sound[key]

    def _require_free_names(self) -> None:
        taken = [ownership.in_the_way(self._path / MODEL)]
        shared = [self.tensorboard]
        if self._settings.has_evaluator:
            shared.append(scores := self._path / SCORES)
            files = (each for each in scores.glob("*.json") if each.stem.isdecimal())
            taken += [each for each in files if not ownership.read_score(each)]
        taken += [each for each in shared if os.path.lexists(each) and not each.is_dir()]
        if first := next(filter(None, taken), None):
            raise _name_is_taken(first)

    def _require_free_steps(self, after: int) -> None:
        for each in ownership.numbered(self._path):
            if int(each.name) > after and not ownership.is_own(each):
                if taken := ownership.in_the_way(each):
                    raise _name_is_taken(taken)
                # It may be one that has lost all its files.
                self._say(f"{each} holds no checkpoint, and is not counted.")

    def _say(self, message: str) -> None:
        if self._settings.membership.is_leader:
            warn(message)


def _name_is_taken(path: Path) -> RefusedError:
    what = "is a symbolic link" if path.is_symlink() else "was not put there by Keepstep"
    return RefusedError(f"{path} {what}, and the run may need that name. Move it away, or {_OTHER_FOLDER}.")
