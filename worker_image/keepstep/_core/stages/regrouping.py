"""How a process with shards gets into an attempt that it was not started for.

A survivor keeps its variables and its traced step. It parks when its attempt ends, and the launcher releases
it into the next as it would a standby. A newcomer builds and traces alone before it is released. Either goes
on only if a new process would have come to the same state. Otherwise it exits, and the launcher runs the
script again.
"""

import contextlib
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from keepstep._core.cluster import standby
from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.followers import Followers
from keepstep._core.cluster.membership import Membership
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.reporting.notes import warn
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_assignment

_FOLLOWER_ENDED = "its process for another GPU has ended"


class Regrouping:
    def __init__(
        self,
        settings: Settings,
        collective: Collective,
        progress: ProgressReporter,
        shutdown: Shutdown,
        followers: Followers,
        resume_in_group: Callable[[bool], None],
    ) -> None:
        """`resume_in_group` is called in the new group, and told whether this process has trained."""
        self._settings, self._collective, self._resume_in_group = settings, collective, resume_in_group
        self._progress, self._shutdown, self._followers = progress, shutdown, followers
        # What the script was told of its place outside a stage, and may have built on.
        self._answers: dict[str, int] = {}
        # The script has asked which worker it is, and so the leader may log what the others do not.
        self.has_told_rank = False

    @property
    def is_newcomer(self) -> bool:
        return self._settings.membership.is_newcomer

    @property
    def _speaks_for_pod(self) -> bool:
        return not self._settings.membership.process

    def answer(self, name: str, *, is_in_stage: bool) -> int:
        if self.is_newcomer and name != "is_leader" and not is_in_stage:
            self._answers[name] = -1  # nobody knows it yet
            self.join_if_new()
        value = self._place(self._settings.membership)[name]
        self.has_told_rank |= name != "world_size"
        if not is_in_stage:
            self._answers.setdefault(name, value)
        return value

    def is_possible(self) -> bool:
        told = read_assignment() if self._progress.can_regroup and not self._shutdown.is_leaving else None
        return told is not None and told.keeps_pod

    def outlive_attempt(self, activity: str, message: str, step: int, *, may_lead: bool) -> None:
        """Returns in the next attempt. It `may_lead` that if it has all that the leader has logged."""
        pod, group = self._settings.pod, self._collective.group
        assert pod
        assert group
        group.leave()
        warn(f"{message} This process waits for the next attempt.")
        self._progress.announce(activity, is_parked=True)
        self._enter(
            standby.wait_for_release(AttemptFolder(pod.pod_dir, pod.attempt + 1)), step, may_lead=may_lead
        )

    def join_if_new(self) -> None:
        if self.is_newcomer and (pod := self._settings.pod) and (group := self._collective.group):
            group.leave()
            if not self._followers.have_come():
                self.start_again(_FOLLOWER_ENDED, 0)
            if self._speaks_for_pod:
                pod.waiting.touch()
            self._enter(standby.wait_for_release(pod), None)

    def start_again(self, why: str, code: int) -> NoReturn:
        """Before its release, only code 0 tells the launcher that a newcomer has not crashed."""
        warn(f"The script starts again, since {why}.")
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(code)

    def _enter(self, folder: AttemptFolder, step: int | None, *, may_lead: bool = True) -> None:
        membership, group = Membership.from_environment(), self._collective.group
        assert group
        why: str | bool | None = (
            self._what_has_changed(membership)
            or (membership.is_leader and not may_lead and "it may lack what the last leader has logged")
            or group.prepare(membership)
        )
        if not why:
            resumed = standby.resumed_step(folder)
            is_sound = resumed > 0 if step is None else resumed == step
            why = not is_sound and f"the attempt begins at step {resumed}"
        if why := why or (not self._followers.have_come() and _FOLLOWER_ENDED):
            if self._speaks_for_pod:
                folder.waiting.unlink(missing_ok=True)
            self.start_again(str(why), names.EXIT_STOPPED)
        if self._speaks_for_pod:
            folder.waiting.touch()
        self._settings.pod, self._settings.membership = folder, membership
        self._progress.begin_attempt(folder.progress if self._speaks_for_pod else None)
        self._shutdown.begin_attempt(folder)
        group.meet()
        self._collective.follow_group()
        self._resume_in_group(step is not None)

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
