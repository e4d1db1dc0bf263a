"""Which weights a warm start takes, and when they are there."""

import shutil

import keras
import numpy as np
import pytest
from keras import layers

from keepstep._core.errors import RefusedError
from keepstep._core.resuming.warm_start import WarmStart
from keepstep.protocol.folder import saved_checkpoints
from tests.repeats import repeats

X = np.random.default_rng(0).normal(size=(8, 3)).astype("float32")


def chain(*parts, rate=0.1):
    """Each part is a name or None, with its width if that is not 3."""
    sized = [each if isinstance(each, tuple) else (each, 3) for each in parts]
    model = keras.Sequential([keras.Input((3,)), *(layers.Dense(width, name=name) for name, width in sized)])
    model.compile(keras.optimizers.SGD(rate, 0.9), "mse")
    return model


def kernels(model):
    return [each.kernel.numpy().tolist() for each in model.layers]


@pytest.fixture
def warm(restart, tmp_path, tmp_path_factory, monkeypatch):
    """Trains a model, and returns its kernels and a function that makes runs which start from it."""

    def train(*parts, released=False):
        run, source = restart(seed=1), tmp_path_factory.mktemp("source") / "checkpoint"
        run.fit(model := chain(*parts), X, X, verbose=0, export=False)
        shutil.copytree(saved_checkpoints(tmp_path)[-1], source)
        shutil.rmtree(tmp_path)
        if released:
            (source / "stage-0.script.json").unlink()

        def start(wanted="Weights"):
            def from_source(_, __, *rest):
                return WarmStart(source, wanted, *rest)

            with monkeypatch.context() as patch:
                patch.setattr("keepstep._core.session.WarmStart", from_source)
                return restart()

        return kernels(model), start

    return train


def at_first_step(run, model):
    seen = []
    for _ in run.steps(1, state={"model": model}):
        seen += kernels(model)
    return seen


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("stored", "own", "taken"),
    [
        (["a", "b", None], ["b", "a", None], [1, 0, 2]),
        ([None, None], ["a", "b"], [0, 1]),
        *repeats(([None, None], [None, None], [0, 1])),
    ],
)
def test_weights_go_by_name_where_the_user_gave_names(warm, stored, own, taken, released):
    trained, start = warm(*stored, released=released)
    assert at_first_step(start(), chain(*own)) == [trained[each] for each in taken]


@pytest.mark.parametrize(
    ("stored", "own", "wanted", "words"),
    [
        (["a", "b"], ["c", "d"], "Weights", "this script has 'c' where the checkpoint has 'a'"),
        (["a", None, None], [None, None, "a"], "Weights", "in another order, and model/0 .* has no name"),
        (["a", "b"], ["a", ("b", 5)], "Weights", r"'b' is float32\[3, 5\].*set `state: Matching`"),
        (["a", "b"], ["a"], "Weights", "'b' is only in the checkpoint"),
        (["a", "b"], ["b", "a"], "All", "in another order, which only `state: Weights` can follow"),
        (["a", "b"], ["c"], "Matching", "no layer has the name and shapes"),
    ],
)
def test_a_doubt_is_refused(warm, stored, own, wanted, words):
    _, start = warm(*stored)
    with pytest.raises(RefusedError, match=f"Cannot warm start: .*{words}") as refused:
        at_first_step(start(wanted), chain(*own))
    assert refused.value.refusal == "WarmStartFailed"


@pytest.mark.parametrize(
    ("stored", "own"), [(["body", "head"], ["body", "new"]), ([None, None], [None, (None, 5)])]
)
def test_the_body_alone_can_be_taken_for_a_new_head(warm, capsys, stored, own):
    trained, start = warm(*stored)
    run, model = start("Matching"), chain(*own)
    head = kernels(model)[1]
    assert at_first_step(run, model) == [trained[0], head]
    assert "gave weights to 1 of 2 layers. New are " in capsys.readouterr().err


def test_the_whole_state_goes_on_at_the_scripts_own_rate(warm):
    _, start = warm("a")
    start("All").fit(model := chain("a", rate=0.001), X, X, verbose=0, export=False)
    assert (int(model.optimizer.iterations), float(model.optimizer.learning_rate)) == (2, np.float32(0.001))


def test_an_evaluation_before_training_scores_the_warm_weights_in_every_attempt(warm):
    trained, start = warm("a")

    def attempt():
        run, model = start(), chain("a")
        loss, used = run.evaluate(model, X, X, verbose=0), kernels(model)
        predictions = model(X).numpy()
        run.fit(model, X, X, verbose=0, export=False)
        return loss, used, np.mean((predictions - X) ** 2)

    loss, used, expected = attempt()
    assert (loss, used) == (pytest.approx(expected), trained)
    assert attempt()[0] == loss


def test_another_model_that_took_the_weights_is_refused(warm):
    run = warm("a")[1]()
    run.evaluate(chain("a"), X, X, verbose=0)
    with pytest.raises(RefusedError, match="evaluated first got the weights, but another is trained"):
        run.fit(chain("a"), X, X, verbose=0)


def test_an_evaluation_after_training_is_never_taken_for_the_one_before(warm):
    _, start = warm("a", "b")
    run, model = start(), chain("a", "b")
    before = run.evaluate(model, X, X, verbose=0)
    run.fit(model, X, X, verbose=0, export=False)
    run, model = start(), chain("a", "b")
    run.fit(model, X, X, epochs=2, verbose=0, export=False)
    assert run.evaluate(model, X, X, verbose=0) == pytest.approx(np.mean((model(X) - X) ** 2)) != before
