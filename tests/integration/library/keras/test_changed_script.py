"""A script is edited and run again. What the user changed is taken up or refused, and said once."""

import hashlib
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from keras.optimizers import SGD, Adam, schedules

from keepstep._backends.tensorflow.codec import CODEC
from keepstep._core.checkpoint.local.choosing import best_checkpoint
from keepstep._core.errors import RefusedError
from keepstep.protocol.folder import saved_checkpoints
from tests.repeats import repeats

X = np.random.default_rng(0).normal(size=(12, 3)).astype("float32")
Y = X.sum(axis=1, keepdims=True)


def stack(activation="relu", between=(), **options):
    hidden = layers.Dense(3, activation, **options)
    return keras.Sequential([keras.Input((3,)), hidden, *between, layers.Dense(1)])


def graph(skip=False, factor=2.0, order="ab", frozen=""):
    inputs = keras.Input((3,))
    first, second = (layers.Dense(3, name=name, trainable=name != frozen) for name in order)
    hidden = second(first(inputs))
    return keras.Model(inputs, layers.Dense(1)(factor * (hidden + (inputs if skip else hidden))))


class Rectified(keras.Model):
    def __init__(self, weight=1.0):
        super().__init__()
        self.head, self.weight = layers.Dense(1), weight

    def call(self, inputs):
        return self.head(tf.nn.relu(inputs)) * self.weight


class Bent(Rectified):
    def call(self, inputs):
        return self.head(tf.nn.tanh(inputs)) * self.weight


class Commented(Rectified):
    def call(self, inputs):
        """It computes the same."""
        return self.head(
            tf.nn.relu(inputs),  # and is laid out otherwise
        ) * (self.weight)


class Scaled(layers.Layer):
    """By a number that is neither an argument nor in its code."""

    def call(self, inputs):
        return inputs * settings["scale"]


settings = {}


def scaled(scale):
    def build():
        settings["scale"] = scale
        return stack(between=[Scaled()])

    return build


def activated_by(function):
    def activation(inputs):
        return function(inputs)

    return lambda: stack(activation)


def weighted_loss(weights):
    return lambda y, predictions: weights[0] * (y - predictions) ** 2


def score_in(unit):
    def score(y, predictions):
        return unit * tf.abs(y - predictions)

    return [score]


class Script:
    def __init__(self, restart, capsys):
        self._restart, self._capsys = restart, capsys

    def __call__(
        self, build=stack, optimizer=lambda: SGD(0.01), epochs=1, stages=1, init=(), fit=(), **compiled
    ):
        self._capsys.readouterr()
        self.run = self._restart(**dict(init))
        self.model = build()
        self.model.compile(optimizer(), **{"loss": "mse", **compiled})
        options = {"export": False, "verbose": 0, **dict(fit)}
        for length in [1] * (stages - 1) + [epochs]:
            self.history = self.run.fit(self.model, X, Y, 4, length, **options).history
        self.log = self._capsys.readouterr().err
        self.notes = [each for each in self.run._session.progress.current.notes.values() if each]
        self.inexact = self.run._session.progress.current.inexact
        return self

    @property
    def rate(self):
        return float(self.model.optimizer.learning_rate)


@pytest.fixture
def script(restart, capsys):
    return Script(restart, capsys)


def own_loss(power):
    return lambda y, predictions: tf.abs(y - predictions) ** power


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        ({}, {"build": lambda: stack("tanh")}, r"activation of model/0 \(Dense\) from relu to tanh"),
        ({"build": graph}, {"build": lambda: graph(skip=True)}, "the wiring of model"),
        ({"build": lambda: graph(frozen="a")}, {"build": lambda: graph(frozen="b")}, "trains other weights"),
        ({}, {"optimizer": lambda: SGD(0.01, 0.9)}, "after the script has changed the momentum"),
        (
            {"init": {"objective": "loss"}},
            {"init": {"objective": "loss"}, "loss": "mae"},
            "could not be compared",
        ),
        *repeats(
            ({}, {"build": lambda: stack(between=[layers.ReLU()])}, r"model/1 \(Dense\) to model/1 \(ReLU\)"),
            (
                {"build": graph},
                {"build": lambda: graph(order="ba")},
                "the order of the layers: 'b' was model/1",
            ),
            ({"optimizer": Adam}, {"optimizer": keras.optimizers.Adamax}, "optimizer from Adam to Adamax"),
            ({}, {"init": {"objective": "loss"}, "loss": "mae"}, "could not be compared"),
            (
                {"init": {"objective": "score"}, "metrics": score_in(100)},
                {"init": {"objective": "score"}, "metrics": score_in(1)},
                "the objective score could not be compared",
            ),
        ),
    ],
)
def test_a_change_that_the_stored_state_does_not_fit_is_refused(script, tmp_path, before, now, words):
    script(**before)
    stored = saved_checkpoints(tmp_path)
    with pytest.raises(RefusedError, match=f"Cannot resume: .*{words}"):
        script(epochs=2, **now)
    assert saved_checkpoints(tmp_path) == stored


@pytest.mark.parametrize(
    ("before", "now", "words"),
    [
        ({}, {"optimizer": lambda: SGD(0.01, clipnorm=1.0)}, "clipnorm of model.optimizer from None to 1"),
        ({}, {"loss": "mae"}, "the loss of model from mse to mae"),
        ({"build": Rectified}, {"build": Bent}, "the code of Bent.call"),
        ({"build": scaled(1.0)}, {"build": scaled(5.0)}, "changed what the model computes."),
        *repeats(
            ({"loss": keras.losses.Huber()}, {"loss": keras.losses.Huber(2.0)}, "{Huber: {delta: 2.0}}"),
            ({"loss": own_loss(2)}, {"loss": own_loss(3)}, "the loss of model."),
            ({}, {"metrics": ["mae"]}, "the metrics of model from None to [mae]"),
            ({}, {"build": lambda: stack(between=[layers.Dropout(0.1)])}, "the dropout and noise of model"),
            ({}, {"build": lambda: stack(kernel_regularizer="l2")}, "the kernel_regularizer of model/0"),
            ({"build": graph}, {"build": lambda: graph(factor=3.0)}, "the constants of model"),
            ({"build": Rectified}, {"build": lambda: Rectified(2.0)}, "the weight of model from 1 to 2"),
            (
                {"build": activated_by(tf.nn.relu)},
                {"build": activated_by(tf.nn.tanh)},
                "what the model computes",
            ),
            (
                {"loss": weighted_loss([1.0])},
                {"loss": weighted_loss([9.0])},
                "changed what the loss computes.",
            ),
            (
                {"init": {"objective": "mae"}, "metrics": ["mae"]},
                {"init": {"objective": "mae"}, "metrics": ["mae", "mape"]},
                "the metrics of model from [mae] to [mae, mape]",
            ),
        ),
    ],
)
def test_a_sound_change_is_taken_up_and_said_once(script, before, now, words):
    script(**before)
    (note,) = script(epochs=2, **now).notes
    assert words in note
    assert note.startswith("At step 3 the script changed")
    assert (script.log.count(note), script.inexact) == (1, "The script was changed at step 3.")
    assert len(script.history["loss"]) == 2
    assert script(epochs=3, **now).notes == []
    assert script.inexact == "The script was changed at step 3."


def noisy():
    recurrent = [layers.Reshape((3, 1)), layers.GaussianNoise(0.1), layers.LSTM(2, dropout=0.1)]
    return stack(between=[layers.BatchNormalization(synchronized=True), layers.Dropout(0.2), *recurrent])


@pytest.mark.parametrize(
    ("before", "now"), [(graph, graph), (Rectified, Commented), *repeats((stack, stack), (noisy, noisy))]
)
def test_names_that_keras_makes_up_and_the_layout_of_code_are_no_change(script, before, now):
    script(before, metrics=[keras.metrics.AUC()])
    assert (script(now, epochs=2, metrics=[keras.metrics.AUC()]).notes, script.inexact) == ([], "")
    assert script.run._session.stages.current.declaration.graphs


def test_a_model_that_had_stopped_early_is_no_change_to_the_stage_that_builds_on_it(restart):
    def notes():
        run, first = restart(), Rectified()
        first.compile("sgd", "mse")
        stopping = keras.callbacks.EarlyStopping("loss", min_delta=99)
        run.fit(first, X, Y, 4, 9, verbose=0, callbacks=[stopping], export=False)
        model = keras.Sequential([keras.Input((3,)), first, layers.Dense(1)])
        model.compile("sgd", "mse")
        run.fit(model, X, Y, 4, verbose=0, export=False)
        return run._session.progress.current.notes

    assert notes() == notes() == {}


def by_hand(rates, optimizer=SGD):
    """The weights after an epoch at each of these rates."""
    keras.utils.set_random_seed(0)
    model = stack()
    model.compile(optimizer(rates[0]), "mse")
    for rate in rates:
        model.optimizer.learning_rate = rate
        model.fit(X, Y, 4, shuffle=False, verbose=0)
    return model.get_weights()


@pytest.mark.parametrize("stages", [*repeats(1), 2])
def test_a_new_learning_rate_is_the_one_that_trains(script, stages):
    script(optimizer=lambda: Adam(0.01), stages=stages, fit={"shuffle": False})
    script(optimizer=lambda: Adam(0.1), stages=stages, epochs=2, fit={"shuffle": False})
    assert "the learning_rate of model.optimizer from 0.01 to 0.1." in script.notes[-1]
    expected = by_hand([*[0.01] * stages, 0.1], Adam)
    assert all(map(np.allclose, script.model.get_weights(), expected))
    assert script(optimizer=lambda: Adam(0.1), stages=stages, epochs=3, fit={"shuffle": False}).notes == []


@pytest.mark.slow
def test_a_rate_and_a_schedule_may_take_each_others_place(script):
    rates = [0.01, schedules.PiecewiseConstantDecay([99], [0.1, 0.0]), 0.03]
    for epochs, rate in enumerate(rates, 1):
        script(optimizer=lambda rate=rate: Adam(rate), epochs=epochs, fit={"shuffle": False})
    assert all(map(np.allclose, script.model.get_weights(), by_hand([0.01, 0.1, 0.03], Adam)))


def test_a_rate_that_only_training_changed_is_restored(script):
    halving = {"callbacks": [keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)]}
    script(fit=halving)
    assert (script(fit=halving, epochs=2).rate, script.notes) == (pytest.approx(0.0025), [])


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        (Rectified, Bent, "the code of Bent.call"),
        *repeats((scaled(1.0), scaled(5.0), "what the model computes")),
    ],
)
def test_a_finished_run_keeps_its_export_when_the_model_has_changed(script, tmp_path, first, second, words):
    def digest():
        return hashlib.sha256((tmp_path / "model/saved_model/saved_model.pb").read_bytes()).hexdigest()

    script(first, fit={"export": True})
    before = digest()
    changed, held_back = script(second, fit={"export": True}).notes
    assert "Stage 1 had finished" in changed
    assert held_back.startswith(f"The model is not exported: the script has changed {words}")
    with pytest.raises(RefusedError, match="not exported"):
        script.run.export(script.model)
    assert digest() == before
    script(second, epochs=2, fit={"export": True})
    assert digest() != before


def test_a_checkpoint_that_recorded_no_declaration_is_compared_all_the_same(script, tmp_path):
    def as_released():
        for name in ("stage-0.script.json", ".keepstep-checksums"):
            (saved_checkpoints(tmp_path)[-1] / name).unlink(missing_ok=True)

    script(graph)
    as_released()
    assert script(graph, epochs=2).notes == []
    as_released()
    with pytest.raises(RefusedError, match="the wiring of model"):
        script(lambda: graph(skip=True), epochs=3)
    assert script(graph, lambda: SGD(0.002), epochs=3).rate == pytest.approx(0.002)


def test_more_patience_lets_a_stopped_run_go_on_as_if_it_had_always_had_it(script, tmp_path):
    def fit(epochs, patience):
        stopping = keras.callbacks.EarlyStopping("loss", min_delta=99, patience=patience)
        return script(epochs=epochs, fit={"callbacks": [stopping]}).history

    patient = fit(9, 3)
    shutil.rmtree(tmp_path)
    assert (len(fit(5, 1)["loss"]), len(fit(9, 1)["loss"])) == (2, 2)
    assert "after epoch 2. More epochs do not undo that: raise its patience" in script.notes[0]
    assert (fit(9, 3), script.inexact) == (patient, "")


def test_another_callback_is_a_doubt_unless_it_only_writes(script, tmp_path_factory):
    def inexact(epochs, patience, *more):
        reducing = keras.callbacks.ReduceLROnPlateau("loss", patience=patience)
        reducing.folder = str(tmp_path_factory.mktemp("plots"))
        return script(epochs=epochs, fit={"callbacks": [reducing, *more]}).inexact

    table = keras.callbacks.CSVLogger(tmp_path_factory.mktemp("logs") / "log.csv")
    assert [inexact(1, 5), inexact(2, 5, table), inexact(3, 0)] == [
        "",
        "",
        "The script was changed at step 6.",
    ]


def test_a_callback_forgets_its_best_loss_when_the_loss_is_another(script):
    def weights_after(epochs, scale):
        stopping = keras.callbacks.EarlyStopping("loss", patience=2, restore_best_weights=True)
        script(epochs=epochs, loss=weighted_loss([scale]), optimizer=Adam, fit={"callbacks": [stopping]})
        return script.model.get_weights()[0]

    assert not np.array_equal(weights_after(2, 1.0), weights_after(8, 100.0))
    assert len(script.history["loss"]) == 8
    assert "EarlyStopping's measure, loss, so it starts afresh" in script.log


def test_other_arrays_are_noticed_though_nothing_is_left_to_train(script, monkeypatch):
    script()
    monkeypatch.setitem(globals(), "X", 10 * X)
    assert script().inexact == "After the restart, the data gave another batch for step 3."


@pytest.mark.parametrize(("loss", "is_said"), [("mse", False), ("mae", True)])
def test_a_best_that_spans_two_losses_is_said(restart, capsys, loss, is_said):
    run, model = restart(objective="loss"), stack()
    for optimizer, each in (("sgd", "mse"), ("adam", loss)):
        model.compile(optimizer, each)
        run.fit(model, X, Y, 4, verbose=0, export=False)
    assert ("chosen among all stages, but stage 2" in capsys.readouterr().err) == is_said


def test_a_new_objective_counts_from_where_it_was_declared(script, tmp_path):
    options = {"metrics": ["mae"], "optimizer": lambda: SGD(0.05)}
    script(epochs=2, init={"objective": "loss", "checkpoint_every_steps": 99}, **options)
    # The error was greatest in the first epoch, whose checkpoint is gone or has another objective.
    script(epochs=6, init={"objective": "mae", "goal": "Maximize", "checkpoint_every_steps": 99}, **options)
    assert "the objective changed from loss (Minimize) to mae (Maximize)" in script.notes[0]
    assert script.history["mae"] == sorted(script.history["mae"], reverse=True)
    assert best_checkpoint(tmp_path, CODEC).name == "9"


@pytest.mark.parametrize(
    ("init", "words"),
    [
        ({"objective": "val_mea"}, "'val_mea' has not been logged. Did you mean 'val_mae'?"),
        ({"objective": "val_accuracy"}, "val_accuracy"),
    ],
)
def test_a_doubtful_objective_is_said_after_the_first_epoch(script, init, words):
    said = []
    watching = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: said.append(list(script.run._session.progress.current.notes.values()))
    )
    script(epochs=2, init=init, metrics=["mae"], fit={"validation_split": 0.3, "callbacks": [watching]})
    assert any(words in each for each in said[1])


def test_an_objective_that_comes_late_is_no_fault(script):
    fit = {"validation_split": 0.3, "validation_freq": 2}
    assert script(epochs=2, init={"objective": "val_loss"}, fit=fit).log == ""


def test_parameters_that_changed_or_are_never_read_are_said(script, monkeypatch):
    def build():
        assert script.run.parameters["width"]
        return stack()

    monkeypatch.setattr("sys.argv", ["train.py", "--depth=31"])
    monkeypatch.setattr(
        "keepstep._core.resuming.parameters.Parameters._script", "environ['KEEPSTEP_PARAM_RATE']"
    )
    monkeypatch.setenv("KEEPSTEP_PARAMETERS", '{"width": "3", "depth": "31", "rate": "1", "decay": "5"}')
    assert ["'decay', so it has no effect" in each for each in script(build).notes] == [True]
    assert (
        script.run.parameters["decay"],
        script.run._session.progress.current.notes["UnreadParameter/decay"],
    ) == ("5", "")
    monkeypatch.setenv("KEEPSTEP_PARAMETERS", '{"width": "4", "depth": "31", "rate": "1"}')
    changed = "At step 3 the parameters changed: decay from 5 to unset, width from 3 to 4."
    assert script(build, epochs=2).notes == [changed]
