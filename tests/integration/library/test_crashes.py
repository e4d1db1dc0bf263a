"""Wherever one process crashes, and however often, callbacks and plain objects end as if it had not."""

import random
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.repeats import repeats
from tests.sessions import CrashError, crashing_at, on_all_devices

X = np.random.default_rng(0).normal(size=(14, 3))


class Counting(keras.callbacks.Callback):
    def __init__(self, tick):
        self.tick, self.calls, self.draws, self.sizes = tick, 0, [], np.zeros(2)

    def on_epoch_begin(self, epoch, logs=None):
        self.calls += 1
        self.scratch = {1}  # cannot be stored, so a resumed epoch must set it up again

    def on_train_batch_end(self, batch, logs=None):
        self.tick()
        self.sizes += len(self.scratch)
        self.draws.append((random.random(), np.random.rand(), logs["loss"]))

    def on_test_batch_end(self, batch, logs=None):
        self.tick()
        self.calls += 1


def script(run, tick, epochs=9):
    model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.2), keras.layers.Dense(3)])
    model.compile(keras.optimizers.Adam(0.3), "mse")
    counting, stopping = (
        Counting(tick),
        keras.callbacks.EarlyStopping(min_delta=0.3, patience=3, restore_best_weights=True),
    )
    callbacks = [
        counting,
        keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9),
        keras.callbacks.ReduceLROnPlateau(min_delta=0.3, patience=2),
        stopping,
    ]
    history = run.fit(model, X, X, 3, epochs, 0, callbacks, validation_split=0.3, export=False)
    tally, seen = {"best": float("inf")}, []
    for step, batch in run.steps(5, data=X, batch_size=4, state={"tally": tally, "seen": seen}):
        tally["best"] = min(tally["best"], float(tf.reduce_sum(on_all_devices(run, batch))))
        tick()
        seen.append((step, np.random.rand()))
    weights = [weight.tolist() for weight in model.get_weights()]
    kept = [counting.calls, counting.draws, counting.sizes.tolist(), stopping.best_epoch, tally, seen]
    return history.history, weights, kept


@pytest.mark.parametrize("examples", [2, *repeats(5)])
def test_crashes_change_nothing(restart, tmp_path, examples):
    calm = script(restart(), lambda: None)
    rates = calm[0]["learning_rate"]
    assert len(rates) < 9, "EarlyStopping must have a say"
    assert rates[-1] < rates[0] * 0.1, "and so must ReduceLROnPlateau"

    @settings(max_examples=examples, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(st.integers(3, 25), min_size=2, max_size=4))
    def check(crashes):
        shutil.rmtree(tmp_path)
        for tick in crashes:
            try:
                script(restart(), crashing_at(tick))
            except CrashError:
                continue
        assert script(restart(), lambda: None) == calm

    check()


@pytest.mark.slow
def test_a_finished_run_of_4_epochs_continued_to_10_equals_one_of_10(restart, tmp_path):
    def fit(epochs):
        run = restart()
        model = keras.Sequential([keras.layers.Dense(4), keras.layers.Dropout(0.2), keras.layers.Dense(3)])
        model.compile(keras.optimizers.Adam(0.1, use_ema=True), "mse")
        schedule = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.9)
        history = run.fit(model, X, X, 3, epochs, 0, [schedule], validation_split=0.3, export=False)
        return history.history, [
            each.numpy().tolist() for each in (*model.weights, *model.optimizer.variables)
        ]

    longer = fit(10)
    shutil.rmtree(tmp_path)
    assert len(fit(4)[0]["loss"]) == 4
    assert fit(10) == longer


DRAWS = {
    "normal": lambda: tf.random.normal([3]),
    "truncated": lambda: tf.random.truncated_normal([3]),
    "uniform": lambda: tf.random.uniform([3]),
    "whole": lambda: tf.random.uniform([3], maxval=10**6, dtype=tf.int32),
    "shuffle": lambda: tf.random.shuffle(tf.range(20)),
    "categorical": lambda: tf.random.categorical(tf.zeros([1, 999]), 3)[0],
    "gamma": lambda: tf.random.gamma([3], [1.0, 2.0])[:, 1],
    "poisson": lambda: tf.random.poisson([3], [1e5])[:, 0],
    "dropout": lambda: tf.nn.dropout(tf.ones(40), 0.5),
    "global generator": lambda: tf.random.get_global_generator().normal([3]),
}


def test_every_random_stream_resumes_and_never_repeats(restart, tmp_path):
    def draw(tick):
        run, drawn = restart(), []
        own = {
            "python": random.Random(),
            "numpy": np.random.default_rng(),
            "old numpy": np.random.RandomState(),
            "tensorflow": tf.random.Generator.from_non_deterministic_state(),
            "keras": keras.random.SeedGenerator(),
        }

        def everywhere():
            mine = [own["tensorflow"].normal([3]), keras.random.normal([3], seed=own["keras"])]
            return [*mine, *(each() for each in DRAWS.values())]

        traced = tf.function(everywhere, autograph=False)
        for _ in run.steps(6, state={"drawn": drawn, **own}):
            tick()
            tensors = [*everywhere(), *traced(), keras.random.normal([3])]
            numbers = [
                each.random() for each in (random, np.random, own["python"], own["numpy"], own["old numpy"])
            ]
            drawn.append([*(tuple(each.numpy().tolist()) for each in tensors), *numbers])
        return drawn

    calm = draw(lambda: None)
    assert len({each for step in calm for each in step}) == 6 * len(calm[0])
    shutil.rmtree(tmp_path)
    with pytest.raises(CrashError):
        draw(crashing_at(3))
    assert draw(lambda: None) == calm


class Composite(keras.Model):
    """Keeps state in each of the places that Keras' own list of weights does not reach."""

    def __init__(self):
        super().__init__()
        self.part = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
        self.part.compile(keras.optimizers.Adam(0.1))
        self.spare = {"own": keras.optimizers.Adam(0.1)}
        self.beta = tf.Variable(1.0, trainable=False)

    def train_step(self, data):
        for optimizer in (self.part.optimizer, self.spare["own"]):
            with tf.GradientTape() as tape:
                loss = self.beta * tf.reduce_sum(self.part(data) ** 2)
            optimizer.apply(tape.gradient(loss, self.part.weights), self.part.weights)
        return {"value": loss}


class WarmUp(keras.callbacks.Callback):
    def __init__(self, tick):
        self.tick, self.fresh, self.rate = tick, False, tf.Variable(1.0)

    def on_epoch_begin(self, epoch, logs=None):
        self.fresh = True

    def on_train_batch_begin(self, batch, logs=None):
        self.tick()
        if self.fresh:
            self.model.beta.assign_add(self.rate.assign_add(len(self.model.history.epoch) + 1))
        self.fresh = False


def test_state_beyond_a_models_weights_resumes(restart, tmp_path):
    def fit(tick):
        run, model = restart(), Composite()
        model.compile()
        return run.fit(model, X, None, 3, 3, 0, [WarmUp(tick)], export=False).history, model.beta.numpy()

    calm = fit(lambda: None)
    assert calm[1] == 1 + 2 + 4 + 7
    shutil.rmtree(tmp_path)
    with pytest.raises(CrashError):
        fit(crashing_at(9))
    assert fit(lambda: None) == calm
