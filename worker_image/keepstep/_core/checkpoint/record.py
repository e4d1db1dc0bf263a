"""What a checkpoint says beside its tensors. docs/reference/format.md has the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, TypeVar

from keepstep._core import json_numbers
from keepstep._core.data.cursor import Position
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import HISTORY, RECORD

FORMAT = 1
# Among a stage's objects, whose own names have no slash.
_BEGUN = "/begun"
_ABOUT_THE_RUN = (
    "setup",
    "inexact",
    "parameters",
    "objective",
    "warm_results",
    "shards",
    "framework",
    "summary",
)

T = TypeVar("T")


@dataclass
class StageRecord:
    # What the stage was called with. Its data order depends on these, so they cannot change.
    call: dict[str, Any]
    # This and `done` count epochs for `fit`, and steps for `steps`.
    length: int
    # Its randomness derives from the seed, and from origin + step.
    seed: int
    origin: int
    done: int = 0
    step: int = 0
    position: Position = field(default_factory=Position)
    # Of the open epoch.
    epoch_steps: int = 0
    epoch_records: int = 0
    validations: int = 0
    validations_before_lap: int = 0
    # The training results of a step whose validation, log line or end of epoch is still to come.
    pending_logs: dict[str, Any] | None = None
    epoch_ends: bool = False
    # A callback ended the stage before its length.
    stopped: bool = False
    # Its step at the last export within it, or after it and before the next stage.
    exported_at: int | None = None
    optimizer_targets: dict[str, list[str]] = field(default_factory=dict)
    # The Python objects in `state`, and the callbacks.
    objects: dict[str, Any] = field(default_factory=dict)

    @property
    def begun(self) -> bool:
        """Whether the callbacks were told that the coming step begins, and its epoch if it opens one."""
        return _BEGUN in self.objects

    @begun.setter
    def begun(self, value: bool) -> None:
        self.objects = {name: each for name, each in self.objects.items() if name != _BEGUN}
        self.objects |= {_BEGUN: True} if value else {}

    def has_objects(self, plain_values: Mapping[str, Any]) -> bool:
        """Whether it was read with just these."""
        stored = {name: each for name, each in self.objects.items() if name != _BEGUN}
        return bool(stored == json.loads(json.dumps(json_numbers.encoded(plain_values))))

    @property
    def is_over(self) -> bool:
        return self.pending_logs is None and (self.stopped or self.done >= self.length)


@dataclass
class RunRecord:
    seed: int
    stages: list[StageRecord] = field(default_factory=list)
    # One line of JSON for each entry.
    history: list[str] = field(default_factory=list)
    # What the run last ran on, and why it may not end as an uninterrupted one would.
    setup: dict[str, Any] = field(default_factory=dict)
    inexact: str | None = None
    # What the script last declared for the whole run. None where an older release did not record it.
    parameters: dict[str, str] | None = None
    # Its `metric` and `goal`, and the number of the first entry that counts for it as `since`.
    objective: dict[str, Any] | None = None
    # What `evaluate` gave for a warm start's weights, which only the first attempt has.
    warm_results: list[dict[str, Any] | None] = field(default_factory=list)
    shards: int | None = None
    framework: str = "tensorflow"
    # Of the history, as it was last read or written.
    summary: dict[str, Any] | None = None

    @property
    def step(self) -> int:
        return sum(stage.step for stage in self.stages)

    def become(self, other: RunRecord) -> None:
        """In place, since others hold this record and its history."""
        self.history[:] = other.history
        vars(self).update(vars(other), history=self.history)

    def write(self, folder: Path) -> None:
        """All but the history, which `HistoryFiles` adds."""
        about = {"format": FORMAT, "seed": self.seed, "entries": len(self.history)}
        about |= {name: getattr(self, name) for name in _ABOUT_THE_RUN}
        stages = [asdict(stage) for stage in self.stages]
        (folder / RECORD).write_text(json.dumps(json_numbers.encoded({**about, "stages": stages}), indent=1))

    @classmethod
    def read(cls, folder: Path) -> RunRecord:
        return replace(cls.read_without_history(folder), history=(folder / HISTORY).read_text().splitlines())

    @classmethod
    def read_without_history(cls, folder: Path) -> RunRecord:
        about = _read(folder)
        stages = [from_fields(StageRecord, each) for each in about["stages"]]
        for stage, stored in zip(stages, about["stages"], strict=True):
            stage.position = from_fields(Position, stored["position"])
            stage.pending_logs = json_numbers.decoded(stage.pending_logs)
        about["warm_results"] = json_numbers.decoded(about.get("warm_results", []))
        return from_fields(cls, {**about, "stages": stages})


def count_stages(folder: Path) -> int:
    """Raises `DamagedError` unless the record and the history are whole."""
    file = folder / RECORD
    try:
        about = _read(folder)
        stages, file = len(about["stages"]), folder / HISTORY
        entries = sum("metrics" in json.loads(line) for line in file.read_text().splitlines())
        # An older release did not count them. Each epoch has one at least.
        epochs = sum(each["done"] for each in about["stages"] if each["call"]["method"] == "fit")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{file} cannot be read ({type(error).__name__}: {error}).") from error
    if entries != about.get("entries", max(entries, epochs)):
        raise DamagedError(f"{file} has {entries} entries, and should have {about.get('entries', epochs)}.")
    return stages


def _read(folder: Path) -> dict[str, Any]:
    about: dict[str, Any] = json.loads((folder / RECORD).read_text())
    if about["format"] > FORMAT:
        raise RuntimeError(
            f"The checkpoint in {folder} has format {about['format']}, and this release reads up to "
            f"{FORMAT}: upgrade Keepstep."
        )
    return about


def from_fields(kind: type[T], stored: Mapping[str, Any]) -> T:
    """A later release may add fields without raising the format."""
    names = {each.name for each in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in stored.items() if name in names})
