"""Data that plain Keras trains on gives plain Keras' results, also after a crash."""

import json
import shutil
from functools import partial

import keras
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import tensorflow as tf

from keepstep.protocol.folder import saved_checkpoints
from tests.repeats import repeats
from tests.sessions import CrashError, crashing_at, on_all_devices
from tests.variants.scoping import plain_keras
from tests.workers import run_workers

X = np.random.RandomState(0).rand(24, 3).astype(np.float32)
Y = X.sum(axis=1, keepdims=True)
WORDS = tf.ragged.constant([list(range(1, 2 + row % 5)) for row in range(24)])


class Pooled(keras.Layer):
    def call(self, inputs):
        return tf.reduce_mean(inputs, axis=1)

    def compute_output_shape(self, shape):
        return (shape[0], shape[2])


def compiled(*layers, **options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([*(each() for each in layers), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.05), "mse", **options)
    return model


def run_record(folder):
    return json.loads((saved_checkpoints(folder)[-1] / "run.json").read_text())


def endless():
    while True:
        for start in range(0, 24, 4):
            yield X[start : start + 4], Y[start : start + 4]


def text_layer():
    return keras.layers.TextVectorization(vocabulary=["a", "b"], output_mode="count")


RAGGED = (
    partial(keras.Input, (None,), dtype="int32", ragged=True),
    partial(keras.layers.Embedding, 6, 2),
    Pooled,
)
SPARSE = (partial(keras.Input, (3,), sparse=True),)
SPLIT = {"y": Y, "batch_size": 5, "validation_split": 0.25}
CASES = {
    "dummies": ((), lambda: {"x": pd.DataFrame(X.astype(float)).assign(new=X[:, 0] > 0.5), **SPLIT}),
    "text": (
        (text_layer, partial(keras.layers.Rescaling, 0.5)),
        lambda: {"x": np.array(["a b b", "a", "b c"] * 8, object), "y": Y, "batch_size": 5},
    ),
    "ragged": (RAGGED, lambda: {"x": WORDS, **SPLIT}),
    "ragged batches": (RAGGED, lambda: {"x": tf.data.Dataset.from_tensor_slices((WORDS, Y)).batch(5)}),
    "scipy": (SPARSE, lambda: {"x": scipy.sparse.csr_matrix(X * (X > 0.5)), "y": Y, "batch_size": 5}),
    "sparse batches": (
        SPARSE,
        lambda: {"x": tf.data.Dataset.from_tensor_slices((tf.sparse.from_dense(X * (X > 0.5)), Y)).batch(5)},
    ),
    "generator": ((), lambda: {"x": endless(), "steps_per_epoch": 4}),
    "no batch size": (
        (),
        lambda: {
            "x": X,
            "y": Y,
            "steps_per_epoch": 4,
            "validation_data": (np.repeat(X, 4, 0), np.repeat(Y, 4, 0)),
            "validation_steps": 2,
        },
    ),
}
# They take the same way through the code as one of the others.
ALIKE = ("ragged batches", "scipy", "sparse batches")


@pytest.mark.parametrize(
    ("case", "per_call"),
    [
        *((each, 1) for each in CASES if each not in ALIKE),
        ("sparse batches", 5),
        *repeats(*((each, 1) for each in ALIKE), ("ragged batches", 5)),
    ],
)
def test_it_trains_as_in_keras(restart, case, per_call):
    layers, data = CASES[case]

    def fit(method):
        # XLA takes no sparse tensors, in plain Keras either.
        model = compiled(*layers, steps_per_execution=per_call, jit_compile=layers is not SPARSE and "auto")
        return method(model, **data(), epochs=2, shuffle=False, verbose=0).history

    ours = fit(partial(restart().fit, export=False))
    with plain_keras():
        assert ours == {name: pytest.approx(each, rel=1e-5) for name, each in fit(keras.Model.fit).items()}


def test_a_model_of_ragged_inputs_is_exported_for_them(restart, tmp_path):
    run, model = restart(), compiled(*RAGGED)
    run.fit(model, WORDS, Y, verbose=0)
    loaded = tf.saved_model.load(str(tmp_path / "model" / "saved_model"))
    np.testing.assert_allclose(loaded.serve(WORDS), model(WORDS), rtol=1e-6)


def test_a_loop_of_ones_own_gets_ragged_batches(restart):
    run = restart()
    ((_, batch),) = run.steps(1, data=WORDS, batch_size=24, state={"nothing": []})
    assert sorted(on_all_devices(run, batch).to_list()) == sorted(WORDS.to_list())


class Hooked(keras.utils.PyDataset):
    """Its targets tell how often each hook has run."""

    def __init__(self, name, calls, length=6):
        super().__init__()
        self.name, self.calls, self.length = name, calls, length
        self.x, self.begun, self.ended, self.level = X.copy(), 0, 0, 0

    def __len__(self):
        return self.length

    def __getitem__(self, number):
        x = self.x[4 * (number % 6) :][:4]
        return x, x[:, :1] + 0.5**self.begun + self.ended / 8 + self.level, None

    def on_epoch_begin(self):
        self.calls.append(f"{self.name} begins")
        self.begun += 1

    def on_epoch_end(self):
        self.calls.append(f"{self.name} ends")
        self.ended += 1
        np.random.shuffle(self.x)


class Pairs(Hooked):
    def __getitem__(self, number):
        return super().__getitem__(number)[:2]


class Endless(Pairs):
    num_batches = None


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Pairs, {}),
        (Pairs, {"steps_per_epoch": 2, "validation_steps": 2, "validation_freq": 2}),
        pytest.param(Endless, {"steps_per_epoch": 3, "validation_steps": 2}, marks=pytest.mark.slow),
    ],
)
def test_a_py_datasets_hooks_run_when_keras_runs_them(restart, kind, options):
    def calls_in(fit, evaluate):
        calls, model = [], compiled()
        hooks = ("on_train_begin", "on_epoch_begin", "on_train_batch_end", "on_test_end", "on_epoch_end")
        told = keras.callbacks.LambdaCallback(
            **{hook: lambda *_, h=hook, **__: calls.append(h) for hook in hooks}
        )
        training, held_out = kind("training", calls), kind("validation", calls)
        fit(model, training, validation_data=held_out, epochs=4, callbacks=[told], verbose=0, **options)
        evaluate(model, held_out, steps=options.get("validation_steps"), callbacks=[told], verbose=0)
        return calls

    run = restart(checkpoints=False)
    ours = calls_in(partial(run.fit, export=False), run.evaluate)
    with plain_keras():
        assert ours == calls_in(keras.Model.fit, keras.Model.evaluate)


def test_each_epoch_trains_on_what_its_hooks_made(restart, monkeypatch):
    class InOrder(Pairs):
        def on_epoch_end(self):
            self.ended += 1

    def losses(fit):
        return fit(
            compiled(), InOrder("", []), epochs=3, steps_per_epoch=2, shuffle=False, verbose=0
        ).history["loss"]

    ours = losses(partial(restart().fit, export=False))
    # Keras loads ahead in a thread, so that some batches of an epoch come from before its hooks.
    in_turn = tf.data.Options()
    in_turn.autotune.enabled = in_turn.experimental_optimization.inject_prefetch = False
    monkeypatch.setattr(tf.data.Dataset, "prefetch", lambda dataset, _: dataset.with_options(in_turn))
    with plain_keras():
        assert ours == pytest.approx(losses(keras.Model.fit), rel=1e-5)


def test_a_hook_may_shorten_a_py_dataset(restart):
    class Shrinking(Pairs):
        def on_epoch_end(self):
            self.length -= 1

    run = restart()
    run.fit(model := compiled(), Shrinking("", []), epochs=3, verbose=0, export=False)
    assert int(model.optimizer.iterations) == 5 + 4 + 3


class Curriculum(keras.callbacks.Callback):
    def __init__(self, data):
        self.data = data

    def on_epoch_end(self, epoch, logs=None):
        self.data.level += 0.25


def noisy():
    x = np.empty((4, 3), np.float32)
    while True:
        x[:] = np.random.rand(4, 3)
        yield x, x[:, :1]


@pytest.mark.parametrize(
    ("make", "steps", "held"),
    [
        pytest.param(partial(Hooked, "", []), None, False, marks=pytest.mark.slow),
        pytest.param(partial(Hooked, "", []), 4, False, marks=pytest.mark.slow),
        (partial(Hooked, "", []), 4, True),
        pytest.param(noisy, 4, False, marks=pytest.mark.slow),
    ],
)
def test_hooks_and_generators_resume_within_an_epoch_and_at_its_end(restart, tmp_path, make, steps, held):
    def script(tick):
        run, model, data, held_out = restart(), compiled(), make(), make()
        if isinstance(data, Hooked):
            data.calls, held_out.calls = [], []
        callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_: tick())]
        callbacks += [Curriculum(data)] * held
        options = {"steps_per_epoch": steps, "validation_data": held_out, "validation_steps": 3, "verbose": 0}
        return [
            run.fit(model, data, epochs=each, callbacks=callbacks, export=False, **options).history
            for each in (3, 1)
        ]

    calm = script(crashing_at(1000))
    shutil.rmtree(tmp_path)
    for tick in (2, 4, 6):
        with pytest.raises(CrashError):
            script(crashing_at(tick))
    assert script(crashing_at(1000)) == calm
    assert run_record(tmp_path)["inexact"] is None


def test_a_stage_that_the_last_release_began_keeps_its_rules(restart):
    options = {"steps_per_epoch": 3, "verbose": 0, "export": False}
    restart().fit(compiled(), Hooked("data", []), **options)
    run, data = restart(), Hooked("data", [])
    del run._session.stages.record.stages[0].call["epoch_hooks"]
    run.fit(compiled(), data, epochs=4, **options)
    assert data.calls == ["data begins", "data ends"] * 2


def test_arrays_that_were_begun_in_batches_of_32_go_on_in_them(restart, tmp_path):
    options = {"steps_per_epoch": 2, "verbose": 0, "export": False}
    restart().fit(compiled(), X, Y, batch_size=32, **options)
    assert len(restart().fit(compiled(), X, Y, epochs=2, **options).epoch) == 2


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (lambda: endless, "x is a generator function: call it"),
        (lambda: ((X, Y) for _ in range(2)), "The generator in x has ended.*steps_per_epoch"),
        (lambda: tf.data.Dataset.from_tensors((X, Y, None)), "not a NoneTensorSpec"),
    ],
)
def test_the_rest_is_refused_with_the_cure(restart, x, words):
    with pytest.raises((TypeError, ValueError), match=words):
        restart().fit(compiled(), x(), epochs=2, verbose=0)


@pytest.mark.slow
def test_two_workers_share_ragged_and_sparse_batches_and_notice_a_missing_shard(tmp_path):
    ended = run_workers("shares.py", tmp_path, 2)
    for ours, plain in ended.result:
        assert ours == pytest.approx(plain, rel=1e-5)
    said = [line for line in ended.output.splitlines() if "the same examples" in line]
    assert [line.split("The function in ")[1].split()[0] for line in said] == ["validation_data", "x"]
