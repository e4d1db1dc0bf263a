"""Takes a process with shards into the next attempt while its script is outside a stage.

The script's own code may run for long, and asks the library nothing. So a thread regroups meanwhile, and the
script's next call waits for that.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from keepstep._core.cluster.collective import Collective
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.errors import cause_of
from keepstep._core.stages.sequence import Stages

LOOK_SECONDS = 0.1


class BetweenStages:
    def __init__(self, stages: Stages[Any], collective: Collective, shutdown: Shutdown) -> None:
        self._stages, self._collective, self._shutdown = stages, collective, shutdown
        # Whoever regroups holds it, and so does a call of the library that asks no peer.
        self.lock = threading.RLock()
        # The calls that may ask a peer, and whether each is a stage.
        self._open_calls: dict[object, bool] = {}
        # Workers that have ended equally many are at one place in the script.
        self._ended_calls = 0
        os.register_at_fork(after_in_child=self._disown)

    def watch(self) -> None:
        threading.Thread(target=self._keep_watching, name="keepstep-regrouping", daemon=True).start()

    @contextmanager
    def call(self, *, is_stage: bool = False) -> Iterator[None]:
        """Around `fit`, `evaluate` or `steps`, which see to a loss or a stop themselves."""
        with self.lock:
            self._regroup_if_due()
            if is_stage:  # a loop that the script has left is not told so while the script holds on to it
                self._open_calls = {each: False for each, was in self._open_calls.items() if not was}
            self._open_calls[(call := object())] = is_stage
        try:
            yield
        finally:
            with self.lock:
                if self._open_calls.pop(call, None) is not None and not self._open_calls:
                    self._ended_calls += 1

    def await_peers(self) -> None:
        """At the top of a call, which can still begin in the next attempt and so need not go on alone."""
        collective = self._collective
        self._stages.or_alone(collective.confirm)
        while collective.loss and len(self._open_calls) == 1:
            with self.lock:
                self._regroup()
            collective.or_alone(collective.confirm)

    def close(self) -> None:
        """The process is ending. That must be told in an attempt that it has not left."""
        with self.lock:
            self._open_calls[object()] = False

    def _regroup_if_due(self) -> None:
        if self._open_calls:
            return
        is_asked = self._shutdown.was_asked_to_stop() and self._stages.regrouping.is_possible()
        if is_asked or self._collective.loss:
            self._regroup()

    def _regroup(self) -> None:
        try:
            self._stages.regroup(self._ended_calls)
        except Exception as error:  # a new process meets it again, where the script can hear of it
            self._stages.regrouping.start_again(f"it could not join the next attempt ({cause_of(error)})")

    def _keep_watching(self) -> None:
        while True:
            time.sleep(LOOK_SECONDS)
            with self.lock:
                self._regroup_if_due()

    def _disown(self) -> None:
        self.lock = threading.RLock()
        self.close()
