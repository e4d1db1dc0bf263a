"""Sees to it that the run's model is the script's last export, however often the run is interrupted.

The leader hands an export in, and may be lost before it has stored it. So the others keep it too. One that
saves a later step has it stored first, and one that lives on into the next attempt hands it in there.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.links import link
from keepstep._core.cluster.collective import Collective
from keepstep._core.settings import Settings
from keepstep._core.stages.sequence import Stages

_KEPT = "model"


class Exports:
    def __init__(
        self, settings: Settings, stages: Stages[Any], directory: Directory, collective: Collective
    ) -> None:
        self._settings, self._stages = settings, stages
        self._directory, self._collective = directory, collective
        # Of the last one that this process has written: the stage, its step, and whether it had ended.
        self._place: list[int] = []
        self._is_handed_in = False
        self._number = 0

    def begin(self) -> bool:
        """Every worker calls it at each export. Returns whether this one is to write the model."""
        stages, membership = self._stages, self._settings.membership
        # A script that catches up with the run repeats its exports between stages, but none within them.
        to_come = stages.record.stages[stages.begun :]
        if membership.is_newcomer or any(each.exported_at is not None for each in to_come):
            return False
        for record in stages.record.stages[: stages.begun][-1:]:
            record.exported_at = record.step
        return not membership.process

    @contextmanager
    def new(self) -> Iterator[Path]:
        """Yields a folder to fill, which counts only if the block ends without an error."""
        stages, directory, pod = self._stages, self._directory, self._settings.pod
        self._place, self._is_handed_in = [], self._settings.membership.is_leader
        # All must come to the same number. After a restart only some repeat exports, so counts differ.
        least = sum(x.step for x in stages.record.stages[: stages.begun]) if pod and pod.attempt > 1 else 0
        self._number = max(self._number + 1, least)
        shutil.rmtree(directory.private(_KEPT))
        if self._is_handed_in:
            with directory.new_model(self._number) as draft:
                yield draft
        else:
            yield (kept := directory.private(_KEPT))
            if not any(kept.iterdir()):  # a model's own code may write only on the first rank
                return
            directory.back_up_model(kept, self._number)
        step = stages.record.stages[stages.begun - 1].step if stages.begun else 0
        self._place = [stages.begun, step, stages.is_between]

    def hand_in_kept(self) -> None:
        """All workers call it in a new group. If none has handed the last export in, one does."""
        own, stages = json.dumps([self._place, self._is_handed_in]), self._stages.record.stages
        offers = [json.loads(each) for each in self._collective.exchange(own.encode())]
        place, is_handed_in = newest = max(offers)
        recorded = [
            [number, x.exported_at] for number, x in enumerate(stages, 1) if x.exported_at is not None
        ]
        is_last = place and place >= max(recorded, default=[])
        self._number, kept = 0, self._directory.private(_KEPT)
        if not is_last or is_handed_in or self._place != place:
            return
        if offers.index(newest) == self._collective.rank:
            with self._directory.new_model(self._number) as draft:
                shutil.copytree(kept, draft, copy_function=link, dirs_exist_ok=True)
            self._is_handed_in = True
        else:
            self._directory.back_up_model(kept, self._number)
