"""PyTorch and JAX scripts that never import keepstep, in two pods that share no folder."""

import gzip
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest
from keepstep_client import assets
from tests.command import Keepstep
from tests.isolation import isolated  # noqa: F401
from tests.repeats import repeats
from tests.waiting import eventually

PYTHON, TORCHRUN = (sys.executable,), (sys.executable, "-m", "torch.distributed.run")
SUMS = {
    "PyTorch": """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1))
print(f"rank {dist.get_rank()} has {total}")
dist.destroy_process_group()
""",
    "JAX": """
import jax
from jax.experimental.multihost_utils import process_allgather
jax.distributed.initialize()
print(f"rank {jax.process_index()} has {process_allgather(jax.process_index() + 1).sum()}")
""",
}


@pytest.fixture(autouse=True)
def _own_network(isolated):  # noqa: F811
    if not isolated:
        pytest.skip("needs a network of its own")


@pytest.mark.parametrize("framework", ["JAX", *repeats("PyTorch")])
def test_python_finds_its_peers(new_group, framework):
    pods = [pod.launch(*PYTHON, "-c", SUMS[framework]) for pod in new_group(framework)]
    for rank, (code, report) in enumerate(pod.ended() for pod in pods):
        assert (code, f"rank {rank} has 3" in report.log_tail) == (0, True), report.log_tail


@pytest.mark.parametrize("framework", repeats(*SUMS))
def test_it_does_so_under_keepstep_run_where_an_evaluator_is_alone(framework, tmp_path):
    (script := tmp_path / "train.py").write_text(SUMS[framework])
    said = Keepstep(os.environ)("run", "--framework", framework.lower(), "--workers=2", "--evaluator", script)
    expected = ["[evaluator-0] rank 0 has 1", "[worker-0] rank 0 has 3", "[worker-1] rank 1 has 3"]
    assert sorted(line for line in said.splitlines() if " has " in line) == expected


IGNORES_SIGTERM = """
import os, signal, time
def note(text): open("{KEEPSTEP_POD_DIR}/rank-{RANK}".format(**os.environ), "a").write(text)
signal.signal(signal.SIGTERM, lambda *_: note(" told"))
note(f"{os.getpid()} {os.environ['WORLD_SIZE']}")
time.sleep(120)
"""


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except FileNotFoundError:
        return False


def test_torchrun_starts_a_process_for_each_gpu_and_none_outlives_a_stop(new_group, tmp_path):
    (script := tmp_path / "train.py").write_text(IGNORES_SIGTERM)
    pods = [pod.launch(*TORCHRUN, script) for pod in new_group(gpus=2)]
    notes = [pods[rank // 2].path / f"rank-{rank}" for rank in range(4)]
    eventually(lambda: all(each.exists() and each.read_text() for each in notes), seconds=120)
    for pod in pods:
        pod.assign("Stop", grace_seconds=2)
    assert [pod.ended()[1].outcome for pod in pods] == ["Stopped"] * 2
    for pid, *rest in (each.read_text().split() for each in notes):
        assert rest == ["4", "told"]
        eventually(lambda pid=pid: not is_running(pid), seconds=10)


@pytest.mark.slow
def test_the_last_line_of_a_failed_torchrun_is_its_childs_error(new_group, tmp_path):
    (script := tmp_path / "train.py").write_text("raise KeyError('labels')")
    (pod,) = new_group(size=1)
    code, report = pod.launch(*TORCHRUN, script).ended()
    assert (code, report.outcome) == (1, "Failed")
    assert report.log_tail.endswith("torchrun's local rank 0 exited with code 1: KeyError: 'labels'\n")


@pytest.fixture
def start(new_group, tmp_path):
    """Starts an attempt of an example."""
    draw = np.random.default_rng(0).integers
    for name, size, most in (("images-idx3", 16 + 500 * 784, 256), ("labels-idx1", 8 + 500, 10)):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(draw(most, size=size, dtype="u1")))

    def start(program, example, gpus, **parameters):
        pods = new_group("JAX" if "jax" in example else "PyTorch", gpus=gpus)
        for pod in pods:
            texts = {"data": tmp_path, **parameters}
            pod.env |= {f"KEEPSTEP_PARAM_{name.upper()}": str(value) for name, value in texts.items()}
            pod.launch(*program, assets.path(f"examples/{example}"))
        return pods

    return start


def logs_of(pods):
    endings = [pod.ended() for pod in pods]
    logs = "".join(pod.folder.log.read_text() for pod in pods)
    assert [(code, report.warning) for code, report in endings] == [(0, None)] * len(pods), logs
    return logs


@pytest.mark.parametrize(
    ("program", "example", "gpus", "others"),
    repeats(
        (PYTHON, "torch/ddp.py", 0, "step-{}/__1_0.distcp"),
        (TORCHRUN, "torch/ddp.py", 2, "step-{}/__3_0.distcp"),
        (PYTHON, "torch/hugging_face.py", 0, "checkpoint-{}/rng_state_1.pth"),
        (TORCHRUN, "torch/hugging_face.py", 2, "checkpoint-{}/rng_state_3.pth"),
        (PYTHON, "jax-flax/with_orbax.py", 0, "{}/default/ocdbt.process_1/manifest.ocdbt"),
    ),
    ids=["dcp", "dcp under torchrun", "trainer", "trainer under torchrun", "orbax"],
)
def test_a_stopped_example_ends_as_an_uninterrupted_one(start, on_volume, program, example, gpus, others):
    # It does not finish, however slow the store is.
    first = start(program, example, gpus, steps=10**6, pause=0.1 if "hugging" in example else 0.02)
    committed = eventually(lambda: step_of(first[0]) >= 50 and step_of(first[0]), seconds=300)
    for pod in first:
        pod.assign("Stop")
    assert [pod.ended()[1].stored for pod in first] == [True] * 2
    # These two save on a SIGTERM.
    assert step_of(first[0]) >= committed + ("hugging" not in example)

    steps = step_of(first[0]) + 70
    logs = logs_of(second := start(program, example, gpus, steps=steps))
    assert re.findall("Resuming at step ([0-9]+)", logs) == [str(step_of(first[0]))] * 2 * (gpus or 1)
    store, report = open_store(on_volume), second[0].ended()[1]
    for folder in (report.outputs["model"], f"checkpoints/{report.checkpoint}"):
        assert f"mirror/{others.format(steps)}" in [each.path for each in read_manifest(store, folder).files]

    if not gpus:  # among more than two ranks, the order of a sum is not fixed
        store.remove_folder("checkpoints")
        store.remove_folder("writers")
        (calm,) = set(
            re.findall("Final state: [0-9a-f]+", logs_of(start(program, example, gpus, steps=steps)))
        )
        assert re.findall("Final state: [0-9a-f]+", logs) == [calm] * 2


def step_of(pod):
    return int((pod.folder.report().checkpoint or "0-0").partition("-")[2])


@pytest.mark.slow
def test_orbax_that_expects_a_shared_disk_is_told_what_to_change(new_group):
    code = """
import os, jax, numpy as np, orbax.checkpoint as ocp
jax.distributed.initialize()
split = jax.NamedSharding(jax.sharding.Mesh(np.array(jax.devices()), ["x"]), jax.P("x"))
with ocp.CheckpointManager(os.environ["KEEPSTEP_CHECKPOINT_DIR"]) as manager:
    state = {"w": jax.make_array_from_process_local_data(split, np.ones(4))}
    manager.save(1, args=ocp.args.StandardSave(state))
"""
    leader, other = (pod.launch(*PYTHON, "-c", code) for pod in new_group("JAX"))
    assert "primary_host=None" in eventually(lambda: other.folder.report().storage_error, seconds=120)
    assert leader.folder.report().checkpoint is None
