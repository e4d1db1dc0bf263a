"""One call of `fit` or `steps`: where it resumes, when it saves, and how it ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from keepstep._training import checkpoint, randomness
from keepstep._training.boundary import Boundary
from keepstep._training.checkpoint import StageRecord
from keepstep._training.randomness import Purpose
from keepstep._training.session import Session
from keepstep._training.state import State
from keepstep.protocol.records import Activity


class Stage:
    def __init__(self, session: Session, state: State, record: StageRecord) -> None:
        self._session, self._state, self.record = session, state, record
        self.number: int = session.stage.number + 1 if session.stage else 0
        self.boundary = Boundary(state, session.team)
        self.is_open = False
        self.left_early = False
        # The tensors as the stage ended, kept for the checkpoints of later stages.
        self.result: dict[str, Any] = {}

    @classmethod
    def begin(cls, session: Session, state: State, call: dict[str, Any], length: int) -> Stage:
        if previous := session.stage:
            previous.leave()
            session.shelf.scratch.mkdir(parents=True, exist_ok=True)
            checkpoint.write_tensors(session.shelf.scratch, previous.number, previous.result)
        stage = cls(session, state, StageRecord(call, length))
        if stage.number < len(session.ledger.stages):
            stage._restore(session.ledger.stages[stage.number])
        else:
            session.ledger.stages.append(stage.record)
        session.stage, stage.is_open = stage, True
        session.stopper.listen()  # again, in case the script has set a handler of its own since
        before = sum(each.step for each in session.ledger.stages[: stage.number])
        session.reporter.announce(Activity.TRAINING, total_steps=max(before + length, session.ledger.step))
        return stage

    @property
    def has_steps_left(self) -> bool:
        is_latest = self.number == len(self._session.ledger.stages) - 1
        return is_latest and self.record.step < self.record.length

    def order(self, length: int, epoch: int) -> Any:
        return randomness.permutation(length, self._session.seed, self.number, epoch)

    def seeds(self, purpose: Purpose, batch: int = 0) -> Any:
        session = self._session
        position = (session.seed, self.number, self.record.step, session.team.rank, batch)
        return randomness.reseed(self.boundary.streams, purpose, *position)

    def count_step(self, examples: int, seconds: float) -> None:
        self.record.step += 1
        self._session.reporter.record_step(self._session.ledger.step, examples, seconds)

    def stop_if_wished(self, wishes: Sequence[float]) -> None:
        """All workers hold the same wishes, so all stop here or none does."""
        if any(wishes):
            self._session.save_and_exit(wishes, self._tensors())

    def save_if_due(self) -> None:
        if self._session.team.rank == 0 and (not self.has_steps_left or self._session.save_is_due()):
            self._session.save(self._tensors())

    def finish(self) -> None:
        session = self._session
        self.is_open = False
        self.result = self._tensors()
        # The same on every worker, and whether this process trained the stage or only restored it.
        self.boundary.open(
            randomness.reseed(self.boundary.streams, Purpose.AFTER_STAGE, session.seed, self.number)
        )
        session.reporter.announce(Activity.IDLE)
        session.stopper.exit_if_signalled()

    def leave(self) -> None:
        """End in the middle of a step. A `break` and an exception look alike, so nothing is saved yet."""
        if self.is_open:
            self.left_early = True
            self.record.step += 1  # gives this state a place after the last boundary's checkpoint
            self.finish()

    def _tensors(self) -> dict[str, Any]:
        self.record.optimizer_targets = self._state.optimizer_targets()
        return {key: variable.read_value() for key, variable in self._state.variables().items()}

    def _restore(self, stored: StageRecord) -> None:
        session, wanted = self._session, self.record
        where = f"stage {self.number + 1}"
        for name, value in wanted.call.items():
            if stored.call.get(name) != value:
                raise session.mismatch(f"{where} has {name}={value!r}, but had {stored.call.get(name)!r}")
        if stored is not session.ledger.stages[-1] and wanted.length != stored.length:
            raise session.mismatch(f"{where} had {stored.length} steps, and a later stage has built on them")
        if wanted.length < stored.step:
            raise session.mismatch(f"{where} asks for {wanted.length} steps, but {stored.step} are done")
        assert session.source is not None
        try:
            self._state.restore(
                checkpoint.read_tensors(session.source, self.number), stored.optimizer_targets
            )
        except ValueError as error:
            raise session.mismatch(f"in {where}, {error}") from error
        stored.length = wanted.length
        self.record = stored
