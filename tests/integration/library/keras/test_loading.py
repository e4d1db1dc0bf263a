"""The script's `__getitem__` runs beside the steps wherever that changes no bit."""

import os
import random
import signal
import sqlite3
import threading

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep._core.data.cursor import Cursor
from tests.repeats import repeats
from tests.sessions import CrashError, crashing_at
from tests.variants.scoping import plain_keras

X = np.random.RandomState(0).rand(24, 3).astype(np.float32)
HERE, BESIDE, FORKED = "the script's thread", "another thread", "another process"
PID = os.getpid()


class Examples:
    """Draws from the global generators, and writes down where it is called."""

    level, draws = 0, True

    def __init__(self, log, also=lambda x: x, **options):
        self.log, self.also = log, also
        vars(self).update(options)

    def __len__(self):
        return len(X)

    def __getitem__(self, rows):
        is_main = threading.current_thread() is threading.main_thread()
        with self.log.open("a") as file:
            print(FORKED if os.getpid() != PID else HERE if is_main else BESIDE, file=file)
        noise = np.random.rand() + random.random() if self.draws else 0
        x = np.asarray(self.also(X[rows] + noise), np.float32)
        return x, X[rows].sum(axis=-1, keepdims=True) + self.level


class Batches(keras.utils.PyDataset):
    def __init__(self, log, also=lambda x: x, **options):
        super().__init__(**options)
        self.examples, self.order = Examples(log, also), np.arange(len(X))

    def __len__(self):
        return 6

    def __getitem__(self, number):
        return self.examples[self.order[4 * number :][:4]]

    def on_epoch_end(self):
        np.random.shuffle(self.order)


@pytest.fixture
def train(restart, tmp_path, monkeypatch):
    """Returns the weights, the history, and where the data was loaded."""

    def train(
        kind, data=None, *, name="run", hook="on_epoch_end", crash=None, per_call=1, init=None, **options
    ):
        monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path / name))
        run, log = restart(**init or {}), tmp_path / f"{name}.log"
        with run.strategy.scope(), plain_keras():  # the variant's own scope does not suit shards
            model = keras.Sequential([keras.Input((3,)), keras.layers.Dropout(0.2), keras.layers.Dense(1)])
            model.compile(keras.optimizers.SGD(0.05), "mse", steps_per_execution=per_call)
        x, validation = kind(log, **data or {}), kind(log, **data or {})

        def raise_level(*_):
            getattr(x, "examples", x).level = int(model.optimizer.iterations.numpy())
            if crash:
                crash()

        callbacks = [keras.callbacks.LambdaCallback(**{hook: raise_level})]
        options = {"epochs": 3, "batch_size": 4, "verbose": 0, "export": False, **options}
        history = run.fit(model, x, validation_data=validation, callbacks=callbacks, **options).history
        return [each.tolist() for each in model.get_weights()], history, set(log.read_text().splitlines())

    return train


@pytest.fixture
def between_steps(train, monkeypatch):
    def between_steps(kind, data=None, **options):
        with monkeypatch.context() as patch:
            reading_ahead = Cursor.reading_ahead
            patch.setattr(Cursor, "reading_ahead", lambda self, *_: reading_ahead(self, 0, 0))
            *result, places = train(kind, {**(data or {}), "workers": 1}, name="serial", **options)
        assert places == {HERE}
        return result

    return between_steps


PROCESSES = {"workers": 3, "use_multiprocessing": True}
THREADS = {"workers": 3, "use_multiprocessing": False}


@pytest.mark.parametrize(
    ("kind", "data", "options", "where"),
    [
        (Batches, {}, {"steps_per_epoch": 4, "per_call": 3}, BESIDE),
        (Examples, PROCESSES, {"steps_per_epoch": 4}, FORKED),
        *repeats(
            (Batches, PROCESSES, {}, FORKED),
            (Batches, PROCESSES, {"steps_per_epoch": 4, "validation_steps": 3}, FORKED),
            (Batches, {}, {"init": {"shards": 2}}, BESIDE),
            (Batches, THREADS, {}, BESIDE),
            (Examples, {}, {}, BESIDE),
            (Examples, {**THREADS, "draws": False}, {"validate_every": 4, "hook": "on_test_end"}, BESIDE),
            (Examples, {}, {"steps_per_epoch": 5, "per_call": 3, "log_every": 2}, BESIDE),
            (Examples, {}, {"validate_every": 4, "hook": "on_test_end"}, BESIDE),
        ),
    ],
)
def test_loading_ahead_gives_the_bits_of_loading_between_steps(
    train, between_steps, kind, data, options, where
):
    *result, places = train(kind, data, **options)
    assert where in places
    assert result == between_steps(kind, data, **options)


@pytest.mark.slow
@pytest.mark.parametrize("data", [{}, PROCESSES])
def test_a_resumed_run_has_the_bits_of_a_calm_one(train, data):
    options = {"hook": "on_epoch_begin", "steps_per_epoch": 6}
    with pytest.raises(CrashError):
        train(Batches, data, crash=crashing_at(2), **options)
    assert train(Batches, data, **options)[:2] == train(Batches, data, name="calm", **options)[:2]


def test_workers_load_at_the_same_time(train):
    meeting, seats = threading.Barrier(2, timeout=30), threading.Semaphore(2)

    def meet(x):
        """The first two that are loaded ahead wait for each other."""
        if threading.current_thread() is not threading.main_thread() and seats.acquire(blocking=False):
            met.append(meeting.wait())
        return x

    met = []
    train(Examples, {**THREADS, "draws": False, "also": meet}, epochs=1)
    assert sorted(met) == [0, 1]


@pytest.mark.parametrize("draw", [np.random.rand, *repeats(random.random, lambda: tf.random.uniform(()))])
def test_threads_leave_a_loader_that_turns_out_to_draw_its_seeds(train, between_steps, capsys, draw):
    data = {**THREADS, "draws": False, "also": lambda x: x + draw() if (x == X[-1]).all() else x}
    *result, _ = train(Examples, data, shuffle=False)
    assert "One thread loads x, and not 3, since it draws" in capsys.readouterr().err
    assert result == between_steps(Examples, data, shuffle=False)


class WithOwnGenerator(Examples):
    def __init__(self, log, **options):
        super().__init__(log, draws=False, **options)
        self.noise = np.random.default_rng(0)
        self.also = lambda x: x + self.noise.random()


@pytest.mark.slow
@pytest.mark.parametrize("data", [PROCESSES, THREADS])
def test_a_loader_whose_items_depend_on_those_before_is_not_spread(train, between_steps, capsys, data):
    *result, _ = train(WithOwnGenerator, data)
    assert "since loading changes noise" in capsys.readouterr().err
    assert result == between_steps(WithOwnGenerator)


def test_nothing_is_loaded_ahead_of_a_hook_that_may_change_the_data(train):
    assert train(Batches, hook="on_train_batch_end", epochs=1, validation_steps=1)[2] == {HERE}


def in_a_database():
    database = sqlite3.connect(":memory:")
    return lambda x: x + database.execute("select 1").fetchone()[0]


def sometimes_by_the_global_seed():
    return lambda x: x + keras.random.uniform(()) if np.random.rand() < 0.02 else x


def killed():
    return lambda x: x if os.getpid() == PID else os.kill(os.getpid(), signal.SIGKILL)


@pytest.mark.parametrize(
    ("also", "data"),
    [(sometimes_by_the_global_seed, {}), *repeats((in_a_database, {}), (killed, PROCESSES))],
)
def test_what_cannot_be_loaded_elsewhere_is_loaded_between_steps(train, between_steps, also, data):
    *result, _ = train(Examples, {**data, "also": also()})
    assert result == between_steps(Examples, {"also": also()})


@pytest.mark.slow
def test_a_loader_that_uses_tensorflow_is_not_forked(train):
    assert train(Batches, {**PROCESSES, "also": tf.nn.relu})[2] == {HERE, BESIDE}


@pytest.mark.slow
@pytest.mark.parametrize("data", [{}, PROCESSES])
def test_a_loaders_error_reaches_the_script(train, data):
    def also(x):
        if np.random.rand() < 0.02:
            raise LookupError("no such file")
        return x

    with pytest.raises(LookupError, match="no such file"):
        train(Examples, {**data, "also": also})
