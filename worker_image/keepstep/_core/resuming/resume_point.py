"""Where a new process takes the run up, and what of the whole run the script has changed since."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import NamedTuple

from keepstep._core.checkpoint.broadcast import broadcast
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.cluster.collective import Collective
from keepstep._core.errors import OutOfStepError, RefusedError
from keepstep._core.reporting.notes import Notes
from keepstep._core.resuming.restorer import cannot_resume
from keepstep._core.settings import Options, Settings
from keepstep.protocol.folder import SCORE, read_record
from keepstep.protocol.records import Refusal, Score, Topic


class ResumePoint(NamedTuple):
    # None for a new run.
    folder: Path | None
    record: RunRecord
    # The same in every attempt, and another in any other run.
    run_name: str
    # Some workers are further on in the script than others, which must catch up alone.
    is_apart: bool = False

    @classmethod
    def agree_on(
        cls,
        directory: Directory,
        settings: Settings,
        collective: Collective,
        notes: Notes,
        *,
        is_ahead: bool = False,
        live: RunRecord | None = None,
        place: int | None = 0,
    ) -> ResumePoint:
        """All workers call it together. One that `is_ahead` has left `init`, and may have a `live` record.

        Its `place` is the number of its script's calls of the library, and None in the middle of one.
        """
        folder, seed, is_apart = directory.resume_point(), int(settings.options.seed), False
        if collective.group:
            places = set(collective.gather(-1 if place is None else place))
            is_apart = len(places) > 1 or place is None
            if collective.any(is_ahead):
                live = live if _may_stay_live(live, folder, collective) else None
            lacks = bool(folder and not live and not folder.exists())
            if collective.any(lacks):
                assert folder
                folder = broadcast(folder, directory.private("restored") if lacks else None, collective)
        record = live or (RunRecord.read(folder) if folder else new_record(settings))
        if (now := settings.options.framework) != record.framework:
            raise cannot_resume(settings, f"framework is {now}, but the checkpoint is of {record.framework}")
        if record.seed != seed:
            raise cannot_resume(settings, f"seed is {seed}, but the checkpoint was made with {record.seed}")
        # A job's default follows its size, which may have changed since the run began.
        takes_any = record.shards and settings.default_shards and not settings.options.shards
        if record.shards != settings.shards and not takes_any:
            new, old = (each or "not set" for each in (settings.shards, record.shards))
            raise cannot_resume(settings, f"shards is {new}, but for the checkpoint it was {old}")
        own = json.dumps([record.step, directory.run_name(), record.shards]).encode()
        steps, names, shards = zip(*map(json.loads, collective.exchange(own)), strict=True)
        if len(set(steps)) > 1:
            raise RuntimeError(f"The workers found checkpoints of steps {steps}: they must share one folder.")
        if is_ahead and collective.shards != shards[0]:
            raise OutOfStepError(f"This worker has warmed up with other shards than the run's {shards[0]}.")
        record.shards = collective.shards = shards[0]
        _check_shards(collective, notes)
        if folder:
            hint = "" if settings.pod else f" Delete {settings.local_folder} to start over."
            notes.say(f"Resuming at step {record.step}.{hint}")
        return cls(folder, record, names[0], is_apart)

    def declare_objective(self, options: Options, notes: Notes) -> int:
        """Returns the number of the first entry of the history that counts for it."""
        record, now = self.record, {"metric": options.objective, "goal": options.goal}
        before = record.objective or {**now, "since": 0}
        # An older release kept its objective only there.
        if record.objective is None and self.folder and (score := read_record(self.folder / SCORE, Score)):
            before |= {"metric": score.objective, "goal": score.goal}
        old, new = (f"{x['metric']} ({x['goal']})" if x["metric"] else "none" for x in (before, now))
        # The checkpoints of better steps before it are gone, so those must not stand in the way of a save.
        since: int = len(record.history) if old != new else before["since"]
        record.objective = {**now, "since": since}
        if old != new:
            message = f"At step {record.step} the objective changed from {old} to {new}. It counts from here."
            notes.add(Topic.SCRIPT_CHANGED, f"objective at step {record.step}", message)
        return since


def new_record(settings: Settings) -> RunRecord:
    return RunRecord(int(settings.options.seed), shards=settings.shards, framework=settings.options.framework)


def _may_stay_live(live: RunRecord | None, folder: Path | None, collective: Collective) -> bool:
    """All workers call it together. The checkpoint's moment counts, unless all are live at another.

    That must not be further on, since nothing would save what lies between: a score, or a stage's end.
    """
    saved = RunRecord.read_without_history(folder) if folder and collective.rank == 0 else None
    own, stored = _moment(live), _moment(saved)
    offers = [json.loads(each) for each in collective.exchange(json.dumps([own, stored]).encode())]
    stored, are_alike = offers[0][1], all(each[0] == own for each in offers)
    return own == stored or (are_alike and own[:-1] <= stored[:-1])


def _moment(run: RunRecord | None) -> list[int]:
    """Within a step. A worker that is lost in the last sum of a validation leaves some before its end."""
    if not (run and run.stages):
        return []
    last = run.stages[-1]
    return [run.step, last.validations, last.done, last.pending_logs is None, last.stopped, last.begun]


def _check_shards(collective: Collective, notes: Notes) -> None:
    shards, workers = collective.parts, collective.size
    if workers > shards:
        raise RefusedError(
            f"The run has {shards} shards, so at most {shards} workers can train, and there are {workers}.",
            Refusal.SCRIPT_UNSUPPORTED,
        )
    most = math.ceil(shards / workers)
    if (enough := math.ceil(shards / most)) < workers:
        notes.say(f"{shards} shards take as long on {workers} workers as on {enough}: {most} on the busiest.")
