"""A sparse gradient as a term of the sum over the shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of an array that is otherwise zero. A sum has the bits of the whole arrays' sum."""

    # Of int64, and none occurs twice. A sum's are sorted.
    indices: Any
    values: Any
    length: int

    @classmethod
    def none_of(cls, shape: Sequence[int], dtype: Any) -> "Rows":
        return cls(np.zeros(0, np.int64), np.zeros((0, *shape[1:]), dtype), shape[0])

    @property
    def ndim(self) -> int:
        return int(self.values.ndim)

    def room_for(self, count: int) -> "Rows":
        """Of the same array, and yet to be filled."""
        values = np.empty((count, *self.values.shape[1:]), self.values.dtype)
        return Rows(np.empty(count, np.int64), values, self.length)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, Rows):
            return np.asarray(self) + other
        indices, places = np.unique(np.concatenate([self.indices, other.indices]), return_inverse=True)
        own, others = np.split(places, [len(self.indices)])
        values = self._spread(own, len(indices)) + other._spread(others, len(indices))
        return Rows(indices, values, self.length)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self._spread(self.indices, self.length), dtype)

    def _spread(self, places: Any, length: int) -> Any:
        spread = np.zeros((length, *self.values.shape[1:]), self.values.dtype)
        spread[places] = self.values
        return spread
