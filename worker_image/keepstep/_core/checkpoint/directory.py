"""Where checkpoints and models come from and go to: the agent's folders in a pod, else a local one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.links import link
from keepstep._core.checkpoint.local.folder import LocalFolder
from keepstep._core.cluster.standby import resumed_step
from keepstep._core.settings import Settings
from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import DRAFT, NOT_RESUMABLE, AttemptFolder, is_lasting, saved_checkpoints


class Directory:
    def __init__(self, settings: Settings, codec: TensorCodec) -> None:
        self._settings, self._pod = settings, settings.pod
        self._folder = _PodFolder(settings) if self._pod else LocalFolder(settings, codec)
        self.to_score = self._folder.to_score
        self.clear_scratch()

    @property
    def tensorboard(self) -> Path:
        return self._folder.tensorboard

    @property
    def scratch(self) -> Path:
        """Holds what every later checkpoint includes, such as the tensors of finished stages."""
        return self.private("stages")

    def private(self, name: str) -> Path:
        """A folder that lasts as long as this process."""
        (self._folder.private / name).mkdir(parents=True, exist_ok=True)
        return self._folder.private / name

    def clear_scratch(self) -> None:
        shutil.rmtree(self._folder.private, ignore_errors=True)

    def new_model(self, number: int) -> AbstractContextManager[Path]:
        """Of an attempt's exports, the one with the highest number counts."""
        return self._folder.new_model(number)

    def back_up_model(self, model: Path, number: int) -> None:
        """It takes the place of the leader's if that is missing when this worker saves."""
        self._folder.back_up_model(model, number)

    def run_name(self) -> str:
        """The same in every attempt of the leader, and another in any other run."""
        saves = self._settings.membership.is_leader and self._settings.options.checkpoints
        if saves and isinstance(self._folder, LocalFolder):
            return self._folder.run_name()
        return (os.environ.get(names.JOB_UID) or uuid.uuid4().hex)[:8]

    def resume_point(self) -> Path | None:
        if self._settings.membership.is_evaluator or not (self._pod or self._settings.options.checkpoints):
            return None
        return self._folder.resume_point()

    @contextmanager
    def new_checkpoint(
        self, step: int, *, can_resume: bool, rescued: bool, stops: bool = False
    ) -> Iterator[Path]:
        """Yields a folder to fill, which counts only if the block ends without an error."""
        with self._folder.new_checkpoint(step, contested=rescued) as draft:
            yield draft
            if not can_resume:
                (draft / NOT_RESUMABLE).touch()
            elif (stops or rescued) and self._settings.shards and isinstance(self._folder, _PodFolder):
                self._folder.offer(draft, step)


class _PodFolder:
    """The agent checks, stores and removes what is put here."""

    def __init__(self, settings: Settings) -> None:
        self._settings, membership = settings, settings.membership
        # An attempt's folder is removed once the next has begun, and with shards the process lives on.
        own = self._pod.path / f".{membership.name}"
        self.private = self._pod.pod_dir / f".library{membership.suffix}" if settings.shards else own

    @property
    def _pod(self) -> AttemptFolder:
        assert self._settings.pod
        return self._settings.pod

    @property
    def tensorboard(self) -> Path:
        return self._pod.tensorboard

    def resume_point(self) -> Path | None:
        """In an elastic job the folder exists only for the leader."""
        return self._pod.restored if resumed_step(self._pod) else None

    def to_score(self) -> Iterator[tuple[Path, Path]]:
        """For the evaluator: each checkpoint that waits, with the file for its score, oldest first."""
        for each in sorted(each for each in self._pod.inbox.glob("*") if CheckpointId.parse(each.name)):
            if not (result := self._pod.scores / f"{each.name}.json").exists():
                yield each, result

    def new_checkpoint(self, step: int, *, contested: bool) -> AbstractContextManager[Path]:
        """Each survivor has an outbox of its own, and their agents settle a contest."""
        return self._new(self._pod.outbox / str(step))

    def offer(self, draft: Path, step: int) -> None:
        """Lets the next attempt begin from it while it is uploaded. Without room for that, it waits."""
        with suppress(OSError), self._new(self._pod.offer / str(step)) as offer:
            shutil.copytree(draft, offer, copy_function=link, dirs_exist_ok=True)

    def new_model(self, number: int) -> AbstractContextManager[Path]:
        return self._new(self._pod.models / str(number))

    def back_up_model(self, model: Path, number: int) -> None:
        folder = self._pod.backup_models
        earlier = saved_checkpoints(folder)
        with self._new(folder / str(number)) as draft:
            shutil.copytree(model, draft, copy_function=link, dirs_exist_ok=True)
        for each in earlier:
            shutil.rmtree(each)

    @contextmanager
    def _new(self, final: Path) -> Iterator[Path]:
        draft = final.with_name(DRAFT)
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        try:
            yield draft
        except BaseException:
            shutil.rmtree(draft, ignore_errors=True)
            raise
        for path in (draft, *draft.rglob("*")):
            # The agent may run as another user, and must read and then remove all this.
            path.chmod(0o777 if path.is_dir() else 0o444 if is_lasting(path.stat()) else 0o644)
        draft.rename(final)
