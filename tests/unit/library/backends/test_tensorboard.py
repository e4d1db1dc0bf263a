"""Each attempt's events begin at step 0, however long the run is by then."""

import json
import os
import signal
import subprocess
import sys

import pytest
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from keepstep._backends.common import tensorboard
from keepstep._backends.tensorflow.tensorboard import Events as TensorFlows
from keepstep._core.reporting.events import EVENTS

LONG = tensorboard.LEAST_FOR_A_PROCESS


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tensorboard"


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
def test_a_new_file_has_the_history_and_nothing_of_the_last(kind, folder):
    for steps in (5, 3):
        begun(folder, steps, kind).finish()
    require_curve(folder, 3)


def test_a_long_history_is_written_by_another_process(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("keepstep._core.reporting.events.entries_in", pytest.fail)
        begun(folder, LONG).finish()
    require_curve(folder, LONG)


def test_nothing_is_lost_with_that_process(folder):
    events = begun(folder, LONG)
    os.kill(events._earlier.process.pid, signal.SIGKILL)
    events.finish()
    require_curve(folder, LONG)


def test_it_ends_with_its_attempt(folder):
    (earlier := begun(folder, LONG)).abandon()
    begun(folder, 3).finish()
    assert earlier._earlier.process.returncode is not None
    require_curve(folder, 3)


def test_an_attempt_that_ends_before_that_process_leaves_the_last_ones_curve(folder):
    begun(folder, LONG).finish()
    begun(folder, LONG + 1).abandon()
    require_curve(folder, LONG)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "common"])
def test_a_folder_of_logs_is_not_taken_for_the_package(backend, folder):
    folder.mkdir()
    code = f"""
import importlib.machinery as machinery, sys
find = machinery.PathFinder.find_spec
machinery.PathFinder.find_spec = lambda x, path=None, _=None: find(x, ["."] if x == "tensorboard" else path)
import keepstep._backends.{backend}.backend
assert "keepstep._backends.common.tensorboard" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=folder.parent, check=True)
