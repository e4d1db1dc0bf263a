"""Finds an attempt's resume point and brings it into the pod. The leader chooses; the others follow."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Refusal
from keepstep_agent.checkpoints.backlog import Offer
from keepstep_agent.storage import layout
from keepstep_agent.storage.catalog import Catalog, list_checkpoints
from keepstep_agent.storage.claims import Claim, latest_claim, make_claim, put_up_fence
from keepstep_agent.storage.errors import FatalError, NewerFormatError, NoBucketError, UnsoundError
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.proof import prove
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import fetch, read_manifest, require_manifest, restore


@dataclass(frozen=True)
class WarmStart:
    """Brings a checkpoint of another run into the pod. That run is only ever read."""

    store: Store
    # Latest, Best or an id.
    wanted: str
    target: Path
    # The last checkpoint of the job that is meant, if one is.
    up_to: CheckpointId | None = None

    def bring(self, pinned: CheckpointId | None) -> CheckpointId:
        """`pinned` is what an earlier attempt, or this one's leader, took `wanted` to mean."""
        where = self.store.url
        try:
            checkpoint = pinned or self._find()
            where = f"{self.store.url}/{checkpoint.folder}"
            fetch(self.store, checkpoint, self.target)
        except (LookupError, UnsoundError, NewerFormatError, NoBucketError) as error:
            message = f"Cannot warm start from {where}: {str(error).rstrip('.')}."
            raise FatalError(message, Refusal.WARM_START_FAILED) from error
        return checkpoint

    def _find(self) -> CheckpointId:
        contents = Catalog(self.store).read()
        return (contents.up_to(self.up_to) if self.up_to else contents).find(self.wanted)


@dataclass(frozen=True)
class ResumePoint:
    claim: Claim
    manifest: Manifest | None
    # What is wrong with the newer checkpoints that were passed over.
    damage: tuple[str, ...] = ()
    # Why pruning will free nothing. Only the job's first claim finds that out.
    pruning_warning: str | None = None
    # Newer checkpoints were passed over, since this step was the best and never reached the store.
    lost_best_step: int | None = None

    @property
    def step(self) -> int:
        return self.claim.resume.step if self.claim.resume else 0


@dataclass(frozen=True)
class Resumer:
    store: Store
    target: Path
    job: str
    job_uid: str
    attempt: int
    warm_start: WarmStart | None = None
    # Puts a checkpoint that the pod still has at the target, and says whether it did.
    take_cached: Callable[[Manifest], bool] = lambda _: False
    # Or the leader's script is going to broadcast the files.
    brings_files: bool = True
    # The pod's earlier attempt is still uploading. Only what that offers can be chosen before it is done.
    has_backlog: bool = False
    offer: Offer | None = None
    # Like `take_cached`, for a checkpoint that was offered.
    take_offer: Callable[[CheckpointId], bool] = lambda _: False

    def resume(self, *, leader: bool, checkpointed: bool) -> ResumePoint | None:
        """None means not yet: the leader has not chosen, or lost a race for the writer number."""
        taken, claim = latest_claim(self.store, self.job_uid)
        if claim and claim.attempt > self.attempt:
            raise FatalError(f"Attempt {claim.attempt} has taken over from this attempt, {self.attempt}.")
        if claim and claim.attempt == self.attempt:
            return self._follow(claim)
        if not leader:
            return None
        if self.has_backlog:
            return self._choose_offer(taken + 1, claim)
        return self._choose(taken + 1, claim, checkpointed)

    def _follow(self, claim: Claim) -> ResumePoint | None:
        if claim.resume is None:
            shutil.rmtree(self.target, ignore_errors=True)
            if self.warm_start and claim.warm_start:
                self.warm_start.bring(claim.warm_start)
            return ResumePoint(claim, None)
        if claim.is_ahead and (not self.brings_files or self.take_offer(claim.resume)):
            return ResumePoint(claim, None)
        if claim.is_ahead and self.has_backlog:
            return None
        try:
            manifest = require_manifest(self.store, claim.resume.folder)
            self._bring(manifest)
            return ResumePoint(claim, manifest)
        except UnsoundError as error:
            raise FatalError(
                f"Cannot resume from {self.store.url}/{claim.resume.folder}: {error}."
            ) from error

    def _choose_offer(self, writer: int, previous: Claim | None) -> ResumePoint | None:
        """Only if the same would be chosen once it is stored."""
        if not ((offer := self.offer) and previous and previous.writer == offer.id.writer):
            return None
        # A newcomer has no copy of the export, and could commit later steps without it.
        if offer.model and not read_manifest(self.store, layout.model_folder(offer.model)):
            return None
        put_up_fence(self.store, writer)
        others = list_checkpoints(self.store)
        if any(each > offer.id for each in others) or self._skips_the_best(offer, others):
            return None
        claim = replace(previous, writer=writer, attempt=self.attempt, resume=offer.id, is_ahead=True)
        return self._follow(claim) if make_claim(self.store, claim) else None

    def _choose(self, writer: int, previous: Claim | None, checkpointed: bool) -> ResumePoint | None:
        warning = None if previous else prove(self.store)
        put_up_fence(self.store, writer)
        manifest, damage, any_committed, lost = self._restore_latest()
        warm_start = previous.warm_start if previous else None
        if manifest is None:
            if damage:
                raise FatalError(
                    f"No checkpoint in {self.store.url} is sound, so the job will not start ({damage[0]})."
                )
            if (checkpointed and not any_committed) or (
                previous and previous.resume and not previous.is_ahead
            ):
                raise FatalError(
                    f"This job has stored checkpoints, but {self.store.url} holds none. Put them back, or "
                    "create a new job to start from step 0."
                )
            if self.warm_start:
                warm_start = self.warm_start.bring(warm_start)
        resume = manifest.id if manifest else None
        first_writer = previous.first_writer if previous else writer
        claim = Claim(writer, self.job_uid, self.attempt, resume, warm_start, self.job, first_writer)
        point = ResumePoint(claim, manifest, tuple(damage), warning, lost)
        return point if make_claim(self.store, claim) else None

    def _bring(self, manifest: Manifest) -> None:
        if self.brings_files and not self.take_cached(manifest):
            restore(self.store, manifest.id.folder, manifest, self.target)

    def _restore_latest(self) -> tuple[Manifest | None, list[str], bool, int | None]:
        damage: list[str] = []
        any_committed, lost_best_step = False, None
        checkpoints = list_checkpoints(self.store)
        for checkpoint in reversed(checkpoints):
            try:
                manifest = read_manifest(self.store, checkpoint.folder)
                any_committed |= manifest is not None
                if manifest and self._skips_the_best(manifest, checkpoints):
                    lost_best_step = manifest.best_step
                elif manifest and manifest.resumable:
                    self._bring(manifest)
                    return manifest, damage, True, lost_best_step
            except UnsoundError as error:
                damage.append(f"{checkpoint}: {error}")
        return None, damage, any_committed, lost_best_step

    def _skips_the_best(self, candidate: Manifest | Offer, checkpoints: list[CheckpointId]) -> bool:
        """The leader commits in order, so any checkpoint of its own from the best on shows that it got by."""
        if (best := candidate.best_step) is None:
            return False
        for other in (x for x in checkpoints if x.writer == candidate.id.writer and x.step >= best):
            with suppress(UnsoundError):
                if (later := read_manifest(self.store, other.folder)) and later.best_step is None:
                    return False
        return True
