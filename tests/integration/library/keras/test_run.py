"""One process: stages, and what is refused."""

import math
import re
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.callbacks import BackupAndRestore
from keras.optimizers import SGD

from keepstep._core.reporting import bar
from keepstep.protocol.folder import saved_checkpoints

X = np.arange(20.0).reshape(10, 2)
DATASET = tf.data.Dataset.from_tensor_slices((X, X)).batch(2)


def count(run, steps, stop_at=None, shape=(), **data):
    """Returns the steps that were run, and the counter."""
    counter, ran = tf.Variable(tf.zeros(shape)), []
    for step, _ in run.steps(steps, state={"counter": counter}, **data):
        counter.assign_add(tf.ones(shape))
        ran.append(step)
        if step == stop_at:
            break
    return ran, counter.numpy().tolist()


def compiled(optimizer="sgd", **options):
    model = keras.Sequential([keras.layers.Dense(2)])
    model.compile(optimizer, "mse", **options)
    return model


def test_finished_stages_only_restore_and_the_last_can_grow(restart, tmp_path):
    run = restart()
    assert [count(run, 3), count(run, 4)] == [([0, 1, 2], 3), ([0, 1, 2, 3], 4)]
    run = restart()
    assert [count(run, 3), count(run, 6)] == [([], 3), ([4, 5], 6)]
    assert [each.name for each in saved_checkpoints(tmp_path)] == ["8", "9"]
    assert tf.train.load_checkpoint(str(tmp_path / "9")).get_tensor("counter/0") == 6


def test_fit_stores_its_tensors_under_the_documented_names(restart, tmp_path):
    restart().fit(compiled(SGD(1e-4)), X, X, verbose=0, export=False)
    keys = tf.train.load_checkpoint(str(tmp_path / "1")).get_variable_to_shape_map()
    assert {key.rpartition("/")[0] for key in keys} == {"", "model", "model/metrics", "model.optimizer"}


def test_a_stage_left_by_break_is_not_run_again_once_the_next_has_saved(restart):
    run = restart()
    assert [count(run, 100, stop_at=2), count(run, 1)] == [([0, 1, 2], 3), ([0], 1)]
    run = restart()
    assert [count(run, 100, stop_at=2), count(run, 1)] == [([], 3), ([], 1)]


def test_a_finished_fit_returns_its_stored_history_nan_and_all(restart):
    def fit():
        model = compiled(SGD(1e-4), metrics=[keras.metrics.F1Score()])
        return restart().fit(model, X, X, 4, 2, 0, validation_data=(X, X * np.nan), export=False)

    first, second = fit(), fit()
    assert repr(second.history) == repr(first.history)
    assert (second.epoch, math.isnan(second.history["val_loss"][1]), len(second.history["f1_score"][0])) == (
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
        (
            lambda restart: count(restart(), 3, shape=(2,), data=X, batch_size=4),
            r"counter/0 .* is float32\[2\]",
        ),
        (
            lambda restart: [count(run := restart(), 3, data=X, batch_size=4), count(run, 1)],
            "but has come to 2",
        ),
    ],
)
def test_a_script_that_no_longer_fits_its_checkpoint_is_refused(restart, script, words):
    run = restart()
    count(run, 3, data=X, batch_size=4)
    count(run, 2)
    with pytest.raises(ValueError, match=f"Cannot resume: .*{words}.* to start over"):
        script(restart)


def forget_the_model(run):
    optimizer = keras.optimizers.SGD()
    optimizer.build([keras.Variable(0.0)])
    list(run.steps(1, state={"optimizer": optimizer}))


def freeze_in_a_callback(run):
    model = compiled()
    freeze = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: setattr(model, "trainable", False))
    run.fit(model, X, X, callbacks=[freeze])


def nest(run):
    for _ in run.steps(2, state={"v": tf.Variable(0.0)}):
        count(run, 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda run: run.fit(compiled(), X, X, workers=2), "workers"),
        (lambda run: run.fit(compiled(), 1.5), "float, which cannot be read again"),
        (lambda run: run.fit(compiled(), iter([X])), "list_iterator, which cannot be read again"),
        (lambda run: run.fit(compiled(), tf.data.Dataset.range(3)), "x must be batched"),
        (lambda run: run.fit(compiled(), DATASET, X), "y goes only with arrays"),
        (lambda run: run.fit(compiled(), lambda _: DATASET, batch_size=2), "Leave out batch_size"),
        (lambda run: run.fit(compiled(), DATASET, validation_split=0.5), "validation_split needs arrays"),
        (lambda run: run.fit(compiled(), DATASET.repeat()), "pass steps_per_epoch"),
        (lambda run: run.fit(compiled(), DATASET.take(0)), "x has no batches"),
        (lambda run: run.fit(compiled(), DATASET, validation_data=DATASET.repeat()), "pass validation_steps"),
        (lambda run: run.fit(compiled(), lambda _: X), "must return a Dataset"),
        (lambda run: run.fit(compiled(), X, X, validation_freq="1"), "validation_freq must be"),
        (freeze_in_a_callback, "between two calls of fit"),
        (lambda run: run.fit(compiled(), X, X, shuffle="batch"), "shuffle must be"),
        (lambda run: run.fit(compiled(), X, X, validate_every=2), "validate_every needs validation_data"),
        (lambda run: run.fit(compiled(), X, X, profile=(1, 2)), "profile must be a range"),
        (lambda run: run.fit(compiled(), X, X, state={"model": []}), "state must be"),
        (lambda run: run.evaluate(compiled(), X, X, reducers={"a": len}), "must be two functions"),
        (lambda run: run.cache(list, ".", name="../a", version="1"), "name must be text"),
        (lambda run: run.cache(list, "/no/such", name="a", version="1"), "is its volume mounted"),
        (lambda run: run.fit(compiled(), X, X[1:]), r"one length above 0, not \[9, 10\]"),
        (lambda run: run.fit(compiled(), X, X, batch_size=0), "batch_size must be"),
        (lambda run: run.fit(compiled(), X, X, epochs=1.5), "epochs must be"),
        (lambda run: run.fit(compiled(), X, X, validation_data=X), "validation_data must be"),
        (lambda run: run.fit(keras.Sequential(), X, X), "Compile the model"),
        (lambda run: run.fit(compiled(), X, X, epochs=2, initial_epoch=2), "epochs must be .* at least 3"),
        (lambda run: run.fit(compiled(), X, X, validation_split=0.95), "leaves one side"),
        (lambda run: run.fit(compiled(), X, X, class_weight={}, sample_weight=X[:, 0]), "class_weight needs"),
        (lambda run: run.fit(compiled(), X, X, callbacks=[print]), "no callback of keras"),
        (lambda run: run.fit(compiled(), X, X, callbacks=[BackupAndRestore("x")]), "Remove BackupAndRestore"),
        (
            lambda run: run.steps(1, state={"net": type("Net", (), {"__module__": "torch.nn"})()}),
            'framework="torch"',
        ),
        (lambda run: run.steps(1, state={"seen": {"a": {1}}}), r"state\['seen'\] cannot be saved: .* set"),
        (lambda run: run.steps(1, state={}), "state must name"),
        (lambda run: run.steps(1, state={"best": 0.5}), r"state\['best'\] is a float"),
        (lambda run: run.steps(1, state={"model": compiled()}), "has no weights yet"),
        (lambda run: run.steps(1, state={"v": tf.Variable(0)}, data=X), "batch_size must be"),
        (forget_the_model, "trains variables that are missing from state"),
        (nest, "cannot nest"),
        (lambda run: run.log({"loss": [1, 2]}), "'loss' must be a single number"),
        (lambda run: run.log({"": 1}), "name must be text"),
    ],
)
def test_bad_input_is_refused_by_name(restart, call, words):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=words):
        call(restart())


def test_as_in_keras_a_batch_size_beside_a_dataset_is_ignored(restart):
    run = restart()
    history = run.fit(compiled(), DATASET, batch_size=1, verbose=0, export=False)
    assert history.params["steps"] == len(DATASET) < len(X)


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "has_bar", "lines"),
    [("auto", True, True, 2), (2, True, False, 2), (0, True, False, 0), (1, False, False, 2)],
)
def test_fit_draws_a_bar_only_on_a_terminal(
    restart, capsys, monkeypatch, verbose, is_terminal, has_bar, lines
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    monkeypatch.setattr(bar, "DRAW_SECONDS", 0)
    each_batch = keras.callbacks.LambdaCallback(on_train_batch_end=lambda *_: None)
    restart().fit(compiled(SGD(1e-4)), X, X, 2, 2, verbose, [each_batch], export=False)
    printed = capsys.readouterr().out
    assert ("\r" in printed, bool(re.search(r"2/2 \[={8} {12}\] 2/5 - 0:0\d left - .*loss", printed))) == (
        has_bar,
    ) * 2
    # What a terminal is left with.
    left = [line.rpartition("\r")[2].partition(" - ")[0] for line in printed.split("\n")]
    assert left == [*["Epoch 1/2", "Epoch 2/2"][:lines], ""]
