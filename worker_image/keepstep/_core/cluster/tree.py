"""The sum over the shards of a batch, whose bits do not depend on who holds which shard.

Floating-point addition is not associative, so the order is fixed: a binary tree over the shards' numbers.
Each worker adds up the subtrees that it holds whole. The workers then swap slices of those, each finishes the
tree on its slice, and all gather the slices. Additions are NumPy's, or those of a device that is known
to round as NumPy does.

The idea of fixed shards is EasyScale's (Li et al., SC 2023).
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import numpy as np

# One shard's part of the sum, as arrays or `Rows`. All shards have the same shapes and types.
Term = Sequence[Any]


def part_of(length: int, number: int, parts: int) -> range:
    """Cuts so many things into runs. The first runs take what does not divide."""
    each, extra = divmod(length, parts)
    start = number * each + min(number, extra)
    return range(start, start + each + (number < extra))


class TreeSum:
    """Takes neighbouring subtrees from left to right, and holds at most two for each level of the tree."""

    def __init__(self, shards: int, *, in_place: bool = False) -> None:
        """`in_place`, it may overwrite the terms, since new memory costs more than the addition."""
        self._shards, self._add = shards, _add_in_place if in_place else _add
        self.subtrees: list[tuple[range, Term]] = []

    def add(self, covered: range, term: Term) -> None:
        while self.subtrees and self._are_siblings(self.subtrees[-1][0], covered):
            left, earlier = self.subtrees.pop()
            with np.errstate(all="ignore"):  # loss scaling overflows on purpose
                term = [self._add(a, b) for a, b in zip(earlier, term, strict=True)]
            covered = range(left.start, covered.stop)
        self.subtrees.append((covered, term))

    def held_by_each(self, workers: int) -> list[int]:
        """How many subtrees each of so many workers has."""
        return list(map(len, _subtrees_by_worker(self._shards, workers)))

    def finish(self, by_worker: Sequence[Iterable[Term]]) -> Term:
        """From each worker's subtrees, or the same slice of them. Padding after those is ignored."""
        rest = self._empty()
        for subtrees, terms in zip(_subtrees_by_worker(self._shards, len(by_worker)), by_worker, strict=True):
            for covered, term in zip(subtrees, terms, strict=False):
                rest.add(covered, term)
        ((_, finished),) = rest.subtrees
        return finished

    def converted(self, convert: Callable[[Term], Term]) -> "TreeSum":
        other = self._empty()
        other.subtrees = [(covered, convert(term)) for covered, term in self.subtrees]
        return other

    def _empty(self) -> "TreeSum":
        return TreeSum(self._shards, in_place=self._add is _add_in_place)

    def _are_siblings(self, left: range, right: range) -> bool:
        is_whole = len(right) == len(left) or (right.stop == self._shards and len(right) < len(left))
        return is_whole and left.start % (2 * len(left)) == 0


def _add(a: Any, b: Any) -> Any:
    return a + b if a.ndim else np.asarray(a + b)


def _add_in_place(a: Any, b: Any) -> Any:
    if isinstance(a, np.ndarray) and not a.flags.writeable:
        return _add(a, b)
    a += b
    return a


@cache
def _subtrees_by_worker(shards: int, workers: int) -> list[list[range]]:
    trees = [TreeSum(shards) for _ in range(workers)]
    for rank, tree in enumerate(trees):
        for shard in part_of(shards, rank, workers):
            tree.add(range(shard, shard + 1), ())
    return [[covered for covered, _ in tree.subtrees] for tree in trees]
