"""The agent's work for one attempt. A pod that stays through a restart has one after another."""

import shutil
import threading
import time
from functools import partial

from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, read_assignment
from keepstep_agent.checkpoints.evaluator import EvaluatorSync
from keepstep_agent.checkpoints.sync import TrainerSync, discard_saves
from keepstep_agent.config import Config
from keepstep_agent.hangs.watchdog import Watchdog
from keepstep_agent.install import make_folder
from keepstep_agent.status import Status, Task
from keepstep_agent.storage import open_store

# A restart that takes longer gains nothing from quick polls.
QUICK_POLLING_SECONDS = 60


class Attempt:
    def __init__(self, config: Config, folder: AttemptFolder, earlier: "Attempt | None" = None) -> None:
        self._config, self._folder, self.status = config, folder, Status(folder)
        self._earlier = earlier if earlier and earlier._leave() else None
        self._has_begun = False
        self._waited_for_since: float | None = None
        self._has_removed_earlier = False

    @classmethod
    def current(cls, config: Config) -> "Attempt":
        """An agent that crashed carries on with the attempt that the pod has come to, and its backlog."""
        folder, told = AttemptFolder.from_environment(), read_assignment()
        folder = AttemptFolder(folder.pod_dir, max(folder.attempt, told.attempt if told else 0))
        earlier = None
        for each in folder.earlier():
            earlier = cls(config, each, earlier)
        return cls(config, folder, earlier)

    def begin(self) -> None:
        """May be called again after an `OSError`."""
        make_folder(self._folder)
        earlier, self._earlier = self._earlier, None
        if earlier and not earlier._has_begun:
            earlier.begin()
        self.status.record_error(None)
        self._has_begun = True
        tasks = self._sync_tasks(earlier.status if earlier else None)
        for task in (*tasks, Watchdog(self._config, self.status).look):
            threading.Thread(target=self.status.repeat, args=[task], daemon=True).start()

    def follow_assignment(self) -> "Attempt":
        """Returns the attempt that the pod is in from now on."""
        told, folder, status = read_assignment(), self._folder, self.status
        if told and told.attempt > folder.attempt:
            make_folder(next_folder := AttemptFolder(folder.pod_dir, told.attempt))
            (attempt := Attempt(self._config, next_folder, self)).begin()
            return attempt
        status.update()  # no task outlives a refusal, which a full disk may have held back
        successor = told.successor if told else None
        if successor:
            make_folder(AttemptFolder(folder.pod_dir, successor))
        status.has_successor = successor is not None
        restores = folder.released.exists() and status.now.resumed_step is None
        self._set_pace(status.has_successor or restores or status.script_has_ended or folder.leaving.exists())
        # By then the launcher has left the earlier ones, and their last checkpoint has been put to use.
        is_done_with_earlier = status.now.resumed_step is not None and not status.now.backlog
        if not self._has_removed_earlier and folder.progress.exists() and is_done_with_earlier:
            self._has_removed_earlier = True
            threading.Thread(target=self._remove_earlier, daemon=True).start()
        return self

    def _leave(self) -> bool:
        """The pod goes on to a later attempt. Returns whether this one's tasks run on beside it."""
        status = self.status
        status.has_successor = status.is_left_behind = True
        status.is_over = not status.has_work_left
        return not status.is_over

    def _set_pace(self, is_waited_for: bool) -> None:
        now = time.monotonic()
        since = self._waited_for_since = (self._waited_for_since or now) if is_waited_for else None
        self.status.polls_quickly = since is not None and now - since < QUICK_POLLING_SECONDS

    def _remove_earlier(self) -> None:
        for earlier in self._folder.earlier():
            shutil.rmtree(earlier.path, ignore_errors=True)

    def _sync_tasks(self, earlier: Status | None) -> list[Task]:
        config, status = self._config, self.status
        if config.run is None:
            return [partial(discard_saves, status)]
        if config.slot.role == names.EVALUATOR:
            return EvaluatorSync(config, status, open_store(config.run)).tasks
        return TrainerSync(config, status, open_store(config.run), earlier).tasks
