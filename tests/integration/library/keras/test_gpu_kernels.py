"""An operation without a GPU kernel would take each step through the host, or fail to be placed."""

import pytest
import tensorflow as tf

from tests.workers import run_workers


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow registers no GPU kernels")
@pytest.mark.parametrize(
    ("workers", "devices", "scope"),
    [(2, 1, "usual"), *(pytest.param(*each, "all", marks=pytest.mark.slow) for each in ((2, 1), (1, 2)))],
)
def test_every_operation_of_a_step_has_a_gpu_kernel(tmp_path, workers, devices, scope):
    result = run_workers("gpu_kernels.py", tmp_path, workers, devices=devices, scope=scope).result
    assert result["lacking"] == []
    assert not result["strings_run_on_a_gpu"]
    assert {"boundary", "calls", "collective", "graph"} <= set(result["modules"])
    assert {"Bitcast", "While"} <= set(result["operations"])
    if workers > 1:
        assert ("undo" in result["modules"], "CollectiveReduceV2" in result["operations"]) == (True, True)
