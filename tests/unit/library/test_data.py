from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from keepstep._training.data import Batches, share
from keepstep._training.randomness import permutation

ORDER = [1, 2, 3, 6, 5, 0, 7, 4]
sizes = st.integers(1, 40)


def shuffled(length, batch_size):
    return Batches(length, batch_size, lambda epoch: permutation(length, 0, 0, epoch))


@given(sizes, sizes, st.integers(1, 5), st.integers(0, 10**6))
def test_fit_sees_every_example_once_an_epoch(length, batch_size, workers, epoch):
    batches = shuffled(length, batch_size)
    seen = [
        share(batches.by_epoch(epoch * batches.per_epoch + step), SimpleNamespace(size=workers, rank=rank))
        for step in range(batches.per_epoch)
        for rank in range(workers)
    ]
    assert sorted(np.concatenate(seen)) == list(range(length))


@given(sizes, sizes)
def test_steps_gets_full_batches_that_run_through_the_epochs(length, batch_size):
    stream = np.stack([shuffled(length, batch_size).endless(step) for step in range(length)])
    assert stream.shape == (length, batch_size)
    assert (np.sort(stream.reshape(batch_size, length)) == np.arange(length)).all()


def test_the_order_is_part_of_the_checkpoint_format():
    assert permutation(8, seed=0, stage=0, epoch=0).tolist() == ORDER
    others = [permutation(8, *position).tolist() for position in ((1, 0, 0), (0, 1, 0), (0, 0, 1))]
    assert len({tuple(order) for order in [ORDER, *others]}) == 4
