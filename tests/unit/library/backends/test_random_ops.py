"""Within a stage `tf.random` draws from a seed. It must still run wherever it did."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep._backends.tensorflow.patches import keras3, random_ops
from tests.repeats import repeats

ROWS = np.arange(24, dtype=np.float32).reshape(8, 3)


@pytest.fixture
def seed():
    state = tf.Variable([1, 2], dtype=tf.int64)
    random_ops.seed_random_operations(lambda: tf.convert_to_tensor(state.assign_add([0, 1])))
    yield state
    random_ops.seed_random_operations(None)


def draw_all(x):
    return {
        "normal": tf.random.normal(tf.shape(x)),
        "truncated": tf.random.truncated_normal([8]),
        "uniform": tf.random.uniform([8], dtype=tf.float16),
        "whole": tf.random.uniform([8], 0, 100 * tf.shape(x)[0], tf.int32),
        "shuffled": tf.random.shuffle(x),
        "some shuffled": tf.random.shuffle(tf.boolean_mask(x, x[:, 0] > 1)),
        "categorical": tf.random.categorical(0 * x, 4),
        "categorical of halves": tf.random.categorical(tf.cast(0 * x, tf.float16), 4, tf.int32),
        "dropout": tf.nn.dropout(x, 0.5),
        "vectorized": tf.vectorized_map(
            lambda row: row[:2] * 0 + [tf.random.normal([]) for _ in range(2)], x
        ),
    }


@pytest.mark.parametrize("xla", [*repeats(True), False])
def test_each_draw_runs_and_follows_from_the_seed(seed, xla):
    draw = tf.function(draw_all, jit_compile=xla, input_signature=[tf.TensorSpec([None, 3])], autograph=False)
    first, second = draw(ROWS), draw(ROWS)
    seed.assign([1, 2])
    for name, again in draw(ROWS).items():
        assert np.array_equal(first[name], again), name
        assert not np.array_equal(first[name], second[name]), name
    assert sorted(first["shuffled"].numpy().tolist()) == ROWS.tolist()
    assert len(np.unique(first["vectorized"])) == 16


def test_the_shuffle_under_xla_takes_every_order_alike(seed):
    shuffle = tf.function(lambda: tf.random.shuffle(tf.range(3)), jit_compile=True)
    drawn = [tuple(shuffle().numpy()) for _ in range(600)]
    assert all(70 < drawn.count(order) < 130 for order in itertools.permutations(range(3)))


def test_a_vectorized_map_that_draws_nothing_uses_up_no_seed(seed):
    tf.vectorized_map(tf.square, ROWS)
    assert seed.numpy().tolist() == [1, 2]


def test_xla_is_not_wanted_where_keras_refuses_it_for_the_model(recwarn):
    class Strategy:
        num_replicas_in_sync = 2

    def wanted(supports_jit):
        model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
        model.layers[0].supports_jit = supports_jit
        vars(model)["_distribute_strategy"] = Strategy()
        model.compile("sgd", "mse", jit_compile=True)
        return keras3.wants_xla(model)

    assert (wanted(True), wanted(False)) == (True, False)
