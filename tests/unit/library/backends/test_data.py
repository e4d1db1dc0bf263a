from itertools import islice

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from keepstep._backends.tensorflow.data.choosing import Data, keras_source, loop_source
from keepstep._backends.tensorflow.data.py_dataset import NumberedBatches
from keepstep._backends.tensorflow.data.source import Use
from keepstep._backends.tensorflow.patches import datasets
from keepstep._core.data.cursor import Cursor, Position
from keepstep._core.data.source import Key
from keepstep._core.randomness import permutation
from tests.collectives import Scripted

ORDER = [6, 4, 7, 1, 2, 5, 0, 3]
SEEDS = keras.random.SeedGenerator()
KEY = Key(seed=0, origin=0)
sizes, teams = st.integers(1, 30), st.integers(1, 4)


class Numbers:
    def __init__(self, length):
        self.length, self.loaded = length, 0

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        self.loaded += 1
        return (index,)


def rows(batches):
    return [row for batch in batches for row in batch.data[0][: batch.own].tolist()]


@settings(deadline=None)
@given(sizes, sizes, teams, teams, st.integers(0, 10**6), sizes, st.booleans())
def test_a_lap_has_every_example_once_though_the_workers_change(
    length, size, before, after, lap, cut, indexable
):
    data, seen = Data(Numbers(length) if indexable else np.arange(length)), []
    for workers, start, count in ((before, 0, cut), (after, cut, None)):
        for rank in range(workers):
            source = keras_source(data, Scripted(workers, rank), "x", size, shuffle=True)
            seen += rows(islice(source.read(KEY, lap, start), count))
    assert sorted(seen) == list(range(length))


@settings(deadline=None)
@given(sizes, sizes)
def test_steps_gets_full_batches_that_run_through_the_epochs(length, batch_size):
    batches = list(islice(loop_source((np.arange(length),), Scripted(), batch_size).read(KEY, 0, 0), length))
    assert {batch.own for batch in batches} == {batch_size}
    assert (np.sort(np.reshape(rows(batches), (batch_size, length))) == np.arange(length)).all()


def test_a_resume_loads_one_batch_however_far_the_run_has_come():
    numbers = Numbers(1000)
    Cursor(keras_source(Data(numbers), Scripted(), "x", 10, True), KEY, Position(10**9, 99)).resume(range(1))
    Cursor(loop_source(numbers, Scripted(), 10), KEY, Position(0, 10**12)).resume(range(1))
    assert numbers.loaded == 20


def test_workers_that_hold_different_data_are_noticed():
    def source_beside(other):
        heard = []
        keras_source(
            Data(other),
            Scripted(size=2, exchange=lambda own: heard.append(own) or [own]),
            "x",
            2,
            True,
        )
        return keras_source(
            Data(np.arange(4)), Scripted(size=2, exchange=lambda own: [own, *heard]), "x", 2, True
        )

    assert source_beside(np.arange(4)).doubt is None
    assert "the workers hold different data" in source_beside(np.arange(4)[::-1]).doubt
    with pytest.raises(ValueError, match="Every worker must pass all of x"):
        source_beside(np.arange(5))


def test_a_py_datasets_hooks_are_called_once_for_each_lap():
    calls = []

    class Hooked(keras.utils.PyDataset):
        num_batches = 1
        __getitem__ = staticmethod(np.ones)
        on_epoch_begin = staticmethod(lambda: calls.append("begin"))
        on_epoch_end = staticmethod(lambda: calls.append("end"))

    source = keras_source(Data(Hooked()), Scripted(), "x", None, False)
    source.settle(KEY, 2)
    list(source.read(KEY, 2, 1))
    source.settle(KEY, 3)
    assert calls == ["begin", "end"] * 3


@pytest.mark.parametrize("hook", [None, "on_epoch_begin", "on_epoch_end"])
def test_only_its_own_hooks_keep_a_finished_validation_from_being_read_again(hook):
    members = {"num_batches": 1, "__getitem__": staticmethod(np.ones)}
    items = type("Items", (keras.utils.PyDataset,), members | ({hook: lambda _: None} if hook else {}))()
    source = NumberedBatches(items, False, Scripted(), "x", Use(has_epochs=True, evaluating=True))
    source.settle(KEY, 1)
    assert source.has_moved_on(0, 1) == bool(hook)


def test_a_series_is_a_column():
    series = type("Series", (), {"__array__": lambda *_, **__: np.arange(3)})()
    assert keras_source(Data(series), Scripted(), "x", 3, False).sample()[0].shape == (3, 1)


def test_the_order_is_part_of_the_checkpoint_format():
    assert permutation(8, 0, 0).tolist() == ORDER
    assert len({tuple(permutation(8, *position)) for position in ((0, 0), (1, 0), (0, 1))}) == 3


def noisy(value):
    return tf.random.uniform([])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda data: data.shuffle(4).map(noisy).map(abs, num_parallel_calls=2).prefetch(1), None),
        (lambda data: data.map(noisy, num_parallel_calls=2), "tf.random in parallel"),
        (
            lambda data: data.map(abs, num_parallel_calls=2, deterministic=False).batch(2),
            "deterministic=False",
        ),
        (lambda data: data.map(lambda x: tf.numpy_function(abs, [x], tf.int64)), "Python code"),
        (lambda data: data.from_generator(list, output_signature=data.element_spec), "Python code"),
        (
            lambda data: data.map(lambda _: SEEDS.next()),
            "changes variables",
        ),
    ],
)
def test_a_pipeline_that_may_not_repeat_itself_is_recognized(change, words):
    doubt = datasets.doubt_about(change(tf.data.Dataset.range(4)))
    assert words in doubt if words else doubt is None
