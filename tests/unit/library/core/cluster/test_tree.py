import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from keepstep._core.cluster.tree import TreeSum, part_of


def total(terms, workers):
    trees = [TreeSum(len(terms)) for _ in range(workers)]
    for rank, own in enumerate(trees):
        for shard in part_of(len(terms), rank, workers):
            own.add(range(shard, shard + 1), terms[shard])
    return trees[0].finish([[term for _, term in each.subtrees] for each in trees])


def by_halves(terms):
    if len(terms) == 1:
        return terms[0]
    half = 1 << (len(terms) - 1).bit_length() - 1
    return [a + b for a, b in zip(by_halves(terms[:half]), by_halves(terms[half:]), strict=True)]


@settings(deadline=None, max_examples=60)
@given(st.data(), st.integers(1, 21), st.integers(0, 40))
def test_any_number_of_workers_gets_the_bits_of_one_fixed_tree(data, shards, length):
    rng, workers = np.random.default_rng(shards), data.draw(st.integers(1, shards))
    terms = [
        [
            (rng.normal(size=length) * 10.0 ** rng.integers(-4, 4)).astype("f4"),
            rng.normal(size=(2, 3)),
            np.array(n),
        ]
        for n in range(shards)
    ]
    expected = [(each.shape, each.tobytes()) for each in by_halves(terms)]
    assert [(each.shape, each.tobytes()) for each in total(terms, workers)] == expected


def test_a_worker_holds_no_more_terms_than_the_tree_has_levels():
    own, most = TreeSum(1000), 0
    for shard in range(1000):
        own.add(range(shard, shard + 1), [np.ones(1)])
        most = max(most, len(own.subtrees))
    assert (most, own.subtrees[0][1][0].tolist()) == (9, [1000])
