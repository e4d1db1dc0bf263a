"""The operator's benchmarks still run, and a job costs no more writes than it must."""

from contextlib import nullcontext

import pytest

from bench.case import OURS, Setting
from bench.catalog import CASES
from bench.measuring import judge, measure
from bench.operator_scale import cluster, resize
from bench.operator_scale.sides import WRITES
from bench.servers import api_server
from keepstep_operator.runtime.reconcile.jobs import LARGE_JOB_PODS
from tests.repeats import repeats


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with api_server(tmp_path_factory.mktemp("api")) as server:
        yield server


# The status, the Service and each pod.
@pytest.mark.parametrize(
    ("name", "writes"), [("many-jobs", [2 + 4]), *repeats(("large-job", [2 + 32]), ("growth", None))]
)
def test_a_case_runs(server, monkeypatch, tmp_path, name, writes):
    # A server for each side would take most of the time, and only timings need one.
    monkeypatch.setattr(cluster, "api_server", lambda _: nullcontext(server))
    samples = measure(CASES[name], Setting(tmp_path, tiny=True), 1, print)
    assert all(judge(target, samples).value > 0 for target in CASES[name].targets)
    assert samples[OURS].get(WRITES) == writes


@pytest.mark.parametrize(("notice", "rounds"), [(True, 3), *repeats((False, 2))])
def test_a_resize_costs_a_request_a_pod_for_each_step_and_no_write_or_pass(
    server, monkeypatch, notice, rounds
):
    monkeypatch.setattr(cluster, "api_server", lambda _: nullcontext(server))
    pods = LARGE_JOB_PODS + 20
    with resize.shrinking_jobs({OURS: pods}, notice=notice) as sides:
        figures = sides[OURS]()
    assert figures[resize.WRITES] < pods / 4
    assert figures[resize.PASSES] < pods / 4
    assert figures[resize.REQUESTS] < rounds + 0.5
