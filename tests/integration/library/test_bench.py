"""The library's benchmarks still run."""

import math

import pytest

from bench.case import Setting
from bench.catalog import CASES
from bench.measuring import judge, measure
from bench.servers import MINIO
from bench.sweeps.cases import DATASET

pytestmark = pytest.mark.slow


@pytest.fixture(scope="session", autouse=True)
def downloads():
    """Of the session, so that they are fetched before the network is cut off."""
    DATASET.install()
    MINIO.install()


@pytest.mark.parametrize(
    "name",
    [
        "save",
        "save-waiting",
        "save-frozen",
        "transfer",
        "fit-mlp",
        "fit-cnn",
        "embedding-adagrad",
        "shards-mlp",
        "torch-mlp",
        "sweep",
        "load-batches",
        "load-examples",
    ],
)
def test_a_case_yields_the_figures_of_its_targets(name, isolated, tmp_path, monkeypatch):
    if name.startswith("save"):  # it measures one device, whatever the variant
        monkeypatch.setenv("KEEPSTEP_PARAM_DEVICES", "1")
    if (
        name.startswith(("fit", "embedding", "shards", "torch")) and not isolated
    ):  # root in a container is not enough
        pytest.skip("Several workers need a network namespace of their own.")
    case = CASES[name]
    samples = measure(case, Setting(tmp_path, tiny=True), 1, lambda _: None)
    assert all(math.isfinite(judge(target, samples).value) for target in case.targets)
