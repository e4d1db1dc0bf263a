"""The operator's benchmarks still run, and a job costs no more writes than it must."""

from contextlib import nullcontext

import pytest

from bench.case import OURS, Setting
from bench.catalog import CASES
from bench.measuring import judge, measure
from bench.operator_scale import cluster, resize
from bench.operator_scale.cases import KILLED
from bench.operator_scale.sides import WRITES
from bench.servers import api_server
from keepstep_operator.runtime.reconcile.jobs import LARGE_JOB_PODS

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as server:
        yield server


# The status, the Service and each pod.
@pytest.mark.parametrize(
    ("name", "writes"), [("many-jobs", [2 + 4]), ("large-job", [2 + 32]), ("growth", None)]
)
def test_a_case_runs(server, monkeypatch, tmp_path, name, writes):
    # A server for each side would take most of the time, and only timings need one.
    monkeypatch.setattr(cluster, "api_server", lambda _: nullcontext(server))
    samples = measure(CASES[name], Setting(tmp_path, tiny=True), 1, print)
    assert all(judge(target, samples).value > 0 for target in CASES[name].targets)
    assert samples[OURS].get(WRITES) == writes


def test_a_resize_costs_one_request_to_each_pod_for_each_step_and_no_write_or_pass(
    server, monkeypatch, tmp_path
):
    monkeypatch.setattr(cluster, "api_server", lambda _: nullcontext(server))
    samples = measure(CASES["resize"], Setting(tmp_path, tiny=True), 1, print)
    for side, steps in ((OURS, 3), (KILLED, 2)):
        figures = {name: value for name, (value,) in samples[side].items()}
        assert max(figures[resize.WRITES], figures[resize.PASSES]) < LARGE_JOB_PODS / 4
        assert round(figures[resize.REQUESTS]) == steps
