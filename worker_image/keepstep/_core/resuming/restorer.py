"""Brings a stored stage back into the script's objects, across what the user has changed in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.record import RunRecord, StageRecord
from keepstep._core.errors import RefusedError
from keepstep._core.exactness import Exactness
from keepstep._core.reporting.notes import Notes
from keepstep._core.reporting.objective import Objective
from keepstep._core.reporting.summary import entries_in
from keepstep._core.resuming.plan import Plan
from keepstep._core.settings import Settings
from keepstep._core.state.changes import Change, Effect, changes, listed, redefines
from keepstep._core.state.declaration import Declaration
from keepstep._core.state.train_state import TrainState
from keepstep.protocol.records import Topic


def cannot_resume(settings: Settings, difference: str) -> RefusedError:
    cure = "submit a job on a new run" if settings.pod else f"delete {settings.local_folder}"
    return RefusedError(f"Cannot resume: {difference}. Undo the change, or {cure} to start over.")


class Stored(NamedTuple):
    """A stage in a checkpoint, held against the script as it is now."""

    folder: Path
    number: int
    record: StageRecord
    # None where the checkpoint does not tell.
    before: Declaration | None
    now: Declaration
    # All of them are sound.
    changes: list[Change]


@dataclass(frozen=True)
class Restorer:
    settings: Settings
    codec: TensorCodec
    objective: Objective
    exactness: Exactness
    notes: Notes

    def compare(
        self, state: TrainState, plan: Plan, now: Declaration, folder: Path, run: RunRecord, number: int
    ) -> Stored:
        """Refuses what the stage cannot go on with."""
        record, where = run.stages[number], f"stage {number + 1}"
        if difference := _other_call(plan, record, where, is_last=record is run.stages[-1]):
            raise cannot_resume(self.settings, difference)
        before = state.stored_declaration(folder, number, now)
        found = changes(before, now) if before else []
        if unsound := [each for each in found if each.effect is Effect.UNSOUND]:
            raise cannot_resume(self.settings, f"in {where}, the script has changed {listed(unsound)}")
        return Stored(folder, number, record, before, now, found)

    def restore(self, state: TrainState, stored: Stored, length: int) -> None:
        """Also gives the stage's record the length that is asked for now."""
        record, found = stored.record, stored.changes
        read = self.codec.read(stored.folder, stored.number)
        tensors = state.adapted(read, stored.before, stored.now, found) if stored.before else read
        try:
            _require_same_targets(state, record)
            state.restore(tensors, record.optimizer_targets)
            state.restore_plain_values(record.objects, tensors)
        except ValueError as error:
            after = f", after the script has changed {listed(found)}" if found else ""
            raise cannot_resume(self.settings, f"in stage {stored.number + 1}, {error}{after}") from error
        record.length = length

    def take_up(self, found: Sequence[Change], run: RunRecord, number: int, *, trains_on: bool) -> None:
        """Says what `compare` has found, unless it would make the best checkpoint meaningless."""
        metric = self.objective.metric
        # A store ranks every checkpoint that has the metric, also from before it was the objective.
        logged = any(metric in each["metrics"] for each in entries_in(run.history))
        if metric and (logged or self.objective.since < len(run.history)) and redefines(found, metric):
            raise cannot_resume(
                self.settings,
                f"the script has changed {listed(found)}, so the objective {metric} could not be compared "
                "with its earlier values",
            )
        outcome = (
            "Training goes on with that."
            if trains_on
            else f"Stage {number + 1} had finished: its weights and history were made without that."
        )
        message = f"At step {run.step} the script changed {listed(found)}. {outcome}"
        self.notes.add(Topic.SCRIPT_CHANGED, f"stage {number + 1} at step {run.step}", message)
        self.exactness.doubt(f"The script was changed at step {run.step}.")


def _other_call(plan: Plan, stored: StageRecord, where: str, *, is_last: bool) -> str | None:
    unit = "epochs" if plan.method == "fit" else "steps"
    for name, value in plan.call.items():
        if stored.call.get(name) != value:
            return f"{where} has {name}={value!r}, but had {stored.call.get(name)!r}"
    if not is_last and plan.length != stored.length:
        return f"{where} had {stored.length} {unit}, and a later stage has built on them"
    if plan.length < (begun := stored.done + bool(stored.epoch_steps or stored.begun)):
        return f"{where} asks for {plan.length} {unit}, but has come to {begun}"
    return None


def _require_same_targets(state: TrainState, stored: StageRecord) -> None:
    """Or the moments of one weight could pass for those of another with the same shape."""
    for name, keys in state.optimizer_targets().items():
        if stored.optimizer_targets.get(name, keys) != keys:
            raise ValueError(
                f"{name} trains other weights than it did (to freeze or thaw layers, add a stage)"
            )
