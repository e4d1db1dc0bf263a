"""One process: stages, and what is refused."""

import math

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep._training.settings import Settings
from keepstep._training.stopping import Wish, saver_among
from keepstep.protocol.folder import saved_checkpoints

X = np.arange(20.0).reshape(10, 2)


def count(run, steps, stop_at=None, shape=(), **data):
    """Returns the steps that were run, and the counter."""
    counter, ran = tf.Variable(tf.zeros(shape)), []
    for step, _ in run.steps(steps, state={"counter": counter}, **data):
        counter.assign_add(tf.ones(shape))
        ran.append(step)
        if step == stop_at:
            break
    return ran, counter.numpy().tolist()


def compiled(kind=keras.Sequential, optimizer="sgd", **options):
    model = kind([keras.layers.Dense(2)])
    model.compile(optimizer, "mse", **options)
    return model


def test_finished_stages_only_restore_and_the_last_can_grow(restart, tmp_path):
    run = restart()
    assert [count(run, 3), count(run, 4)] == [([0, 1, 2], 3), ([0, 1, 2, 3], 4)]
    run = restart()
    assert [count(run, 3), count(run, 6)] == [([], 3), ([4, 5], 6)]
    assert [each.name for each in saved_checkpoints(tmp_path)] == ["8", "9"]
    assert tf.train.load_checkpoint(str(tmp_path / "9")).get_tensor("counter/0") == 6


def test_a_stage_left_by_break_is_not_run_again_once_the_next_has_saved(restart):
    run = restart()
    assert [count(run, 100, stop_at=2), count(run, 1)] == [([0, 1, 2], 3), ([0], 1)]
    run = restart()
    assert [count(run, 100, stop_at=2), count(run, 1)] == [([], 3), ([], 1)]


def test_a_finished_fit_returns_its_stored_history_nan_and_all(restart):
    def fit():
        model = compiled(metrics=[keras.metrics.F1Score()])
        return restart().fit(model, X, X * np.nan, batch_size=4, epochs=2, verbose=0)

    first, second = fit(), fit()
    assert repr(second.history) == repr(first.history)
    assert (second.epoch, math.isnan(second.history["loss"][1]), len(second.history["f1_score"][0])) == (
        [0, 1],
        True,
        2,
    )


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (lambda restart: restart(seed=1), "seed is 1"),
        (lambda restart: count(restart(), 3, data=X, batch_size=5), "batch_size=5, but had 4"),
        (lambda restart: count(restart(), 3, data=X[1:], batch_size=4), "examples=9, but had 10"),
        (lambda restart: count(restart(), 5, data=X, batch_size=4), "a later stage has built on them"),
        (lambda restart: count(restart(), 3, shape=(2,), data=X, batch_size=4), r"counter/0 is float32\[2\]"),
        (lambda restart: [count(run := restart(), 3, data=X, batch_size=4), count(run, 1)], "but 2 are done"),
    ],
)
def test_a_script_that_no_longer_fits_its_checkpoint_is_refused(restart, script, words):
    run = restart()
    count(run, 3, data=X, batch_size=4)
    count(run, 2)
    with pytest.raises(ValueError, match=f"Cannot resume: .*{words}.* to start over"):
        script(restart)


class Custom(keras.Sequential):
    def train_step(self, data):
        return {}


def forget_the_model(run):
    optimizer = keras.optimizers.SGD()
    optimizer.build([keras.Variable(0.0)])
    list(run.steps(1, state={"optimizer": optimizer}))


def nest(run):
    for _ in run.steps(2, state={"v": tf.Variable(0.0)}):
        count(run, 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: run.fit(compiled(), X, X, callbacks=[]), "callbacks"),
        (lambda run: run.fit(compiled(), tf.data.Dataset.range(3)), "must be NumPy arrays"),
        (lambda run: run.fit(compiled(), X, X[1:]), r"one length above 0, not \[9, 10\]"),
        (lambda run: run.fit(compiled(), X, X, batch_size=0), "batch_size must be"),
        (lambda run: run.fit(compiled(), X, X, epochs=1.5), "epochs must be"),
        (lambda run: run.fit(compiled(), X, X, validation_data=X), "validation_data must be"),
        (lambda run: run.fit(keras.Sequential(), X, X), "Compile the model"),
        (lambda run: run.fit(compiled(Custom), X, X), "custom train_step"),
        (lambda run: run.fit(compiled(optimizer=keras.optimizers.SGD(use_ema=True)), X, X), "use_ema"),
        (lambda run: run.steps(1, state={}), "state must name"),
        (lambda run: run.steps(1, state={"best": 0.5}), r"state\['best'\] is a float"),
        (lambda run: run.steps(1, state={"model": compiled()}), "has no weights yet"),
        (lambda run: run.steps(1, state={"v": tf.Variable(0)}, data=X), "data and batch_size together"),
        (forget_the_model, "trains variables that are missing from state"),
        (nest, "cannot nest"),
        (lambda run: run.log({"loss": [1, 2]}), "'loss' must be a single number"),
        (lambda run: run.log({"": 1}), "name must be text"),
    ],
)
def test_bad_input_is_refused_by_name(restart, call, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        call(restart())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TF_CONFIG", "{"),
        ("TF_CONFIG", '{"cluster": {"ps": ["a:1"], "worker": ["b:1"]}, "task": {"index": 0}}'),
        ("KEEPSTEP_CHECKPOINT_EVERY_STEPS", "0"),
    ],
)
def test_a_bad_variable_is_named(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=name):
        Settings.from_environment()


@pytest.mark.parametrize(
    ("wishes", "saver"),
    [([Wish.GO_ON, Wish.LEAVE], 0), ([Wish.LEAVE, Wish.LEAVE, Wish.STOP], 2), ([Wish.LEAVE, Wish.LEAVE], 0)],
)
def test_the_first_worker_that_stays_saves(wishes, saver):
    assert saver_among(wishes) == saver
