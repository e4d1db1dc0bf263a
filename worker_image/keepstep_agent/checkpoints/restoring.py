"""Brings an attempt's resume point into a trainer's pod, and then lets the script start."""

import difflib
import logging
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keepstep.protocol import disk
from keepstep.protocol.folder import AttemptFolder, read_assignment
from keepstep.protocol.names import TENSORFLOW, default_run
from keepstep.protocol.records import Action, Assignment, Refusal
from keepstep_agent.checkpoints import local_cache
from keepstep_agent.checkpoints.backlog import Backlog
from keepstep_agent.checkpoints.resume import ResumePoint, Resumer, WarmStart
from keepstep_agent.config import Config
from keepstep_agent.plain_scripts.mirror import Mirror
from keepstep_agent.status import Status, StoreWait
from keepstep_agent.storage import open_store
from keepstep_agent.storage.errors import FatalError, StoreError
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.manifest import MIRROR
from keepstep_agent.storage.store import Store

logger = logging.getLogger(__name__)


class Restorer:
    def __init__(
        self, config: Config, status: Status, store: Store, mirror: Mirror, backlog: Backlog
    ) -> None:
        self._config, self._folder, self._status = config, status.folder, status
        self._store, self._mirror, self._backlog, self._wait = store, mirror, backlog, StoreWait()

    def restore(self) -> float:
        """One try. Returns how many seconds to pause before the next."""
        told, config, folder = read_assignment(), self._config, self._folder
        if told is None or (told.attempt, told.action) != (folder.attempt, Action.START):
            return self._status.poll_seconds
        source = None
        if config.source:
            store, wanted = open_store(config.source), config.source_checkpoint
            source = WarmStart(store, wanted, folder.warm_start, config.source_up_to)
        is_leader = told.makes_leader(config.slot)
        resumer = Resumer(
            self._store,
            folder.restored,
            config.job,
            config.job_uid,
            folder.attempt,
            source,
            take_cached=partial(local_cache.take, folder),
            brings_files=is_leader or not told.default_shards,
            has_backlog=self._status.now.backlog,
            offer=self._backlog.offer() if is_leader and told.default_shards else None,
            take_offer=partial(local_cache.take_offer, folder),
        )
        try:
            point = resumer.resume(leader=is_leader, checkpointed=told.checkpointed)
        except OSError as error:
            if disk.means_full(error):
                local_cache.make_room(folder)
            raise
        if point is None:
            return self._wait.next_pause(told)
        self._begin(point, told)
        return 0

    def _begin(self, point: ResumePoint, told: Assignment) -> None:
        is_leader, (rank, trainers) = told.makes_leader(self._config.slot), told.place_of(self._config.slot)
        claim, manifest, folder, status = point.claim, point.manifest, self._folder, self._status
        step = point.step
        logger.info("Attempt %d starts at step %d, as writer %d.", claim.attempt, step, claim.writer)
        if claim.resume:
            shutil.rmtree(folder.warm_start, ignore_errors=True)
        if manifest:
            status.record_checkpoint(manifest)
        status.has_warned_of_pruning |= bool(point.pruning_warning)
        if warning := " ".join(_warnings(point, step)):
            status.warn(warning)
        first = folder.restored if claim.resume else folder.warm_start
        if (first / MIRROR).is_dir():
            self._mirror.put_back(first, rank)
        status.record_error(None)
        status.update(
            resumed_step=step,
            is_leader=is_leader,
            rank=rank,
            # In a TensorFlow job, only the leader's folder is stored.
            trainers=1 if self._config.framework == TENSORFLOW else trainers,
            writer=claim.writer,
            first_writer=claim.first_writer,
            similar_run=self._similar_run() if claim.writer == 1 and is_leader else None,
            warm_start=claim.warm_start and str(claim.warm_start),
            pending=True,
        )

    def _similar_run(self) -> str | None:
        run = self._config.run
        is_named = run and not run.url.endswith(f"/{default_run(self._config.job, self._config.job_uid)}")
        return similar_run(run) if run and is_named else None


def _warnings(point: ResumePoint, step: int) -> Iterator[str]:
    if point.damage:
        yield f"Resuming from step {step}, since a newer checkpoint is damaged ({point.damage[0]})."
    if point.lost_best_step is not None:
        yield (
            f"Resuming from step {step}, since the best checkpoint, of step {point.lost_best_step}, "
            "was lost with its pod and is made again."
        )
    if point.pruning_warning:
        yield point.pruning_warning


def similar_run(location: Location) -> str | None:
    """The name that may have been meant. None if no other is near, or the key may list only this run."""
    parent, _, name = location.url.rpartition("/")
    try:
        others = [each for each in open_store(replace(location, url=parent)).children("") if each != name]
    except (StoreError, FatalError):
        return None
    # A job's name is often given for its run's, which goes on with a part of the UID.
    of_namesakes = [each for each in others if each.rpartition("-")[0] == name]
    return next(iter(of_namesakes or difflib.get_close_matches(name, others, 1, 0.75)), None)


def mismatch(folder: AttemptFolder, *, library: bool) -> FatalError | None:
    """The error, if a script of that kind cannot have read the checkpoint that the attempt began with.

    Whether a script uses the library shows only once it runs.
    """
    resumed = folder.restored.is_dir()
    start = folder.restored if resumed else folder.warm_start
    if not start.is_dir() or (start / MIRROR).is_dir() != library:
        return None
    why = (
        "a script without the keepstep library wrote it, and this script uses the library"
        if library
        else "the keepstep library wrote it, and this script does not use the library"
    )
    if resumed:
        return FatalError(f"Cannot resume from the run's checkpoint: {why}. Use a new run.")
    return FatalError(f"Cannot warm start from the checkpoint: {why}.", Refusal.WARM_START_FAILED)


def check_kind(folder: AttemptFolder, *, library: bool) -> None:
    if error := mismatch(folder, library=library):
        raise error
