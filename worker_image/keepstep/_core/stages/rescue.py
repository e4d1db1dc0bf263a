"""When a peer is lost without notice, the survivors save a step boundary, and then exit or regroup.

They can no longer agree on anything, so each decides alone, and saves only what the leader would have. Where
that is in doubt, the last periodic checkpoint stands.

A step that can be undone is undone. With shards one that cannot be is finished, since any worker can compute
all of it and comes to the same bits.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn, TypeVar

from keepstep._core.checkpoint.checkpointer import Checkpointer
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.stop_votes import WANTS_HISTORY
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.stages.regrouping import Regrouping
from keepstep.protocol.records import Phase

T = TypeVar("T")
# Makes a call with the peers, and perhaps once more without them.
OrAlone = Callable[[Callable[[], Any]], Any]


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
        outlive: Callable[[Exception, bool], NoReturn],
        *,
        all_hold_the_state: bool,
        may_share_history: bool,
    ) -> None:
        self._run, self._checkpointer = run, checkpointer
        self._collective, self._progress = collective, progress
        self._regrouping, self._outlive = regrouping, outlive
        # A stage's first step is then taken alone, since a checkpoint cannot be of the moment before it.
        self._began_alone = collective.loss is not None
        self.is_wanted = checkpointer.writes and (collective.size > 1 or self._began_alone)
        self._all_hold_the_state, self._may_share_history = all_hold_the_state, may_share_history
        self._history_is_shared = False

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
            and not (self._history_is_shared or self._collective.loss)
        ):
            self._take_leaders_history()
            self._history_is_shared = True

    def vote(self) -> int:
        """To add to what this worker tells the others after the script's own code has run."""
        has_told_rank = bool(self._collective.shards) and self._regrouping.has_told_rank
        return WANTS_HISTORY * (
            has_told_rank or (self.is_wanted and self._checkpointer.shared_history.is_due)
        )

    def share_history_if_voted(self, votes: Sequence[float]) -> None:
        """So that any worker can save the next step, unless the script asks for its rank again in that."""
        if self.is_wanted and not self._collective.loss and any(int(each) & WANTS_HISTORY for each in votes):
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
                stays = is_live and self._regrouping.is_possible()
                if (as_leader or stays) and self._rescued(rewind, saves=as_leader) and stays:
                    self._outlive(error, as_leader)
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
            is_of_use = collective.shards and (self._may_save or self._regrouping.is_possible())
            if not (self.is_wanted and collective.is_peer_loss(error) and is_of_use):
                raise
            collective.go_on_alone(error)
        prepare()
        return ask()

    def or_alone_for_a_while(self, ask: Callable[[], T], prepare: Callable[[], None] = lambda: None) -> T:
        """For each batch of an evaluation."""
        self._collective.require_peers(after_a_while=True)
        return self.or_alone(ask, prepare)

    def regroup_if_alone(self, snapshot: Callable[[], Snapshot | None]) -> None:
        if self._collective.loss and (self._run.stages[-1].step or not self._began_alone):
            with self.by(snapshot):
                self._collective.require_peers()

    def _take_leaders_history(self) -> None:
        self._checkpointer.shared_history.share()
        self._regrouping.note_shared_history()

    def _rescued(self, rewind: Callable[[], Snapshot | None], *, saves: bool) -> bool:
        """Returns whether the run stands at a step boundary."""
        run = self._run
        self._progress.beat(Phase.SAVING)
        try:
            if (snapshot := rewind()) is None:
                return False
            is_new = self._collective.loss or run.step > self._checkpointer.saved_step
            if saves and is_new and run.stages[-1].step:
                self._checkpointer.save(snapshot, rescued=True)
                self._progress.update(step=run.step)
                warn(f"Rescued step {run.step}.")
        except (OSError, FloatingPointError, self._collective.Error) as error:
            warn(f"Step {run.step} could not be rescued: {error}")
            return False
        return True
