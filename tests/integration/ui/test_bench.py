"""The page's benchmarks still run."""

import pytest

from bench.case import Setting
from bench.measuring import judge, measure
from bench.page.cases import PAGE_CURVES, PAGE_JOBS


@pytest.mark.slow
@pytest.mark.parametrize("case", [PAGE_JOBS, PAGE_CURVES], ids=lambda each: each.name)
def test_a_case_yields_the_figures_of_its_targets(case, tmp_path):
    samples = measure(case, Setting(tmp_path, tiny=True), 1, print)
    assert all(judge(target, samples).value > 0 for target in case.targets)
