import json
import signal
import sys

import numpy as np
import pytest

from bench.gpu.workload import BATCH_SIZES
from keepstep.protocol.folder import saved_checkpoints
from keepstep_client.standalone.drill import run_drill
from keepstep_client.standalone.processes import Shape
from tests.workers import run_workers

# NCCL refuses two workers on one GPU, unless it takes them for two hosts. It then uses sockets.
THROUGH_NCCL = {"KEEPSTEP_TEST_NCCL": "true", "NCCL_SOCKET_IFNAME": "lo", "NCCL_DEBUG": "VERSION"}


# Each of the drill's processes compiles the model anew, and JAX is slow at that for GPT-2.
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("model", BATCH_SIZES)
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_real_model_passes_the_drill(framework, model, monkeypatch):
    for name, value in THROUGH_NCCL.items():
        monkeypatch.setenv(name, value)
    size = f"--batch-size={BATCH_SIZES[model] // 4}"
    script = [sys.executable, "-m", f"bench.gpu.with_{framework}", model, size]
    verdict = run_drill([*script, "--deterministic", "--shards=4", "--saves", "--steps=9"], Shape(2), print)
    assert (
        verdict.message == "Identical: all 9 steps match after a SIGTERM and a SIGKILL, on 2 and 1 workers."
    )


def test_sums_through_nccl_have_the_bits_of_one_worker_also_after_a_kill(tmp_path):
    def train(folder, workers, **options):
        given = {"framework": "torch", "epochs": 3, "width": 20_000, "shards": 5}
        return run_workers(
            "any_framework.py", tmp_path / folder, workers, variables=THROUGH_NCCL, **given, **options
        )

    killed = train("run", 3, cue=(0, signal.SIGKILL, 6))
    assert "NCCL version" in killed.output
    assert saved_checkpoints(tmp_path / "run")[-1].name == "7", killed.output
    assert train("run", 2).result == train("calm", 1).result


def test_without_deterministic_kernels_a_run_is_not_exact(tmp_path):
    script = "import keepstep; list(keepstep.init(framework='torch').steps(1, state={'none': {}}))"
    (tmp_path / "script.py").write_text(script)
    assert run_workers(tmp_path / "script.py", tmp_path / "run", 1, forked=False).code == 0
    assert "deterministic=True" in json.loads((tmp_path / "run/1/run.json").read_text())["inexact"]


def test_a_gpu_adds_as_numpy_does_down_to_the_smallest_numbers():
    import jax.numpy as jnp
    import torch

    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=(2, 1 << 20)) * 10.0 ** rng.integers(-45, 3, 1 << 20)).astype(np.float32)
    assert (torch.tensor(a).cuda() + torch.tensor(b).cuda()).cpu().numpy().tobytes() == (a + b).tobytes()
    assert np.asarray(jnp.array(a) + jnp.array(b)).tobytes() == (a + b).tobytes()


def test_kernels_that_are_chosen_by_the_clock_are_not_exact(tmp_path):
    (tmp_path / "script.py").write_text(
        "import keepstep, torch\n"
        "run = keepstep.init(framework='torch', deterministic=True)\n"
        "torch.backends.cudnn.benchmark = True\n"
        "list(run.steps(1, state={'none': {}}))"
    )
    assert run_workers(tmp_path / "script.py", tmp_path / "run", 1, forked=False).code == 0
    assert "cudnn.benchmark" in json.loads((tmp_path / "run/1/run.json").read_text())["inexact"]
