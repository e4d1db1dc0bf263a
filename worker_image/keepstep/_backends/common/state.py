"""A state whose tensors have names of their own, and belong to this process alone."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from keepstep._core import randomness
from keepstep._core.checkpoint.codec import Tensors
from keepstep._core.errors import UnsupportedError
from keepstep._core.randomness import Purpose
from keepstep._core.state.train_state import TrainState
from keepstep._core.state.values import Values

MOST_NAMED = 3
SHARDED = (
    "is sharded across the workers. Keepstep needs every worker to hold the whole state, since any of them "
    "may be the one that is left. Run the script without the library, and let it save by itself."
)


class LocalState(TrainState):
    def __init__(self, objects: Mapping[str, Any], values: Values) -> None:
        super().__init__(objects, values)
        self._generators = [each for each in objects.values() if isinstance(each, randomness.GENERATORS)]
        self._first_form = set(self._form())

    @abstractmethod
    def _form(self) -> Collection[str]:
        """The keys that a new process must have before it restores."""

    @abstractmethod
    def _assign(self, tensors: Tensors) -> None:
        """They are known to fit."""

    def reseed(self, purpose: Purpose, *position: int) -> None:
        randomness.reseed(purpose, *position, generators=self._generators)

    def require_same_form(self) -> None:
        """Said when it happens, since otherwise only a restart would show it."""
        if changed := self._first_form.symmetric_difference(self._form()):
            raise UnsupportedError(
                f"The loop has added or removed {_some(changed)} in state, which a restart could not follow. "
                "Create it before the loop, or begin another stage with it."
            )

    def labels(self) -> dict[str, str]:
        return {key: key for key in self.tensors()}

    def assign_weights(self, keys: Sequence[str], tensors: Tensors) -> None:
        weights = self.weights()
        require_match({key: weights[key] for key in keys}, tensors, self.values.codec.describe)
        self._assign(tensors)


def require_match(own: Tensors, stored: Tensors, describe: Callable[[Any], str]) -> None:
    for one, other, where in ((own, stored, "this script"), (stored, own, "the checkpoint")):
        if only := one.keys() - other.keys():
            raise ValueError(f"only {where} has {_some(only)}")
    for key, each in own.items():
        if (now := describe(each)) != (before := describe(stored[key])):
            raise ValueError(f"{key} is {now}, but was {before}")


def _some(keys: Collection[str]) -> str:
    more = len(keys) - MOST_NAMED
    return ", ".join(sorted(keys)[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
