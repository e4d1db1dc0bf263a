"""In a group each worker has variables of its own, and nothing but the script makes them alike."""

import json
import shutil
from dataclasses import dataclass

from keepstep._core.checkpoint.broadcast import broadcast
from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.cluster.collective import Collective
from keepstep._core.state.train_state import TrainState

# The checksum reads every weight, so steps have it ever more rarely, down to once in so many.
CHECK_STEPS = 1024
DRIFTED = (
    "By step {step} the workers hold different weights or optimizer state. Every worker must change them "
    "alike: sum the gradients over all, give all the same callbacks, and use neither the rank, the clock nor "
    "an unseeded generator."
)


@dataclass(frozen=True)
class Alignment:
    _state: TrainState
    _collective: Collective
    _codec: TensorCodec
    _directory: Directory

    def take_leaders(self) -> None:
        """All workers call it before a new stage, so that it begins as it would on the leader alone."""
        state, collective, codec = self._state, self._collective, self._codec
        if not self._has_peers or len(set(collective.gather(codec.checksum(state.tensors().values())))) == 1:
            return
        folder, leads = self._directory.private("leader"), collective.rank == 0
        if leads:
            codec.write(folder, 0, state.tensors())
        broadcast(folder, None if leads else folder, collective)
        targets = json.loads(collective.from_leader(json.dumps(state.optimizer_targets()).encode()))
        if not leads:
            state.restore(codec.read(folder, 0), targets)
        shutil.rmtree(folder)

    def checksum(self, step: int | None = None) -> int:
        """Of what training learns, or 0 where none is due after this step of the stage."""
        is_due = step is None or step & (step - 1) == 0 or step % CHECK_STEPS == 0
        if not (is_due and self._has_peers):
            return 0
        tensors = self._state.tensors()
        return self._codec.checksum(tensors[key] for key in self._state.alike())

    def has_drifted(self) -> bool:
        """All workers call it together."""
        return self._has_peers and len(set(self._collective.gather(self.checksum()))) > 1

    @property
    def _has_peers(self) -> bool:
        return self._collective.group is not None and self._collective.size > 1
