"""When a peer is lost without notice, the survivors save a step boundary, and then exit or regroup.

They can no longer agree on anything, so each decides alone, and saves only what the leader would have. Where
that is in doubt, the last periodic checkpoint stands.

A step that can be undone is undone. With shards one that cannot be is finished, since any worker can compute
all of it and comes to the same bits.
"""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from keepstep._core.checkpoint.checkpointer import Checkpointer
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.stop_votes import HAS_TOLD_RANK
from keepstep._core.errors import peer_lost_after
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.stages.regrouping import Regrouping
from keepstep.protocol.records import Activity, Phase

T = TypeVar("T")
# Makes a call with the peers, and perhaps once more without them.
OrAlone = Callable[[Callable[[], Any]], Any]
# An evaluation that cannot be undone holds up a restart for so long, which is half of the usual grace period.
FINISH_SECONDS = 15


def never_alone(ask: Callable[[], T]) -> T:
    return ask()


class Rescue:
    def __init__(
        self,
        run: RunRecord,
        checkpointer: Checkpointer,
        collective: Collective,
        progress: ProgressReporter,
        regrouping: Regrouping,
        may_regroup: Callable[[], bool],
        regroup: Callable[[str, str, bool], None],
        *,
        all_hold_the_state: bool,
        may_share_history: bool,
    ) -> None:
        self._run, self._checkpointer = run, checkpointer
        self._collective, self._progress = collective, progress
        self._regrouping, self._may_regroup, self._regroup = regrouping, may_regroup, regroup
        self.is_wanted = checkpointer.writes and collective.size > 1
        self._all_hold_the_state, self._may_share_history = all_hold_the_state, may_share_history
        self._history_is_shared = False
        # Of a peer, in the step that this worker is finishing alone.
        self._loss: Exception | None = None
        self._lost_at = 0.0

    @property
    def workers_are_alike(self) -> bool:
        """Each has run the same code since they last shared it, so its history is as good as the leader's."""
        is_blind = bool(self._collective.shards) and not self._regrouping.has_told_rank
        return is_blind and self._all_hold_the_state

    @property
    def _may_save(self) -> bool:
        return self._collective.rank == 0 or self._history_is_shared or self.workers_are_alike

    def hooks_ran(self) -> None:
        self._history_is_shared = False

    def share_history(self) -> None:
        """All workers call it together."""
        if (
            self.is_wanted
            and self._all_hold_the_state
            and self._may_share_history
            and not self._history_is_shared
        ):
            self._take_leaders_history()
            self._history_is_shared = True

    def vote(self) -> int:
        """To add to what this worker tells the others after the script's own code has run."""
        return HAS_TOLD_RANK * bool(self._collective.shards and self._regrouping.has_told_rank)

    def share_history_if_voted(self, votes: Sequence[float]) -> None:
        """So that any worker can save the next step, unless the script asks for its rank again in that."""
        if self.is_wanted and not self._loss and any(int(each) & HAS_TOLD_RANK for each in votes):
            self._take_leaders_history()

    @contextmanager
    def by(self, rewind: Callable[[], Snapshot | None], *, is_live: bool = True) -> Iterator[None]:
        """`rewind` brings the record to a step boundary and returns its snapshot, or None if it cannot.

        If that `is_live`, it has also brought the script's objects back, and the process stays as it is.
        """
        as_leader = self._may_save
        try:
            yield
        except self._collective.Error as error:
            if self.is_wanted and self._collective.is_peer_loss(error):
                stays = is_live and self._may_regroup()
                if (as_leader or stays) and self._rescued(rewind, saves=as_leader) and stays:
                    self._regroup(Activity.PEER_LOST, peer_lost_after(self._run.step, error), as_leader)
            raise

    def rewind_to_here(self, snapshot: Snapshot) -> Callable[[], Snapshot]:
        """For what follows a step, which another process then does again."""
        run = self._run
        record, entries = copy.deepcopy(run.stages[-1]), len(run.history)

        def rewind() -> Snapshot:
            run.stages[-1] = record
            del run.history[entries:]
            return snapshot

        return rewind

    def or_alone(self, ask: Callable[[], T], prepare: Callable[[], None] = lambda: None) -> T:
        """Asks with the peers, or else once more without them. `regroup_if_alone` must then end the step."""
        collective = self._collective
        try:
            return ask()
        except collective.Error as error:
            is_of_use = collective.shards and (self._may_save or self._may_regroup())
            if not (self.is_wanted and collective.is_peer_loss(error) and is_of_use):
                raise
            self._loss, self._lost_at = error, time.monotonic()
        assert collective.group
        collective.group.leave()
        collective.follow_group(apart=True)
        prepare()
        return ask()

    def or_alone_for_a_while(self, ask: Callable[[], T], prepare: Callable[[], None] = lambda: None) -> T:
        """For each batch of an evaluation, which alone may take far longer than a new process would."""
        if time.monotonic() - self._lost_at > FINISH_SECONDS:
            self.require_peers()
        return self.or_alone(ask, prepare)

    def require_peers(self) -> None:
        if self._loss:
            raise self._loss

    def regroup_if_alone(self, snapshot: Callable[[], Snapshot | None]) -> None:
        if self._loss:
            with self.by(snapshot):
                raise self._loss

    def _take_leaders_history(self) -> None:
        self._checkpointer.share_history()
        self._regrouping.note_shared_history()

    def _rescued(self, rewind: Callable[[], Snapshot | None], *, saves: bool) -> bool:
        """Returns whether the run stands at a step boundary."""
        run = self._run
        self._progress.beat(Phase.SAVING)
        try:
            if (snapshot := rewind()) is None or not run.stages[-1].step:
                return False
            if saves and (self._loss or run.step > self._checkpointer.saved_step):
                self._checkpointer.save(snapshot, rescued=True)
                self._progress.update(step=run.step)
                warn(f"Rescued step {run.step}.")
        except (OSError, FloatingPointError, self._collective.Error) as error:
            warn(f"Step {run.step} could not be rescued: {error}")
            return False
        return True
