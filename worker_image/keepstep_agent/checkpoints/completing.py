"""What the leader does about a plain script's checkpoint or model that lacks another pod's part."""

import time
from pathlib import Path

from keepstep.protocol.records import Refusal
from keepstep_agent.plain_scripts.gathering import Gatherer, PartError
from keepstep_agent.plain_scripts.mirror import Mirror
from keepstep_agent.status import Status
from keepstep_agent.storage.errors import FatalError

# Another pod may be a moment behind with its files, which is no error.
PATIENCE_SECONDS = 30
# Likewise after the script's end, when a restart may be waiting.
LAST_PATIENCE_SECONDS = 5


class NotYetError(Exception):
    """Ask again in a moment."""


class Completer:
    def __init__(self, status: Status, gatherer: Gatherer, mirror: Mirror) -> None:
        self._status, self._gatherer, self._mirror = status, gatherer, mirror
        self._failing_since: float | None = None
        self._broken: str | None = None

    def complete_checkpoint(self, checkpoint: Path, *, is_last: bool) -> bool:
        """False if it is given up. While the script runs, it stays until a newer one supersedes it."""
        began = time.monotonic()
        try:
            self._gatherer.complete(checkpoint)
        except PartError as error:
            self._failing_since = self._failing_since or began
            waited = time.monotonic() - self._failing_since
            if is_last and (error.is_final or waited > LAST_PATIENCE_SECONDS):
                self._status.warn(f"The last save is in no checkpoint, since {error}.")
                self._broken = error.folder if error.was_answered else None
                return False
            if waited > PATIENCE_SECONDS:
                raise
            raise NotYetError from error
        self._failing_since = None
        return True

    def fall_back(self) -> None:
        """Once a checkpoint that was given up has left the outbox: the save before it may be whole."""
        if self._broken is not None:
            self._mirror.stage_without(self._broken)
            self._broken = None

    def complete_model(self, model: Path) -> None:
        """A job must not succeed with a part of its model."""
        try:
            self._gatherer.complete(model, is_model=True)
        except PartError as error:
            if error.all_have_finished:
                raise FatalError(
                    f"The script has finished, but {error}.", Refusal.SCRIPT_UNSUPPORTED
                ) from None
            raise

    def close(self) -> None:
        self._gatherer.close()
