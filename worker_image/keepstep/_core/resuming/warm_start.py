"""A new run that begins with the weights, or the whole state, of another run's checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from keepstep._core.checkpoint.codec import TensorCodec, Tensors
from keepstep._core.checkpoint.record import RunRecord, StageRecord
from keepstep._core.errors import RefusedError
from keepstep._core.reporting.notes import Notes
from keepstep._core.state import matching
from keepstep._core.state.changes import Effect, changes, listed
from keepstep._core.state.declaration import Declaration
from keepstep._core.state.train_state import CALLBACKS, TrainState
from keepstep.protocol.records import Refusal, Topic

ALL, MATCHING = "All", "Matching"


class WarmStart:
    def __init__(
        self, folder: Path | None, wanted: str, run: RunRecord, codec: TensorCodec, notes: Notes
    ) -> None:
        """Without a folder it does nothing but repeat what the first attempt's `evaluate` gave."""
        self._folder, self._wanted = None if run.stages else folder, wanted
        self._run, self._codec, self._notes = run, codec, notes
        self.is_wanted, self._evaluations = bool(wanted), 0
        # The model that got the weights before any stage had said which is trained.
        self._early: Any = None
        self._early_weights: list[Any] = []

    @property
    def awaits_a_model(self) -> bool:
        return self._folder is not None and self._early is None

    def begin_attempt(self, folder: Path) -> None:
        """For a process that lives on. Each attempt's agent brings the weights anew."""
        self._folder = folder if self._folder and not self._run.stages else None

    def offer(self, model: Any, state: TrainState) -> None:
        """Before any stage. A model that the weights do not fit is taken for another, such as a teacher."""
        try:
            self._take_weights(state, state.declaration())
        except ValueError:
            return
        self._early, self._early_weights = model, list(state.weights().values())

    def results_of(self, model: Any, logs: dict[str, Any]) -> dict[str, Any]:
        """Before the first stage. A later attempt resumes, and so has no such weights to score."""
        results, number = self._run.warm_results, self._evaluations
        self._evaluations += 1
        if number < len(results):
            return dict(results[number] or logs)
        if self._folder:
            results.append(dict(logs) if model is self._early else None)
        return logs

    def begin(self, state: TrainState, now: Declaration, record: StageRecord) -> None:
        """For the run's first stage."""
        if self._folder is None:
            return
        trained = set(map(id, state.weights().values()))
        try:
            if not trained.issuperset(map(id, self._early_weights)):
                raise ValueError(
                    "a model that was evaluated first got the weights, but another is trained. Evaluate it "
                    "after the first stage, or load it with keepstep.load"
                )
            if self._wanted == ALL:
                self._take_all(state, now, record)
            else:
                self._take_weights(state, now)
        except ValueError as error:
            raise RefusedError(f"Cannot warm start: {error}.", Refusal.WARM_START_FAILED) from error
        self._folder, self._early, self._early_weights = None, None, []

    def _read(self, state: TrainState, now: Declaration) -> tuple[StageRecord, Tensors, Declaration | None]:
        assert self._folder
        stages = RunRecord.read_without_history(self._folder).stages
        before = state.stored_declaration(self._folder, len(stages) - 1, now)
        return stages[-1], self._codec.read(self._folder, len(stages) - 1), before

    def _take_weights(self, state: TrainState, now: Declaration) -> None:
        _, tensors, before = self._read(state, now)
        weights = state.weights()
        if before is None:
            self._take_in_order(state, _like(weights, tensors), now)
            return
        sources = self._sources(weights, tensors, before, now)
        state.assign_weights(list(sources), {key: tensors[x] for key, x in sources.items() if x in tensors})

    def _take_in_order(self, state: TrainState, tensors: Tensors, now: Declaration) -> None:
        if self._wanted == MATCHING:
            raise ValueError("the checkpoint is of an older release, and does not say whose each weight is")
        state.assign_weights(list(state.weights()), tensors)
        if any(part.name and part.keys for place, part in now.layers.items() if "/" in place):
            message = "The weights were taken in their order: the checkpoint does not say whose each is."
            self._notes.add(Topic.WARM_START, "order", message)

    def _take_all(self, state: TrainState, now: Declaration, record: StageRecord) -> None:
        stored, tensors, before = self._read(state, now)
        if before is None:
            self._take_in_order(state, _like(state.weights(), tensors), now)
        else:
            if any(key != x for key, x in self._sources(state.weights(), tensors, before, now).items()):
                raise ValueError("the layers are in another order, which only `state: Weights` can follow")
            found = changes(before, now)
            if unsound := [each for each in found if each.effect is Effect.UNSOUND]:
                raise ValueError(
                    f"the script has changed {listed(unsound)}, which only `state: Weights` allows"
                )
            if found:
                self._notes.add(
                    Topic.WARM_START, "changes", f"The script's own settings hold: {listed(found)}."
                )
            tensors = state.adapted(tensors, before, now, found)
        state.restore(tensors, stored.optimizer_targets)
        state.restore_plain_values(stored.objects, tensors, without=CALLBACKS)
        record.seed, record.origin = stored.seed, stored.origin + stored.step

    def _sources(
        self, weights: Mapping[str, Any], tensors: Tensors, before: Declaration, now: Declaration
    ) -> dict[str, str]:
        """For each weight that is to be taken, its key in the checkpoint."""
        shapes, stored = (
            {key: self._codec.describe(each) for key, each in side.items()}
            for side in (weights, _like(weights, tensors))
        )
        own, theirs = matching.weighted_layers(now, shapes), matching.weighted_layers(before, stored)
        pairs = matching.matching(own, theirs) if self._wanted == MATCHING else self._all_of(own, theirs)
        sources = {
            key: source for ours, other in pairs for key, source in zip(ours.keys, other.keys, strict=True)
        }
        # Variables that belong to no layer go by their names in the state.
        in_layers = {key for layer in own for key in layer.keys}
        loose = {key: key for key in weights if key not in in_layers}
        if self._wanted == MATCHING:
            self._say_what_is_new(own, pairs)
            loose = {key: key for key in loose if stored.get(key) == shapes[key]}
        return sources | loose

    def _all_of(self, own: list[matching.Weighted], theirs: list[matching.Weighted]) -> matching.Pairs:
        try:
            return matching.all_of(own, theirs)
        except ValueError as error:
            raise ValueError(
                f"{error}. To take only the layers that match, set `state: {MATCHING}`"
            ) from error

    def _say_what_is_new(self, own: list[matching.Weighted], pairs: matching.Pairs) -> None:
        if not pairs:
            raise ValueError("no layer has the name and shapes of one in the checkpoint")
        taken = {id(ours) for ours, _ in pairs}
        if new := [each.title for each in own if id(each) not in taken]:
            shown = ", ".join(new[:6]) + (f" and {len(new) - 6} more" if len(new) > 6 else "")
            message = f"The warm start gave weights to {len(pairs)} of {len(own)} layers. New are {shown}."
            self._notes.add(Topic.WARM_START, "layers", message)


def _like(weights: Mapping[str, Any], tensors: Tensors) -> Tensors:
    """Those of the objects that have these weights."""
    holders = {key.rpartition("/")[0] for key in weights}
    return {key: each for key, each in tensors.items() if key.rpartition("/")[0] in holders}
