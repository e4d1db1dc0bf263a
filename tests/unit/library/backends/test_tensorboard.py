"""Each attempt's events begin at step 0, however long the run is by then."""

import json
import os
import signal

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from keepstep._backends.common import tensorboard
from keepstep._backends.tensorflow.tensorboard import Events as TensorFlows
from keepstep._core.reporting.events import EVENTS

LONG = tensorboard.LEAST_FOR_A_PROCESS


def begun(folder, steps, kind=tensorboard.Events):
    history = [json.dumps({"step": x, "metrics": {"loss": x / 2, "each": [1]}}) for x in range(steps)]
    (events := kind(folder)).begin_with(history)
    events.write(steps, {"loss": steps / 2})
    return events


def require_curve(folder, steps):
    first, *events = LegacyEventFileLoader(str(folder / EVENTS)).Load()
    found = [(each.step, x.tag, x.simple_value) for each in events for x in each.summary.value]
    assert (first.file_version, found) == ("brain.Event:2", [(x, "loss", x / 2) for x in range(steps + 1)])


@pytest.mark.parametrize("kind", [tensorboard.Events, TensorFlows])
def test_a_new_file_has_the_history_and_nothing_of_the_last(kind, tmp_path):
    for steps in (5, 3):
        begun(tmp_path, steps, kind).finish()
    require_curve(tmp_path, 3)


def test_a_long_history_is_written_by_another_process(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("keepstep._core.reporting.events.entries_in", pytest.fail)
        begun(tmp_path, LONG).finish()
    require_curve(tmp_path, LONG)


def test_nothing_is_lost_with_that_process(tmp_path):
    events = begun(tmp_path, LONG)
    os.kill(events._process.pid, signal.SIGKILL)
    events.finish()
    require_curve(tmp_path, LONG)


def test_it_ends_with_its_attempt(tmp_path):
    (earlier := begun(tmp_path, LONG)).abandon()
    begun(tmp_path, 3).finish()
    assert earlier._process.returncode is not None
    require_curve(tmp_path, 3)
