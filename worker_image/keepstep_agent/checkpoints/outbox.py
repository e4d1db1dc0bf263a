"""The checkpoints that wait in the pod. A slow store gets the ones that matter, not a growing backlog."""

import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import BEST_STEP, SCORE, resumable, saved_checkpoints
from keepstep.protocol.records import Score, StoreState
from keepstep_agent.checkpoints import local_cache
from keepstep_agent.status import Status
from keepstep_agent.storage.files import open_file
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.scores import rank, read_score


class Outbox:
    def __init__(self, status: Status) -> None:
        self._folder, self._status = status.folder.outbox, status
        self._lock = threading.Lock()
        self._uploading: Path | None = None

    def thin_out(self) -> None:
        """Discard what is superseded. Another thread may be uploading meanwhile."""
        with self._lock:
            self._thin_out()

    @contextmanager
    def take(self) -> Iterator[Path | None]:
        """Yields the next to commit, and discards what is left of it unless that fails."""
        with self._lock:
            self._uploading = taken = next(iter(self._thin_out()), None)
        try:
            yield taken
            if taken and taken.exists():
                with self._lock:
                    discard(taken)
        finally:
            self._uploading = None

    def move_to_cache(self, checkpoint: Path, manifest: Manifest) -> None:
        with self._lock:
            local_cache.keep(self._status.folder, checkpoint, manifest)

    def _thin_out(self) -> list[Path]:
        waiting = saved_checkpoints(self._folder)
        if len(waiting) < 2:
            return waiting
        newest_resumable = next(filter(resumable, reversed(waiting)), None)
        wanted = (self._uploading, best_of(waiting, self._status.now), newest_resumable, waiting[-1])
        for superseded in (each for each in waiting if each not in wanted):
            discard(superseded)
            self._status.update(skipped=self._status.now.skipped + 1)
        return [each for each in waiting if each in wanted]


def best_of(waiting: list[Path], state: StoreState) -> Path | None:
    """The one that beats the others and all that are stored."""
    paths = {CheckpointId(state.writer, int(path.name)): path for path in waiting}
    scored = [(each, score) for each, path in paths.items() if (score := read_score(path, SCORE))]
    if stored := CheckpointId.parse(state.best_checkpoint or ""):
        scored.append((stored, Score({state.best_metric: state.best_value})))
    ranking = rank(scored)
    return paths.get(ranking[0][0]) if ranking else None


def unconfirmed_best_step(checkpoint: Path, state: StoreState) -> int | None:
    """Of a best that another pod has saved in this attempt, and may not have stored."""
    try:
        with open_file(checkpoint, BEST_STEP) as file:
            step = int(file.read(20))
    except (FileNotFoundError, ValueError):
        return None
    return step if (state.resumed_step or 0) <= step < int(checkpoint.name) else None


def discard(folder: Path) -> None:
    # Renamed first: half of it, left by a crash, would pass for the whole.
    trash = folder.with_name(f".discarded-{folder.name}")
    shutil.rmtree(trash, ignore_errors=True)
    shutil.rmtree(folder.rename(trash))
