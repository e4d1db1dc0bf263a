"""What a pod's earlier attempt has yet to store. That upload goes on while the next attempt trains."""

from dataclasses import dataclass

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.records import Output, Refusal
from keepstep_agent.checkpoints.outbox import best_of, unconfirmed_best_step
from keepstep_agent.status import Status
from keepstep_agent.storage.errors import FatalError, StoreError

IDLE_SECONDS = 5
_OF_COMMITS = ("checkpoint", "checkpoint_time", "commit_seconds", "moved_bytes")


@dataclass(frozen=True)
class Offer:
    """The checkpoint that the script saved as its attempt ended. The next may begin from the pod's copy."""

    id: CheckpointId
    # As in a manifest.
    best_step: int | None = None
    # The script's last export, unless the pod knows it to be stored.
    model: CheckpointId | None = None


class Backlog:
    def __init__(self, earlier: Status | None, status: Status) -> None:
        self._earlier, self._status = earlier, status
        status.update(backlog=earlier is not None)

    def offer(self) -> Offer | None:
        """None while the run's best checkpoint waits too, since later ones take that for stored."""
        if not ((earlier := self._earlier) and (step := earlier.folder.offered_step())):
            return None
        folder, now = earlier.folder, earlier.now
        waiting = saved_checkpoints(folder.outbox)
        if folder.outbox / str(step) not in waiting or best_of(waiting, now):
            return None
        models = saved_checkpoints(folder.models) or saved_checkpoints(folder.backup_models)
        return Offer(
            CheckpointId(now.writer, step),
            unconfirmed_best_step(folder.offer / str(step), now),
            CheckpointId(now.writer, int(models[-1].name)) if models else None,
        )

    def follow(self) -> float:
        """Tells how the upload fares, since nobody reads the earlier attempt's own status any more."""
        status = self._status
        if (earlier := self._earlier) is None:
            return IDLE_SECONDS
        is_done, now = not earlier.has_work_left, earlier.now
        if now.fatal:
            raise FatalError(str(now.error), now.refusal or Refusal.CANNOT_RESUME)
        for kind in now.outputs.keys() & {Output.HISTORY, Output.MODEL}:
            status.record_output(kind, now.outputs[kind])
        status.update(**{name: getattr(now, name) for name in _OF_COMMITS}, backlog=not is_done)
        if is_done:
            earlier.is_over, self._earlier = True, None
        elif now.error:
            raise StoreError(now.error)
        return status.poll_seconds
