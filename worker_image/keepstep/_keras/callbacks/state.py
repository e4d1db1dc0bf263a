"""The callbacks' part of a stage's checkpoint, and what becomes of it when the script has changed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from keepstep._backends.tensorflow.patches import dialect_of
from keepstep._core.state.changes import Change, redefines
from keepstep._core.state.train_state import keeps_own_state
from keepstep._keras.callbacks import settings
from keepstep._keras.callbacks.changes import Changes, Path
from keepstep._keras.callbacks.context import CallbackContext
from keepstep._keras.callbacks.files import Files
from keepstep._keras.callbacks.graph import Graph
from keepstep._keras.callbacks.settings import Declaration, Settings
from keepstep.protocol.records import Topic

# Beside the callbacks' keys, which have no slash.
_SETTINGS, _STOPPED_BY = "/settings", "/stopped_by"
_MOST_NAMED = 4
_ONLY_WRITING = ("CSVLogger", "ModelCheckpoint", "ProgbarLogger", "TensorBoard")


@dataclass
class Member:
    callback: Any
    declaration: Declaration
    files: Files | None


class CallbackState:
    """Goes by class and occurrence, so that a callback may be added, or given to the leader alone."""

    def __init__(
        self, members: Mapping[str, Member], graph: Graph, context: CallbackContext, stage: int
    ) -> None:
        """All workers call it together."""
        self._members, self._context, self._stage = members, context, stage
        own = json.dumps({key: each.declaration.settings for key, each in members.items()})
        of_all = context.collective.or_alone(partial(context.collective.exchange, own.encode()))
        self._settings = settings.agreed([json.loads(each) for each in of_all])
        self._changes: dict[str, Changes] = {}
        for key, member in members.items():
            member.declaration.note_values()
            if not keeps_own_state(member.callback):
                self._changes[key] = Changes(member.callback, graph, partial(self._on_lost, key))
        self.stopped_by: str | None = None
        # After a restore: whether the script has changed or removed that callback, or any if none is named.
        self.changed_by_script = False
        # Before a restore: what the script has changed of the model, its loss and its metrics.
        self.model_changes: Sequence[Change] = ()
        self._restoring = False

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {_SETTINGS: json.dumps(self._settings), _STOPPED_BY: self.stopped_by}
        for key, member in self._members.items():
            if key in self._changes:
                state[f"{key}.changes"] = self._changes[key].state_dict()
            else:
                state[key] = member.callback.state_dict()
            if member.files:
                state[f"{key}.files"] = member.files.state_dict()
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._context.stages.are_scored:  # it runs no callbacks
            return
        before: dict[str, Settings]
        if _SETTINGS in state:
            before = json.loads(state[_SETTINGS])
        else:  # 0.2.0 stored only which callbacks there were
            before = {key: {} for key in state if not key.endswith(".files")} | self._settings
        is_latest = self._stage == len(self._context.stages.record.stages) - 1
        pairs = _paired(before, self._settings)
        changed: set[str | None] = set()
        for key, was in pairs.items():
            words = settings.differences(before[was], self._settings[key]) if was else {}
            monitor = getattr(self._members[key].callback, "monitor", None) if key in self._members else None
            # Its best value so far would stand against values of another kind.
            if was and is_latest and isinstance(monitor, str) and redefines(self.model_changes, monitor):
                words = {".monitor": f"measure, {monitor}", **words}
            afresh = is_latest and not words.keys().isdisjoint(settings.GOAL)
            if was and key in self._members:
                self._restore(key, was, state, afresh=afresh)
                self._members[key].declaration.take_up(words if is_latest else ())
            if words or not was:
                changed.add(was)
                self._say(key, _what_changed(key, words, afresh) if was else f"has added {_name(key)}")
                if not (was and _has_only_more_patience(key, before[was], self._settings[key], words)):
                    self._doubt(key)
        for was in (each for each in before if each not in pairs.values()):
            changed.add(was)
            self._say(f"{was} removed", f"has removed {_name(was)}")
            self._doubt(was)
        stopper = state.get(_STOPPED_BY)
        self.stopped_by = next((key for key, was in pairs.items() if was and was == stopper), None)
        # A setting may differ at every start, like a folder named by the time. That must undo no stop.
        self.changed_by_script = stopper in changed if stopper else bool(changed)
        if _SETTINGS not in state:
            self.changed_by_script |= any(_has_more_patience(x.callback) for x in self._members.values())

    def _restore(self, key: str, was: str, state: Mapping[str, Any], *, afresh: bool) -> None:
        member, changes = self._members[key], self._changes.get(key)
        self._restoring = True
        if not afresh and changes and f"{was}.changes" in state:
            changes.load_state_dict(state[f"{was}.changes"])
        elif not afresh and was in state:
            (changes.load_attributes if changes else member.callback.load_state_dict)(state[was])
        self._restoring = False
        if member.files and f"{was}.files" in state:
            member.files.load_state_dict(state[f"{was}.files"])

    def _say(self, subject: str, what: str) -> None:
        run = self._context.stages.record
        if self._stage == len(run.stages) - 1:
            effect = f"That holds from step {run.step} on."
        else:
            effect = f"That changes nothing in stage {self._stage + 1}, which a later stage has built on."
        subject = f"stage {self._stage + 1} {subject}"
        self._context.notes.add(Topic.SCRIPT_CHANGED, subject, f"The script {what}. {effect}")

    def _doubt(self, key: str) -> None:
        if _kind(key) not in _ONLY_WRITING:
            step = self._context.stages.record.step
            self._context.exactness.doubt(f"The script was changed at step {step}.")

    def _on_lost(self, key: str, path: Path, why: str) -> None:
        # Keras' own writers, whose files are kept instead.
        if self._members[key].files and path and path[0].startswith("._"):
            return
        # The leader's callbacks may hold more than the others'.
        if self._restoring and self._context.collective.rank != 0:
            return
        cure = "" if self._restoring else " Give the callback state_dict and load_state_dict."
        self._context.exactness.doubt(f"{_name(key)}{settings.readable(''.join(path))} {why}.{cure}")


def _paired(before: Mapping[str, Settings], now: Mapping[str, Settings]) -> dict[str, str | None]:
    """Each callback's key in the checkpoint: of the same class, and with the fewest differences."""
    candidates = sorted(
        (len(settings.differences(before[was], now[key])), key != was, key, was)
        for key in now
        for was in before
        if _kind(key) == _kind(was)
    )
    pairs: dict[str, str | None] = dict.fromkeys(now)
    for _, _, key, was in candidates:
        if pairs[key] is None and was not in pairs.values():
            pairs[key] = was
    return pairs


def _has_only_more_patience(key: str, before: Settings, now: Settings, words: Mapping[str, str]) -> bool:
    """Then all steps so far are those that the new script would have taken."""
    is_patience = _kind(key) == "EarlyStopping" and list(words) == [".patience"]
    return is_patience and float(before[".patience"]) < float(now[".patience"])


def _has_more_patience(callback: Any) -> bool:
    """Than when it stopped training, which the restored state of an `EarlyStopping` tells by itself."""
    is_kind = isinstance(callback, dialect_of(callback).api.callbacks.EarlyStopping)
    return bool(is_kind and callback.stopped_epoch and callback.wait < callback.patience)


def _what_changed(key: str, words: Mapping[str, str], afresh: bool) -> str:
    named = list(dict.fromkeys(words.values()))
    more = f" and {len(named) - _MOST_NAMED} more" if len(named) > _MOST_NAMED else ""
    forgets = ", so it starts afresh" if afresh else ""
    return f"has changed {_name(key)}'s {', '.join(named[:_MOST_NAMED])}{more}{forgets}"


def _kind(key: str) -> str:
    return key.rpartition(".")[0]


def _name(key: str) -> str:
    kind, _, number = key.rpartition(".")
    return kind if number == "1" else f"{kind} {number}"
