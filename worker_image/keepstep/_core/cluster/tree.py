"""The sum over the shards of a batch, whose bits do not depend on who holds which shard.

Floating-point addition is not associative, so the order is fixed: a binary tree over the shards' numbers.
Each worker adds up the subtrees that it holds whole. The workers then swap slices of those, each finishes the
tree on its slice, and all gather the slices. Additions are NumPy's, or those of a device that is known
to round as NumPy does.

The idea of fixed shards is EasyScale's (Li et al., SC 2023).
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

# One shard's part of the sum, as arrays. All shards have the same shapes and types.
Term = Sequence[Any]
# Up to here, one round trip that sends everything to everyone is quicker than two.
GATHERED_BYTES = 1 << 20
_ALIGNMENT = 8


class Transport(Protocol):
    """Moves bytes between the workers, and computes nothing. The first axis of a result is the sender."""

    rank: int
    size: int

    def all_gather(self, own: Any) -> Any: ...

    def all_to_all(self, by_receiver: Any) -> Any: ...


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

    def total(self, transport: Transport) -> Term:
        """All workers call it together, each once it has added the shards that it holds."""
        own, workers = [term for _, term in self.subtrees], transport.size
        most = max(self.held_by_each(workers))
        is_small = sum(each.nbytes for each in own[0]) * most * workers <= GATHERED_BYTES
        layout = _Layout(own[0], slices=1 if is_small else workers)
        sent = np.zeros((layout.slices, most, layout.bytes), np.uint8)
        for place, term in enumerate(own):
            layout.write(term, sent[:, place])
        received = transport.all_gather(sent[0]) if is_small else transport.all_to_all(sent)
        finished = self.finish([map(layout.views, rows) for rows in received])
        row = np.concatenate([each.view(np.uint8) for each in finished])
        return layout.read(row[None] if is_small else transport.all_gather(row))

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


class _Layout:
    """A term as rows of bytes, of which each has an equal slice of every array."""

    def __init__(self, like: Term, slices: int) -> None:
        self._like, self.slices = like, slices
        widths = [-(-each.nbytes // (slices * _ALIGNMENT)) * _ALIGNMENT for each in like]
        self._starts = np.cumsum([0, *widths]).tolist()
        self.bytes: int = self._starts[-1]

    def views(self, rows: Any) -> list[Any]:
        places = zip(self._like, self._starts, self._starts[1:], strict=False)
        return [rows[..., start:stop].view(each.dtype) for each, start, stop in places]

    def write(self, term: Term, rows: Any) -> None:
        for array, view in zip(term, self.views(rows), strict=True):
            for number, row in enumerate(view):
                piece = array.reshape(-1)[number * len(row) : (number + 1) * len(row)]
                row[: len(piece)] = piece

    def read(self, rows: Any) -> Term:
        pairs = zip(self.views(rows), self._like, strict=True)
        return [view.reshape(-1)[: like.size].reshape(like.shape) for view, like in pairs]
