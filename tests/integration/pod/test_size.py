"""The agent's memory does not grow with the checkpoint. Run with -s to see the figures."""

import re
import shutil
import time
from pathlib import Path

import pytest

from bench.servers import minio_server
from keepstep_agent.storage.location import Location
from tests.repeats import repeats
from tests.runs import new_bucket
from tests.waiting import eventually


def peak_megabytes(pod):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pod.agent.pid}/status").read_text())[1]) / 1000


@pytest.fixture(autouse=True)
def _frees_the_disk(tmp_path):
    """It is set up before the pods, and so removes their files only when they have ended."""
    yield
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize("megabytes", [200, *repeats(400, 4000)])
def test_the_agent_streams(new_pod, tmp_path, megabytes):
    with minio_server(tmp_path / "minio") as minio:
        url = f"s3://{new_bucket(minio)[0]}/run"
        location = Location(url, minio.endpoint, None, minio.access_key, minio.secret_key)
        first = new_pod(location)
        (draft := first.folder.outbox / ".draft").mkdir()
        with (draft / "weights").open("wb") as weights:
            weights.truncate(megabytes * 10**6)
        began = time.monotonic()
        draft.rename(first.folder.outbox / "1")
        eventually(lambda: first.folder.report().checkpoint, seconds=400)
        committed = time.monotonic()
        second = new_pod(location)
        eventually(lambda: second.folder.report().resumed_step, seconds=400)
        restored = time.monotonic()
    up, down = peak_megabytes(first), peak_megabytes(second)
    print(
        f"commit {committed - began:.1f} s, {up:.0f} MB; restore {restored - committed:.1f} s, {down:.0f} MB"
    )
    assert (second.folder.restored / "weights").stat().st_size == megabytes * 10**6
    assert max(up, down) < 150
