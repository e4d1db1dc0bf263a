"""A model that was not built in the strategy's scope."""

import pytest

from tests.workers import run_workers


@pytest.mark.slow
@pytest.mark.parametrize(("outside", "key"), [("model", "model/0"), ("compile", "model/metrics/0")])
def test_several_workers_refuse_it_with_the_cure(outside, key, tmp_path):
    ended = run_workers("forgets_the_scope.py", tmp_path, 2, outside=outside)
    assert ended.code == 1
    assert f"ValueError: {key} (" in ended.output
    assert "inside `with run.strategy.scope():`. Build and compile a model there." in ended.output
