"""The collective of workers with local variables: PyTorch's, JAX's, and TensorFlow's with shards."""

from collections.abc import Callable
from itertools import compress, islice
from typing import Any, ClassVar

import numpy as np

from keepstep._backends.common.mesh import LOST, Mesh, PeerLostError
from keepstep._core.cluster.collective import Collective, StepClock
from keepstep._core.cluster.rows import Rows
from keepstep._core.cluster.tree import Term, TreeSum, part_of
from keepstep._core.settings import Settings

# A smaller array is sent whole to everyone. So is all of a sum that stays under the second, which saves a
# round trip.
SLICED_BYTES, ONE_TRIP_BYTES = 1 << 15, 1 << 18
# So many kinds of sum keep their memory, as for a generator, a critic and the votes.
SPARE_FORMS = 4


class MeshCollective(Collective):
    Error: ClassVar[type[Exception]] = PeerLostError
    group: Mesh

    def __init__(self, group: Mesh, settings: Settings) -> None:
        """Blocks until every worker has come."""
        membership = settings.membership
        if membership.is_newcomer:
            group.rank = membership.rank
        elif not membership.is_evaluator:
            group.prepare(membership)
            group.meet()
        Collective.__init__(self, group.rank, group.size, 1, StepClock())
        self.group, self.shards, self.processes = group, settings.shards, membership.processes
        self._spare: list[tuple[Any, list[Any]]] = []

    @staticmethod
    def is_broken_by(error: BaseException) -> bool:
        # A framework wraps what is raised in its callbacks.
        return isinstance(error, (PeerLostError, RuntimeError)) and LOST in str(error)

    def gather(self, number: int) -> list[int]:
        if self.size == 1:
            return [number]
        with self.clock.waiting():
            return list(map(int, self.group.all_gather(np.array([number], np.int64))[:, 0]))

    def confirm(self) -> None:
        self.gather(0)

    def total(self, own: TreeSum, on_host: Callable[[Any], Any] = np.asarray) -> Term:
        """With peers, what comes back is on the host, and may have overwritten the terms."""
        if self.size == 1:
            return own.subtrees[0][1]
        terms = [[np.asarray(on_host(each), order="C") for each in term] for _, term in own.subtrees]
        with self.clock.waiting():
            return self._total(own, terms)

    def total_with_rows(self, own: TreeSum) -> Term:
        """As `total`, where any worker's terms may hold `Rows`. What all shards have as such stays so."""
        if self.size == 1:
            return own.subtrees[0][1]
        held, like = own.held_by_each(self.size), own.subtrees[0][1]
        counts = np.zeros((max(held), len(like)), np.int64)
        for place, (_, term) in enumerate(own.subtrees):
            counts[place] = [len(each.indices) if isinstance(each, Rows) else -1 for each in term]
        with self.clock.waiting():
            counts = self.group.all_gather(counts)
            are_rows = (counts >= 0).all(axis=(0, 1))
            sparse = own.converted(lambda term: list(compress(term, are_rows)))
            rows = iter(self._total_of_rows(sparse, counts[..., are_rows]) if are_rows.any() else ())
        dense = own.converted(lambda term: list(compress(term, ~are_rows)))
        arrays = iter(() if are_rows.all() else self.total(dense))
        return [next(rows if each else arrays) for each in are_rows]

    def _total_of_rows(self, tree: TreeSum, counts: Any) -> Term:
        """Every worker gets all subtrees. `counts` has their rows, by worker, subtree and place."""
        rank, own = self.group.rank, [term for _, term in tree.subtrees]
        by_rank = [
            own if each == rank else [list(map(Rows.room_for, own[0], x)) for x in counts[each, :held]]
            for each, held in enumerate(tree.held_by_each(self.size))
        ]

        def arrays_of(worker: int) -> list[Any]:
            return [x for term in by_rank[worker] for rows in term for x in (rows.indices, rows.values)]

        self.group.swap(lambda _: arrays_of(rank), arrays_of)
        return tree.finish(by_rank)

    def _total(self, tree: TreeSum, terms: list[list[Any]]) -> Term:
        """Nothing is packed: slices go from the terms straight into the sockets."""
        rank, size, like = self.group.rank, self.group.size, terms[0]
        is_large = sum(each.nbytes for each in like) * (size - 1) > ONE_TRIP_BYTES
        is_sliced = [is_large and each.nbytes > SLICED_BYTES for each in like]

        def slices(term: Term, of: int) -> list[Any]:
            runs = (
                part_of(x.size, of, size) if cut else range(x.size)
                for x, cut in zip(term, is_sliced, strict=True)
            )
            return [each.reshape(-1)[run.start : run.stop] for each, run in zip(term, runs, strict=True)]

        counts, own = tree.held_by_each(size), [slices(term, rank) for term in terms]
        spare = iter(self._spare_terms(own[0], sum(counts) - len(own)))
        by_rank = [own if each == rank else list(islice(spare, counts[each])) for each in range(size)]
        self.group.swap(
            lambda to: [each for term in terms for each in slices(term, to)],
            lambda source: [each for term in by_rank[source] for each in term],
        )
        finished = tree.finish(by_rank)
        totals = [each if each.flags.writeable else np.empty_like(each) for each in like]
        for target, each in zip(slices(totals, rank), finished, strict=True):
            target[:] = each
        if any(is_sliced):
            self.group.swap(
                lambda _: list(compress(slices(totals, rank), is_sliced)),
                lambda source: list(compress(slices(totals, source), is_sliced)),
            )
        return totals

    def _spare_terms(self, like: Term, count: int) -> list[Term]:
        """They are used again in each step, since faulting new pages in takes longer than the sum."""
        form = count, [(each.size, each.dtype) for each in like]
        if form not in [each for each, _ in self._spare]:
            terms = [list(map(np.empty_like, like)) for _ in range(count)]
            self._spare = [(form, terms), *self._spare[: SPARE_FORMS - 1]]
        return next(terms for each, terms in self._spare if each == form)

    def _sum(self, values: Any) -> Any:
        own = TreeSum(self.size)
        own.add(range(self.rank, self.rank + 1), [values.copy()])
        return self._total(own, [list(own.subtrees[0][1])])[0]
