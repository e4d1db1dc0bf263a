"""The recovery benchmarks still run, and redo no more steps than they promise. Their times are not judged."""

import pytest

from bench.case import OURS, Setting
from bench.catalog import CASES
from bench.elastic import cases as elastic
from bench.elastic import replay
from bench.recovery import cases, real_models
from bench.recovery.trials import STOCK

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("case", "side", "most"),
    [
        (cases.EVICTION, OURS, 0),
        (cases.KILL, OURS, 1),
        (cases.KILL, STOCK, 11),
        (cases.EVICTION, STOCK, 0),
        (cases.NO_SPARE, OURS, 0),
        (cases.LARGE_STATE, OURS, 0),
        (elastic.SHRINK, OURS, 0),
        (elastic.SHRINK, STOCK, 0),
        (elastic.SHRINK_KILL, OURS, 0),
        (elastic.JOIN, OURS, 0),
        (elastic.JOIN, elastic.FIXED, 0),
    ],
    ids=lambda each: getattr(each, "name", each),
)
def test_steps_redone(cluster, tmp_path, case, side, most):
    with case.prepare(Setting(tmp_path, tiny=True)) as sides:
        assert sides[side]()[cases.REDONE] <= most


@pytest.mark.parametrize("name", ["resnet", "torch-resnet", "long-run"])
def test_a_real_model_is_paused_three_times_and_redoes_no_step(cluster, tmp_path, name):
    with CASES[name].prepare(Setting(tmp_path, tiny=True)) as sides:
        figures = sides[OURS]()
    assert figures[cases.REDONE] == 0
    assert min(figures[each] for each in (real_models.EVICTION, real_models.JOIN, real_models.KILL)) > 0


def test_all_three_jobs_of_the_goodput_case_make_headway(cluster, tmp_path):
    with cases.GOODPUT_UNDER_EVICTIONS.prepare(Setting(tmp_path, tiny=True)) as sides:
        made = {side: measure()[cases.GOODPUT] for side, measure in sides.items()}
    assert 0 < made[STOCK] < min(made[cases.CALM], made[OURS])


def test_in_a_replay_the_elastic_job_gets_further_and_has_the_calm_bits(cluster, tmp_path):
    with replay.SPOT_REPLAY.prepare(Setting(tmp_path, tiny=True)) as sides:
        ours, fixed = sides[OURS](), sides[elastic.FIXED]()
    assert (ours[replay.SAME_BITS], ours[cases.REDONE]) == (1, 0)
    assert fixed[replay.SHARE] < ours[replay.SHARE]
    assert "Machines on offer" in (tmp_path / replay.CHART).read_text()
