"""Many tensors as a few vectors, so that a sum over the shards takes a few kernels and one message."""

from collections.abc import Sequence
from typing import Any

from keepstep._backends.torch import private


class Flat:
    """One vector for each type and device among some tensors."""

    def __init__(self, like: Sequence[Any]) -> None:
        groups: dict[Any, list[int]] = {}
        for place, each in enumerate(like):
            groups.setdefault((each.dtype, each.device), []).append(place)
        self._groups = list(groups.values())

    def __len__(self) -> int:
        return len(self._groups)

    def join(self, tensors: Sequence[Any]) -> list[Any]:
        """The vector of a single tensor may share its memory."""
        return [private.flatten([tensors[each] for each in group]) for group in self._groups]

    def copy(self, vectors: Sequence[Any], into: Sequence[Any]) -> None:
        for vector, group in zip(vectors, self._groups, strict=True):
            targets = [into[each] for each in group]
            private.copy_each(targets, private.unflatten(vector.to(targets[0]), targets))
