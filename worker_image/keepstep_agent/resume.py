"""Finds an attempt's resume point and brings it into the pod. The leader chooses; the others follow."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.catalog import list_checkpoints
from keepstep_agent.storage.claims import Claim, latest_claim, make_claim
from keepstep_agent.storage.errors import FatalError, UnsoundError
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import read_manifest, restore

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResumePoint:
    writer: int
    manifest: Manifest | None


def resume(
    store: Store, target: Path, *, job_uid: str, attempt: int, leader: bool, checkpointed: bool
) -> ResumePoint | None:
    """None means not yet: the leader has not chosen, or lost a race for the writer number."""
    taken, claim = latest_claim(store, job_uid)
    if claim and claim.attempt > attempt:
        raise FatalError(f"Attempt {claim.attempt} has taken over from this attempt, {attempt}.")
    if claim and claim.attempt == attempt:
        return ResumePoint(claim.writer, _follow(store, claim, target))
    if not leader:
        return None
    checkpoint, manifest = _restore_latest(store, target) or (None, None)
    if checkpoint is None and (checkpointed or (claim and claim.resume)):
        raise FatalError(
            f"This job has stored checkpoints, but {store.url} holds none. Put them back, or create a "
            "new job to start from step 0."
        )
    if make_claim(store, Claim(taken + 1, job_uid, attempt, checkpoint)):
        return ResumePoint(taken + 1, manifest)
    return None


def _follow(store: Store, claim: Claim, target: Path) -> Manifest | None:
    if claim.resume is None:
        shutil.rmtree(target, ignore_errors=True)
        return None
    try:
        manifest = read_manifest(store, claim.resume.folder)
        if manifest is None:
            raise UnsoundError("its manifest is gone")
        restore(store, claim.resume.folder, manifest, target)
    except UnsoundError as error:
        raise FatalError(f"Cannot resume from {store.url}/{claim.resume.folder}: {error}.") from error
    return manifest


def _restore_latest(store: Store, target: Path) -> tuple[CheckpointId, Manifest] | None:
    damage = []
    for checkpoint in reversed(list_checkpoints(store)):
        try:
            manifest = read_manifest(store, checkpoint.folder)
            if manifest and manifest.resumable:
                restore(store, checkpoint.folder, manifest, target)
                return checkpoint, manifest
        except UnsoundError as error:
            logger.warning("Passing over checkpoint %s: %s.", checkpoint, error)
            damage.append(f"{checkpoint}: {error}")
    if damage:
        raise FatalError(f"No checkpoint in {store.url} is sound, so the job will not start ({damage[0]}).")
    return None
