"""The agent and the launcher as processes, on Google's and Azure's stores."""

import subprocess
import sys
from dataclasses import replace

import pytest

from tests.integration.pod.pod import Pod, variables_for
from tests.integration.pod.test_size import peak_megabytes
from tests.integration.storage.test_proof import LOCKED
from tests.runs import Run, in_buckets
from tests.waiting import eventually


@pytest.fixture
def new_pod(tmp_path):
    pods = []

    def make(location, **options):
        pods.append(Pod(tmp_path / f"pod-{len(pods)}", location, len(pods) + 1, **options))
        return pods[-1]

    yield make
    for pod in pods:
        pod.close()


@in_buckets("gcs", "azurite")
def test_a_job_warm_starts_from_s3_prunes_and_resumes(new_pod, place, run, in_minio, tmp_path):
    source = Run(in_minio, tmp_path / "source").commit(1, 7)
    env = {"KEEPSTEP_KEEP_LAST": "1", **variables_for(in_minio, "SOURCE_")}
    code, report = new_pod(place, env=env).launch_code('announce("Exited"); commit(1); commit(2)').ended()
    assert (code, report.warm_start, report.warning, run.steps()) == (0, str(source), None, [2])
    assert new_pod(place, env=env).launch_code('announce("Exited")').ended()[1].resumed_step == 2


@in_buckets("gcs")
def test_a_long_history_is_sent_once_for_each_of_its_two_copies(new_pod, place, gate, run):
    code = """
announce("Exited")
for step in range(1, 6):
    (draft := folder.outbox / ".draft").mkdir()
    (draft / "history.jsonl").write_text("a" * 10_000_000 + "b" * step)
    draft.rename(folder.outbox / str(step))
    while (folder.outbox / str(step)).exists(): pause()
"""
    pod = new_pod(replace(place, endpoint=gate.endpoint), env={"KEEPSTEP_KEEP_LAST": "2"})
    history = pod.launch_code(code).ended()[1].outputs["history"]
    assert (run.steps(), sum(gate.received) // 10_000_000) == ([4, 5], 2)
    assert run.store.read(history) == b"a" * 10_000_000 + b"bbbbb"


@in_buckets("gcs")
def test_events_that_cannot_be_replaced_do_not_hold_the_job_back(new_pod, place, gate):
    write = "(folder.tensorboard / 'events').write_text"
    code = f"folder.tensorboard.mkdir(exist_ok=True); {write}('one'); wait_for('go'); {write}('one, two')"
    pod = new_pod(replace(place, endpoint=gate.endpoint)).launch_code(code)
    eventually(lambda: "tensorboard" in pod.folder.report().outputs)
    gate.spoil(LOCKED["gs"], "POST")
    (pod.folder.path / "go").touch()
    code, report = pod.ended()
    assert (code, "events end early" in report.warning) == (0, True)


@pytest.mark.parametrize(
    ("url", "libraries"),
    [("s3://a/b", "minio"), ("gs://a/b", "google.cloud.storage"), ("az://a/b", "azure.core"), ("/a", "")],
)
def test_only_the_runs_own_library_is_imported(url, libraries):
    code = f"""
import sys, keepstep_agent.__main__
from keepstep_agent.storage import Location, open_store
open_store(Location({url!r}))
print(*(each for each in ("minio", "google.cloud.storage", "azure.core") if each in sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == libraries


@pytest.mark.slow
@in_buckets("minio", "gcs", "azurite")
def test_the_agents_memory_is_small_with_each_library(new_pod, place):
    """Run with -s to see the figures."""
    first = new_pod(place)
    (draft := first.folder.outbox / ".draft").mkdir()
    with (draft / "weights").open("wb") as weights:
        weights.truncate(200 * 10**6)
    draft.rename(first.folder.outbox / "1")
    eventually(lambda: first.folder.report().checkpoint, seconds=400)
    second = new_pod(place)
    eventually(lambda: second.folder.report().resumed_step, seconds=400)
    up, down = peak_megabytes(first), peak_megabytes(second)
    print(f"{place.scheme}: commit {up:.0f} MB, restore {down:.0f} MB")
    assert max(up, down) < 110
