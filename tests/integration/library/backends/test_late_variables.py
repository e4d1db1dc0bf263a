"""A run resumes with all its state, whenever and wherever a variable is made."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from keepstep._backends.tensorflow.cluster.collective import StrategyCollective
from keepstep._backends.tensorflow.state.train_state import State
from keepstep._keras.step.graph import rehearse
from tests.sessions import CrashError, crashing_at, needs_new_keras, on_all_devices

X = np.random.default_rng(0).normal(size=(12, 2)).astype(np.float32)


class Lazy(keras.Model):
    """It makes a layer, a list of variables and its compiled metrics only as its steps are traced."""

    def __init__(self):
        super().__init__()
        self.body, self.head = keras.layers.Dense(2), keras.layers.Dense(2)
        self.body.build((None, 2))
        self.sums, self.score = None, keras.metrics.R2Score(name="score")

    def train_step(self, batch):
        x, y = batch
        with tf.GradientTape() as tape:
            guess = self.head(self.body(x))
            loss = self.compute_loss(y=y, y_pred=guess)
        gradients = tape.gradient(loss, self.trainable_weights)
        self.sums = self.sums or [tf.Variable(np.zeros(each.shape, np.float32)) for each in gradients]
        sums = [total.assign_add(each) for total, each in zip(self.sums, gradients, strict=True)]
        self.optimizer.apply(list(map(tf.convert_to_tensor, sums)), self.trainable_weights)
        self.metrics[1].update_state(y, guess)
        return self.metrics[1].result()

    def test_step(self, batch):
        self.score.update_state(batch[1], self.head(self.body(batch[0])))
        return {"score": self.score.result()}


def lazy():
    model = Lazy()
    model.compile("adam", "mse", metrics=["mae"])
    return model


def stateful():
    model = keras.Sequential(
        [keras.Input((2,), 3), keras.layers.Reshape((2, 1)), keras.layers.SimpleRNN(2, stateful=True)]
    )
    model.compile("sgd", "mse")
    return model


def fit(run, model, crash_at=1000):
    count = crashing_at(crash_at)
    callbacks = [keras.callbacks.LambdaCallback(on_train_batch_begin=lambda *_: count())]
    options = {"validation_data": (X, X), "callbacks": callbacks, "verbose": 0, "export": False}
    history = run.fit(model, X, X, batch_size=3, epochs=2, **options).history
    return history, [each.numpy().tolist() for each in model.weights]


@pytest.mark.parametrize("make", [lazy, pytest.param(stateful, marks=[needs_new_keras, pytest.mark.slow])])
def test_fit_resumes_in_the_middle_of_an_epoch(restart, make):
    calm = fit(restart(checkpoints=False), make())
    with pytest.raises(CrashError):
        fit(restart(), make(), crash_at=7)
    assert fit(restart(), make()) == calm


def test_a_checkpoint_of_the_first_release_lacks_what_was_not_yet_made_and_what_it_never_stored():
    collective = StrategyCollective(tf.distribute.get_strategy(), 0, 1, 1)

    def state_after(*steps):
        model = lazy()
        for training in steps:
            rehearse(model, (tf.TensorSpec([None, 2]),) * 2, collective, training=training)
        return State({"model": model}, collective)

    made_by_training = state_after(True).tensors()
    stored = {key: each + 1 for key, each in made_by_training.items() if "/nested/" not in key}
    state = state_after(True, False)
    state.restore(stored, {})
    assert len(state.tensors()) == len(stored) + 8
    assert all(np.array_equal(state.tensors()[key], stored[key]) for key in stored)


def test_a_loop_resumes_with_metrics_that_build_at_their_first_update(restart):
    def loop(run, crash_at=1000):
        model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
        model.compile(metrics=["mae"])
        each_step, rarely = keras.metrics.R2Score(), keras.metrics.F1Score(threshold=0.1)
        update, count = tf.function(each_step.update_state), crashing_at(crash_at)
        state = {"model": model, "each_step": each_step, "rarely": rarely}
        for step, spread in run.steps(8, data=X, batch_size=3, state=state):
            count()
            batch = on_all_devices(run, spread)
            update(batch, model(batch))
            if step in (1, 7):
                rarely.update_state(batch > 0, model(batch))
                run.evaluate(model, X, X, verbose=0)
        return [each.numpy().tolist() for each in (*each_step.variables, *rarely.variables)]

    calm = loop(restart(checkpoints=False))
    for _ in range(2):  # the second attempt saves what it has not yet had a variable for
        with pytest.raises(CrashError):
            loop(restart(), crash_at=3)
    assert loop(restart()) == calm
