"""All that training changes, as named tensors and plain values that can be read and assigned.

The plain values are handled here. A back end adds the objects of its framework.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.state.changes import Change
from keepstep._core.state.declaration import Declaration, declaration_file
from keepstep._core.state.in_place import Contents
from keepstep._core.state.values import Values

# The name of `fit`'s callbacks in its state. They belong to one call, and may keep clock readings.
CALLBACKS = "callbacks"
# After the name of a dict or list: what within it is to be restored in place.
_KEPT = "/kept"


class TrainState(ABC):
    # Otherwise only the leader can save it.
    is_held_by_all = True

    def __init__(self, objects: Mapping[str, Any], values: Values) -> None:
        if not isinstance(objects, Mapping) or not objects:
            raise TypeError('state must name what training changes, like {"model": model, "optimizer": opt}.')
        for name in objects:
            if not isinstance(name, str) or not name or "/" in name:
                raise ValueError(f"The names in state must be text without a slash, not {name!r}.")
        self.values = values
        self._plain = self._plain_among(objects)
        self._contents = {
            name: Contents(x, values.codec) for name, x in self._plain.items() if not keeps_own_state(x)
        }
        self.plain_values({})  # so that what cannot be saved is refused before any training

    @abstractmethod
    def _plain_among(self, objects: Mapping[str, Any]) -> dict[str, Any]:
        """What is stored as plain values. It raises for an object that cannot be saved in either way."""

    @abstractmethod
    def tensors(self) -> dict[str, Any]:
        """By their keys in a checkpoint, which begin with an object's name and a slash."""

    @abstractmethod
    def restore(self, tensors: Tensors, optimizer_targets: Mapping[str, list[str]]) -> None:
        """Raises `ValueError` if they do not fit."""

    @abstractmethod
    def labels(self) -> dict[str, str]:
        """Names that the user knows, for keys of `tensors`."""

    @abstractmethod
    def learned(self) -> dict[str, str]:
        """The labels of those that must be finite. Others, like an attention mask, may not be on purpose."""

    def take_over(self) -> None:  # noqa: B027
        """As the loop begins, and so after all that the script does between its call and its first step."""

    def frozen(self) -> Collection[str]:
        """The keys of weights that the script does not train, where the framework tells."""
        return ()

    def alike(self) -> Iterable[str]:
        """The keys of tensors that must be the same on all workers."""
        return self.learned()

    @abstractmethod
    def weights(self) -> dict[str, Any]:
        """The variables that a warm start may take, by their keys."""

    @abstractmethod
    def assign_weights(self, keys: Sequence[str], tensors: Tensors) -> None:
        """Raises `ValueError`, and changes nothing, unless the tensors are just those for these keys."""

    @abstractmethod
    def declaration(self, **weighing: Any) -> Declaration:
        """With the arguments that weigh the loss."""

    def optimizer_targets(self) -> dict[str, list[str]]:
        """What each optimizer trains. A new process needs this to create its slots before any step."""
        return {}

    def describe(self, declaration: Declaration, folder: Path, stage: int) -> None:
        """Writes what every checkpoint of the stage says beside its tensors."""
        declaration_file(folder, stage).write_text(declaration.to_json())

    def stored_declaration(self, folder: Path, stage: int, now: Declaration) -> Declaration | None:
        """None if the checkpoint does not tell."""
        file = declaration_file(folder, stage)
        return Declaration.from_json(file.read_text()) if file.exists() else None

    def adapted(
        self, tensors: Tensors, before: Declaration, now: Declaration, changes: Sequence[Change]
    ) -> Tensors:
        """Stored tensors, with the script's own where a change makes them void."""
        return tensors

    def plain_values(self, tensors: dict[str, Any]) -> dict[str, Any]:
        """The Python objects as JSON. Their arrays are added to `tensors`."""
        encoded = {}
        for name, each in self._plain.items():
            try:
                value = each.state_dict() if keeps_own_state(each) else each
                encoded[name] = self.values.encode(value, name, tensors)
                if kept := name in self._contents and self._contents[name].kept(value):
                    encoded[name + _KEPT] = self.values.encode(kept, name, tensors)
            except TypeError as error:
                raise TypeError(
                    f"state[{name!r}] cannot be saved: {error}. It may hold numbers, text, arrays, lists, "
                    "tuples and dicts."
                ) from error
        return encoded

    def plain_checksums(self) -> dict[str, Any]:
        """Of each of the script's own plain values, by its name for the user."""
        arrays: dict[str, Any] = {}
        return {
            f"state[{name!r}]": (
                encoded,
                self.values.codec.checksum(x for key, x in arrays.items() if key.startswith(f"{name}/")),
            )
            for name, encoded in self.plain_values(arrays).items()
            if "/" not in name
        }

    def restore_plain_values(
        self, encoded: Mapping[str, Any], tensors: Tensors, *, without: str | None = None
    ) -> None:
        for name, each in self._plain.items():
            if name == without:
                continue
            if name not in encoded:
                raise ValueError(
                    f"{name.partition('/')[0]} is in this script's state, but not in the checkpoint"
                )
            value = self.values.decode(encoded[name], tensors)
            if keeps_own_state(each):
                each.load_state_dict(value)
            else:
                kept = self.values.decode(encoded.get(name + _KEPT), tensors) or ()
                if self._contents[name].refilled(value, kept) is not each:
                    raise ValueError(f"{name} is a {type(each).__name__}, but was a {type(value).__name__}")


def keeps_own_state(each: Any) -> bool:
    return hasattr(type(each), "state_dict") and hasattr(type(each), "load_state_dict")


def is_plain(each: Any) -> bool:
    return isinstance(each, (dict, list)) or keeps_own_state(each)
