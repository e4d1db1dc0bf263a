"""A graph that is traced for one shard, and cut at its sums."""

import numpy as np
import pytest
import tensorflow as tf

from keepstep._backends.common.mesh import PeerLostError
from keepstep._backends.tensorflow.shards.collective import ShardCollective
from keepstep._backends.tensorflow.shards.function import ShardedFunction, trace
from keepstep._core.settings import Options, Settings

ROWS = [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]]


@pytest.fixture
def collective():
    return ShardCollective(Settings.from_environment(Options(shards=len(ROWS))))


def sharded(function, collective):
    return ShardedFunction(trace(function, [tf.TensorSpec([None])], collective), collective)


def call(function, rows=ROWS):
    return [
        each.numpy().tolist() for each in function([[np.float32(each)] for each in rows], lambda *_: None)
    ]


def test_an_update_by_a_sum_is_made_once_and_a_later_sum_sees_it(collective):
    weight, total = tf.Variable(1.0), collective.sum_of_any_shape

    def step(x):
        weight.assign_add(total(tf.reduce_sum(x * weight)))
        return tf.stack([total(tf.reduce_sum(x * weight)), tf.reduce_sum(x)])

    assert call(sharded(step, collective)) == [[22 * 21, 3], [22 * 21, 3], [22 * 21, 15]]
    assert weight.numpy() == 22


def test_each_shard_has_its_own_value_of_a_variable_and_the_first_ones_stands(collective):
    seen = tf.Variable(10.0)

    def step(x):
        seen.assign_add(tf.reduce_sum(x))
        return seen + collective.sum_of_any_shape(tf.identity(seen))

    assert call(sharded(step, collective)) == [13 + 51, 13 + 51, 25 + 51]
    assert seen.numpy() == 13


def test_a_sum_before_the_loss_keeps_no_activation_for_each_shard(collective, monkeypatch):
    kernel, kept = tf.Variable(tf.ones([500])), []

    def step(x):
        with tf.GradientTape() as tape:
            activations = tf.tanh(x[:, None] * kernel)
            loss = tf.reduce_sum(activations) / collective.sum_of_any_shape(tf.cast(tf.size(x), tf.float32))
        gradient, loss = collective.sum_in_graph([tape.gradient(loss, kernel), loss])
        kernel.assign_sub(gradient)
        return loss

    function = sharded(step, collective)
    for_each_shard = function._for_each_shard

    def watched(phase, shards, common):
        sums = for_each_shard(phase, shards, common)
        kept.extend(int(tf.size(value)) for each in shards for value in each.values.values())
        return sums

    monkeypatch.setattr(function, "_for_each_shard", watched)
    assert call(function) == [pytest.approx(500 * np.tanh(np.arange(1, 7)).mean())] * 3
    assert max(kept) == 3


def test_a_store_that_does_not_answer_is_not_taken_for_a_lost_peer(collective):
    collective.size = 2
    errors = [tf.errors.UnavailableError(None, None, "the bucket does not answer"), PeerLostError("gone")]
    assert list(map(collective.is_peer_loss, errors)) == [False, True]


def test_a_step_that_loses_a_peer_in_its_second_sum_has_changed_nothing(collective, monkeypatch):
    first, second, count = tf.Variable(1.0), tf.Variable(1.0), tf.Variable(0.0)

    def step(x):
        count.assign_add(tf.reduce_sum(x))
        first.assign_add(collective.sum_of_any_shape(tf.reduce_sum(x)))
        return second.assign_add(collective.sum_of_any_shape(tf.reduce_sum(x * first)))

    def total(own, answers=iter([True, False])):  # noqa: B008
        if not next(answers):
            raise PeerLostError("gone")
        return own.subtrees[0][1]

    function, collective.size = sharded(step, collective), 2
    monkeypatch.setattr(collective, "total", total)
    with pytest.raises(PeerLostError):
        call(function, ROWS[:2])
    assert [each.numpy() for each in (first, second, count)] == [1, 1, 0]
