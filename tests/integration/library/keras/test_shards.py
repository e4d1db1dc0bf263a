"""`init(shards=...)`. The guides' models and an elastic job's pods have tests of their own."""

import signal
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.workers import run_workers

X = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")
Y = X[:, :1] - X[:, 1:2]
SEEN = []
KINDS = "arrays loop indexable py_dataset dataset function accumulation loss_scaling xla python"


def compiled(*hidden):
    model = keras.Sequential([keras.Input((3,)), *hidden, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


@pytest.mark.parametrize("kinds", ["arrays loop", pytest.param(KINDS, marks=pytest.mark.slow, id="all")])
def test_any_number_of_workers_and_devices_gives_the_same_bits_also_across_a_change(tmp_path, kinds):
    calm = run_workers("sharded.py", tmp_path / "calm", 1, kinds=kinds).result
    # Each stage has six steps. A validation follows step 33, and the stop comes in that.
    stops = [(2, 4), (3, 9)] if kinds != KINDS else [(3, 10), (2, 22), (4, 33), (2, 45), (3, 57)]
    for workers, step in stops:
        stopped = run_workers(
            "sharded.py", tmp_path / "run", workers, cue=(1, signal.SIGTERM, step), kinds=kinds
        )
        assert f"Stopped at step {step + (step != 33)}" in stopped.output
    resumed = run_workers("sharded.py", tmp_path / "run", 1, kinds=kinds, devices=2)
    assert resumed.result == calm
    assert "may differ" not in resumed.output


@pytest.mark.slow
def test_two_workers_with_two_devices_each_compute_what_one_does(tmp_path):
    calm = run_workers("sharded.py", tmp_path / "calm", 1, kinds=KINDS).result
    ended = run_workers("sharded.py", tmp_path / "run", 2, kinds=KINDS, devices=2)
    assert ended.of("worker-1") == ended.result == calm


@pytest.mark.slow
def test_what_the_script_does_around_fit_depends_on_no_number_of_workers(tmp_path):
    kinds = "after_evaluate leader_loads"
    calm = run_workers("sharded.py", tmp_path / "calm", 1, kinds=kinds).result
    ended = run_workers("sharded.py", tmp_path / "run", 2, kinds=kinds)
    assert ended.of("worker-1") == ended.result == calm
    assert "may differ" not in ended.output


@pytest.mark.parametrize(("kind", "step"), [("drifts_early", 1), ("drifts_late", 12)])
@pytest.mark.slow
def test_workers_that_drift_apart_are_not_exact(tmp_path, kind, step):
    ended = run_workers("sharded.py", tmp_path, 2, kinds=kind)
    assert f"By step {step} the workers hold different weights" in ended.output


@pytest.mark.slow
def test_memory_grows_with_the_depth_of_the_tree_and_not_with_the_shards(tmp_path):
    few, many = (run_workers("wide.py", tmp_path, 1, shards=each).result for each in (2, 64))
    print(f"{few} MB with 2 shards, and {many} MB with 64")
    # Five more levels, and as much again for what the allocator keeps. All gradients at once would be 62.
    assert many - few < 10 * 36


def test_an_elastic_job_needs_checkpoints(restart, monkeypatch):
    monkeypatch.setenv("KEEPSTEP_DEFAULT_SHARDS", "2")
    with pytest.raises(ValueError, match="each resize would begin at step 0"):
        restart(checkpoints=False)


def test_more_workers_than_shards_are_refused(tmp_path):
    ended = run_workers("sharded.py", tmp_path, 2, kinds="arrays", shards=1)
    assert "The run has 1 shards, so at most 1 workers can train, and there are 2." in ended.output


def test_the_script_around_fit_is_ordinary_keras(restart):
    run, model = restart(shards=3), compiled(keras.layers.BatchNormalization())
    run.fit(model, X, Y, batch_size=7, export=False)
    assert run.strategy is tf.distribute.get_strategy()
    assert run.evaluate(model, X, Y, batch_size=5) == pytest.approx(model.evaluate(X, Y, verbose=0))


@pytest.mark.parametrize(("before", "now"), [(2, 3), (2, None), (None, 2)])
def test_shards_cannot_change_within_a_run(restart, before, now):
    for _ in restart(shards=before).steps(2, state={"seen": []}):
        pass
    message = f"shards is {now or 'not set'}, but for the checkpoint it was {before or 'not set'}"
    with pytest.raises(ValueError, match=message):
        restart(shards=now)


def test_a_stored_run_keeps_its_shards_when_the_jobs_default_changes(restart, monkeypatch):
    for default, count in (("2", 2), ("5", 3)):
        monkeypatch.setenv("KEEPSTEP_DEFAULT_SHARDS", default)
        run, calls = restart(), []
        for _ in run.steps(count, state={"seen": []}):
            run.value_and_grad(lambda _, calls=calls: calls.append(1) or tf.constant(1.0), [], None)
    assert len(calls) == 2


def test_value_and_grad_gives_what_one_tape_gives_for_the_whole_batch(restart):
    run, model, unused = restart(shards=4), compiled(keras.layers.Dense(5, "tanh")), tf.Variable(1.0)
    errors = keras.metrics.MeanAbsoluteError()

    def loss_of(rows):
        errors.update_state(rows[1], model(rows[0]))
        return tf.reduce_mean(tf.square(model(rows[0]) - rows[1]))

    with tf.GradientTape() as tape:
        expected = [loss_of((X[:7], Y[:7])), float(errors.result())]
    expected += tape.gradient(expected[0], model.trainable_weights)
    errors.reset_state()
    variables = {"model": model.trainable_weights, "unused": unused}
    for _, batch in run.steps(1, data=(X[:7], Y[:7]), batch_size=7, state={"model": model, "errors": errors}):
        loss, gradients = run.value_and_grad(tf.function(loss_of), variables, batch)
    assert gradients["unused"] is None
    for found, wanted in zip([loss, errors.result(), *gradients["model"]], expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(
    ("shards", "body", "message"),
    [
        (None, lambda run, count, batch: run.value_and_grad(tf.reduce_sum, [], batch), "needs shards"),
        (2, lambda run, count, batch: batch[0], "pass the batch to run.value_and_grad"),
        (2, lambda run, count, batch: run.value_and_grad(tf.reduce_sum, [], X), "what run.steps has yielded"),
        (2, lambda run, count, batch: run.value_and_grad(tf.square, [], batch), r"not the shape \(2, 3\)"),
        (
            2,
            lambda run, count, batch: run.value_and_grad(lambda _: count.assign_add(1) + 0, [], batch),
            "loss_of changes count",
        ),
        (
            2,
            lambda run, count, batch: run.value_and_grad(lambda _: SEEN.append(1) or count + 0, [], batch),
            r"loss_of changes state\['seen'\]",
        ),
        (
            2,
            lambda run, count, batch: run.value_and_grad(
                partial(keras.layers.BatchNormalization(synchronized=True), training=True), [], batch
            ),
            "cannot use all_reduce, all_gather or a synchronized layer",
        ),
    ],
)
def test_a_loop_that_would_depend_on_the_workers_is_refused(restart, shards, body, message):
    run = restart(shards=shards)
    with run.strategy.scope():
        count = tf.Variable(0.0)
    steps = run.steps(1, data=X, batch_size=4, state={"count": count, "seen": SEEN})
    _, batch = next(steps)
    with pytest.raises((TypeError, ValueError), match=message):
        body(run, count, batch)


def test_a_function_that_does_not_shard_or_shares_a_shuffle_is_noticed(restart, capsys):
    rows = tf.data.Dataset.from_tensor_slices((X, Y))
    restart(shards=2, checkpoints=False).fit(compiled(), lambda _: rows.batch(8), export=False)
    assert "gives shards 0 and 1 the same examples" in capsys.readouterr().err
    shuffled = rows.shuffle(24)
    with pytest.raises(ValueError, match="shuffle inside the function"):
        restart(shards=2).fit(compiled(), lambda given: shuffled.shard(2, given.input_pipeline_id).batch(4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shards": 0}, "at least 1"),
        ({"shards": 5000}, "at most 4096"),
        ({"shards": 2, "all_reduce": "nccl"}, "order"),
    ],
)
def test_bad_options_are_refused(restart, options, message):
    with pytest.raises(ValueError, match=message):
        restart(**options)
