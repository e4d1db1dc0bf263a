"""Sees to it that the run's model is the script's last export, however often the run is interrupted.

The leader hands an export in. With shards the others keep it, since the leader may be lost before it has
stored it while they live on, and so never come to the export again.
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

    def begin(self) -> bool:
        """Every worker calls it at each export. Returns whether this one is to write the model."""
        stages, membership = self._stages, self._settings.membership
        # A script that catches up with the run repeats its exports between stages, but none within them.
        to_come = stages.record.stages[stages.begun :]
        if membership.is_newcomer or any(each.exported_at is not None for each in to_come):
            return False
        for record in stages.record.stages[: stages.begun][-1:]:
            record.exported_at = record.step
        may_lead = bool(self._settings.pod and self._settings.shards) and not membership.process
        return membership.is_leader or may_lead

    @contextmanager
    def new(self) -> Iterator[Path]:
        """Yields a folder to fill, which counts only if the block ends without an error."""
        stages, leads = self._stages, self._settings.membership.is_leader
        self._place, self._is_handed_in = [], leads
        shutil.rmtree(self._directory.private(_KEPT))
        if leads:
            with self._directory.new_model() as draft:
                yield draft
        else:
            yield self._directory.private(_KEPT)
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
        if is_last and not is_handed_in and offers.index(newest) == self._collective.rank:
            with self._directory.earlier_model() as draft:
                shutil.copytree(self._directory.private(_KEPT), draft, copy_function=link, dirs_exist_ok=True)
            self._is_handed_in = True
