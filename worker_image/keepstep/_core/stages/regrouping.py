"""How a process with shards gets into an attempt that it was not started for.

A survivor keeps its variables and its traced step. It parks when its attempt ends, and the launcher releases
it into the next as it would a standby. A newcomer builds and traces alone before it is released. Whoever does
not stand where the attempt begins restores the checkpoint into its living objects. Either goes on only if a
new process would have come to the same state. Otherwise it exits, and the launcher runs the script again.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import NoReturn

from keepstep._core.cluster import standby
from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.followers import Followers
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.errors import CalledOffError, cause_of
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_assignment
from keepstep.protocol.records import Activity

_FOLLOWER_ENDED = "its process for another GPU has ended"


class Regrouping:
    def __init__(
        self,
        settings: Settings,
        collective: Collective,
        progress: ProgressReporter,
        shutdown: Shutdown,
        followers: Followers,
        resume_in_group: Callable[[bool, int | None], bool],
    ) -> None:
        """In a new group, `resume_in_group` gets `is_live` and `place`, and says if it stays live."""
        self._settings, self._collective, self._resume_in_group = settings, collective, resume_in_group
        self._progress, self._shutdown, self._followers = progress, shutdown, followers
        # What the script was told of its place outside a stage, and may have built on.
        self._answers: dict[str, int] = {}
        # The same within a stage, since the workers last had the same history.
        self._has_told_rank_in_stage = False
        self._is_rehearsing = False

    @property
    def has_told_rank(self) -> bool:
        """The script knows which worker it is, and so the leader may have logged what the others have not."""
        return self._has_told_rank_in_stage or bool(self._answers.keys() - {"world_size"})

    @property
    def is_newcomer(self) -> bool:
        return self._settings.membership.is_newcomer

    @property
    def _speaks_for_pod(self) -> bool:
        return not self._settings.membership.process

    @contextlib.contextmanager
    def rehearsing(self) -> Iterator[None]:
        """Around code of a stage that runs before the stage is open, and whose work a restore then undoes."""
        self._is_rehearsing = True
        try:
            yield
        finally:
            self._is_rehearsing = False

    def answer(self, name: str, *, is_in_stage: bool) -> int:
        is_in_stage |= self._is_rehearsing
        if self.is_newcomer and name != "is_leader" and not is_in_stage:
            self._answers[name] = -1  # nobody knows it yet
            self.join_if_new()
        value = self._place(self._settings.membership)[name]
        if is_in_stage:
            self._has_told_rank_in_stage |= name != "world_size"
        else:
            self._answers.setdefault(name, value)
        return value

    def note_shared_history(self) -> None:
        self._has_told_rank_in_stage = False

    def is_possible(self) -> bool:
        told = read_assignment() if self._progress.can_regroup and not self._shutdown.is_leaving else None
        return told is not None and told.keeps_pod

    def mark_as_backup(self) -> None:
        assert self._settings.pod
        self._settings.pod.backup.touch()

    def outlive_attempt(
        self,
        activity: str,
        message: str,
        step: int,
        *,
        is_live: bool,
        may_lead: bool,
        place: int | None = None,
    ) -> bool:
        """Returns in a later attempt, with whether this process is still live, or must restore.

        It `is_live` if the script's objects stand at that step's boundary, and `may_lead` with them if it has
        all that the leader has logged. Outside a stage, `place` says how far the script has come.
        """
        folder = self._park(activity, message)
        return self._enter(folder, step, is_live=is_live, may_lead=may_lead, place=place)

    def join_if_new(self) -> None:
        if self.is_newcomer and (pod := self._settings.pod) and (group := self._collective.group):
            group.leave()
            if not self._followers.have_come():
                self.start_again(_FOLLOWER_ENDED, 0)
            if self._speaks_for_pod:
                pod.waiting.touch()
            self._enter(standby.wait_for_release(pod), 1, is_live=False, may_lead=False)

    def start_again(self, why: str, code: int = names.EXIT_STOPPED) -> NoReturn:
        """Once it has taken its place in an attempt, its peers count on it, and that attempt ends too.

        Before its release, only code 0 tells the launcher that a newcomer has not crashed.
        """
        self._progress.announce(Activity.STOPPED, starts_again=True)
        warn(f"The script starts again, since {why}.")
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)

    def _park(self, activity: str, message: str) -> AttemptFolder:
        pod, group = self._settings.pod, self._collective.group
        assert pod
        assert group
        group.leave()
        warn(f"{message} This process waits for the next attempt.")
        self._progress.announce(activity, is_parked=True)
        return standby.wait_for_release(AttemptFolder(pod.pod_dir, pod.attempt + 1))

    def _enter(
        self, folder: AttemptFolder, step: int, *, is_live: bool, may_lead: bool, place: int | None = None
    ) -> bool:
        """That attempt, or a later one if it ends before its workers have met."""
        collective = self._collective
        assert collective.group
        while True:
            fits = self._take_place(folder, step) == step and is_live
            fits &= may_lead or not self._settings.membership.is_leader
            try:
                standby.require_wanted(folder)
                collective.group.meet(partial(standby.require_wanted, folder))
                collective.follow_group()
                is_live = False  # from here on, its record may become the checkpoint's
                return self._resume_in_group(fits, place)
            except CalledOffError:
                activity, message = Activity.STOPPED, "The attempt has ended before its workers met."
            except collective.Error as error:
                activity, message = Activity.PEER_LOST, f"Lost a peer while meeting ({cause_of(error)})."
            if not self.is_possible():
                self._shutdown.exit(activity, message)
            folder = self._park(activity, message)

    def _take_place(self, folder: AttemptFolder, step: int) -> int | None:
        """Returns the step at which the attempt begins, unless it is called off first.

        That must not be an earlier one, since the script's own variables would not go back with its state.
        """
        membership, group, resumed = Membership.from_environment(), self._collective.group, None
        assert group
        if not (why := self._what_has_changed(membership) or group.prepare(membership)):
            with contextlib.suppress(CalledOffError):
                resumed = standby.resumed_step(folder, partial(standby.require_wanted, folder))
                why = f"the attempt begins at step {resumed}" if resumed < step else None
        if why := why or (None if self._followers.have_come() else _FOLLOWER_ENDED):
            if self._speaks_for_pod:
                folder.waiting.unlink(missing_ok=True)
            self.start_again(why)
        if self._speaks_for_pod:
            folder.waiting.touch()
        self._settings.pod, self._settings.membership = folder, membership
        self._collective.loss = None
        self._progress.begin_attempt(folder.progress if self._speaks_for_pod else None)
        self._shutdown.begin_attempt(folder)
        return resumed

    def _what_has_changed(self, membership: Membership) -> str | None:
        if (
            self.is_newcomer
            and Settings.from_environment(self._settings.options).shards != self._settings.shards
        ):
            return "it has warmed up with another number of shards than the run has"
        place = self._place(membership)
        changed = (name for name, answer in self._answers.items() if place[name] != answer)
        return next(
            (f"it has read run.{name} outside fit and steps, and that has changed" for name in changed), None
        )

    def _place(self, membership: Membership) -> dict[str, int]:
        is_alone = membership.is_evaluator or membership.asynchronous or membership.size == 1
        rank, size = (0, 1) if is_alone else (membership.rank, membership.size)
        return {"rank": rank, "world_size": size, "is_leader": membership.is_leader}
