"""A seeded property: wherever and on whichever worker signals fall, nothing that is kept differs."""

import json
import signal
from collections import defaultdict

import pytest
import tensorflow as tf
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from keepstep.protocol.folder import saved_checkpoints
from keepstep.protocol.names import EXIT_STOPPED
from tests.workers import run_workers

STEPS = 51
CODES = {signal.SIGTERM: EXIT_STOPPED, signal.SIGKILL: 128 + signal.SIGKILL}


def scalars_in(folder):
    """Every scalar in every event file, by folder and tag, so that a doubled step shows."""
    found = defaultdict(list)
    for file in sorted(folder.rglob("events.out.tfevents.*")):
        for event in map(
            tf.compat.v1.Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator()
        ):
            for value in event.summary.value:
                number = (
                    tf.make_ndarray(value.tensor).item() if value.HasField("tensor") else value.simple_value
                )
                if isinstance(number, float):
                    found[file.parent.name, value.tag].append((event.step, number))
    return dict(found)


def kept(ended, folder):
    last = saved_checkpoints(folder)[-1]
    reader = tf.train.load_checkpoint(str(last / "stage-2"))
    return {
        "printed": ended.result,
        "inexact": json.loads((last / "run.json").read_text())["inexact"],
        "checkpoints": last.name,
        "tensors": {key: reader.get_tensor(key).tolist() for key in reader.get_variable_to_shape_map()},
        "history": (last / "history.jsonl").read_text(),
        "scalars": scalars_in(folder),
        "table": (folder / "logs/epochs.csv").read_text(),
    }


def check(tmp_path_factory, workers, devices):
    def run(folder, cue=None):
        return run_workers("everything.py", folder, workers, every_steps=7, cue=cue, devices=devices)

    folder = tmp_path_factory.mktemp("calm")
    calm = kept(run(folder), folder)
    assert (calm["inexact"], calm["checkpoints"], calm["table"].count("\n")) == (None, str(STEPS), 4)
    assert [step for step, _ in calm["scalars"]["tensorboard", "drawn"]] == list(range(44, 52))
    assert {step for step, _ in calm["scalars"]["train", "batch_loss"]} >= set(range(2, 15, 2))

    def interrupted(cues):
        folder = tmp_path_factory.mktemp("interrupted")
        for step, rank, number in sorted(cues):
            # A stop may have carried the run past the next cue, in which case it just ends.
            ended = run(folder, (rank % workers, number, step))
            assert ended.code in (CODES[number], 0), ended.output
        assert kept(run(folder), folder) == calm

    return interrupted


def test_a_kill_between_checkpoints(tmp_path_factory):
    check(tmp_path_factory, 2, 1)([(11, 1, signal.SIGKILL)])


@pytest.mark.slow
def test_signals_before_a_validation_between_checkpoints_and_among_shards(tmp_path_factory):
    check(tmp_path_factory, 2, 1)([(4, 0, signal.SIGTERM), (11, 1, signal.SIGKILL), (18, 0, signal.SIGTERM)])


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("workers", "devices", "examples"), [(2, 1, 3), (3, 1, 1), (2, 2, 1)])
def test_signals_anywhere(tmp_path_factory, workers, devices, examples):
    interrupted = check(tmp_path_factory, workers, devices)
    # One in each half of the run. Hypothesis tries the first of each list first.
    cues = [
        st.tuples(st.sampled_from(steps), st.sampled_from([1, 0, 2]), st.sampled_from(signals))
        for steps, signals in ((range(24, 0, -1), [*CODES][::-1]), (range(46, 27, -1), [*CODES]))
    ]

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.tuples(*cues))
    def holds(cues):
        interrupted(cues)

    holds()
