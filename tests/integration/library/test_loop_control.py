import json
import re
from functools import partial

import keras
import numpy as np
import pytest

from keepstep.protocol.folder import saved_checkpoints
from tests.repeats import repeats
from tests.sessions import needs_new_keras
from tests.variants.scoping import plain_keras

X = np.random.default_rng(0).normal(size=(20, 2))


def compiled(rate=0.05, **options):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile(keras.optimizers.SGD(rate), "mse", **options)
    return model


def history_in(folder):
    return list(map(json.loads, (saved_checkpoints(folder)[-1] / "history.jsonl").read_text().splitlines()))


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_intervals_add_logs_and_validations_and_change_no_result(
    restart, tmp_path, capsys, steps_per_execution
):
    data = {"batch_size": 3, "epochs": 2, "validation_data": (X[:5], X[:5]), "export": False}
    quiet = restart(checkpoints=False).fit(compiled(), X, X, verbose=0, **data)
    assert saved_checkpoints(tmp_path) == []
    run = restart()
    model = compiled(steps_per_execution=steps_per_execution)
    assert (
        run.fit(model, X, X, log_every=3, validate_every=5, validate_first=True, **data).history
        == quiet.history
    )
    entries = history_in(tmp_path)
    assert [each["step"] for each in entries] == [0, 3, 5, 6, 7, 9, 10, 12, 14]
    assert [each["step"] for each in entries if "val_loss" in each["metrics"]] == [0, 5, 7, 10, 14]
    lines = [re.sub(r" - (val_)?loss.*", "", line) for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == [
        "Before training - validated 5 records in 2 batches",
        "Epoch 1/2, step 3 - trained 9 records in 3 batches",
    ]
    assert lines[-1] == "Epoch 2/2 - trained 20 records in 7 batches, validated 5 records in 2 batches"


def test_a_profile_covers_the_steps_that_were_asked_for(restart, tmp_path):
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XSpace

    restart().fit(compiled(), X, X, batch_size=2, verbose=0, profile=range(3, 6), export=False)
    (file,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    steps = [
        stat.int64_value or stat.uint64_value
        for plane in XSpace.FromString(file.read_bytes()).planes
        for line in plane.lines
        for event in line.events
        for stat in event.stats
        if plane.stat_metadata[stat.metadata_id].name == "step_num"
    ]
    assert steps == [3, 4, 5]


@pytest.mark.parametrize("policy", ["mixed_float16", *repeats("mixed_bfloat16")])
def test_mixed_precision_trains_as_in_keras(restart, policy):
    def model():
        keras.utils.set_random_seed(0)
        made = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, dtype=policy)])
        made.compile(keras.optimizers.LossScaleOptimizer(keras.optimizers.SGD(0.1), 2.0**20, 3), "mse")
        return made

    run = restart()
    ours = run.fit(model(), X, X, 4, 4, 0, shuffle=False, export=False).history["loss"]
    with plain_keras():
        theirs = model().fit(X, X, 4, 4, 0, shuffle=False).history["loss"]
    if run.strategy.num_replicas_in_sync == 1:
        assert ours == theirs
    else:  # each half of a gradient rounds and overflows by itself, so other steps are skipped
        assert ours[0] == pytest.approx(theirs[0], rel=0.01)
    assert ours[-1] < ours[0] / 2


def test_a_run_that_diverges_fails_and_keeps_its_last_sound_checkpoint(restart, tmp_path):
    y = np.where(np.arange(20)[:, None] == 9, np.nan, X)
    with pytest.raises(FloatingPointError, match=r"diverged by step 5: model/0 \(.*kernel\) holds NaN"):
        restart().fit(compiled(), X, y, batch_size=2, shuffle=False, verbose=0)
    assert saved_checkpoints(tmp_path)[-1].name == "4"


def test_a_step_of_the_models_own_may_log_under_any_names(restart):
    class Own(keras.Sequential):
        def train_step(self, data):
            return {"renamed": super().train_step(data)["loss"], "rows": keras.ops.shape(data[0])[0]}

    model = Own([keras.layers.Dense(2)])
    devices = (run := restart()).strategy.num_replicas_in_sync
    model.compile(keras.optimizers.SGD(0.0), "mse", run_eagerly=devices == 1)
    history = run.fit(model, X, X, batch_size=8, verbose=0, export=False).history
    loss = pytest.approx(np.mean((model(X).numpy() - X) ** 2))
    assert history == {"renamed": [loss], "rows": [4]}


@needs_new_keras
def test_a_metric_may_give_a_dict_and_a_model_may_fix_its_batch_size(restart):
    class Both(keras.metrics.MeanAbsoluteError):
        def result(self):
            return {"once": super().result(), "twice": 2 * super().result()}

    def fit(method):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.SimpleRNN(2, stateful=True)])
        model.compile("sgd", "mse", metrics=[Both()])
        return method(model, X[:, None], X, 5, 2, 0, shuffle=False).history

    ours = fit(partial(restart().fit, export=False))
    with plain_keras():
        assert ours == {name: pytest.approx(values) for name, values in fit(keras.Model.fit).items()}
