"""A model that was not built in the strategy's scope."""

import pytest

from tests.workers import run_workers


@pytest.mark.slow
def test_several_workers_refuse_it_with_the_cure(tmp_path):
    ended = run_workers("forgets_the_scope.py", tmp_path, 2)
    assert ended.code == 1
    assert "ValueError: Build and compile the model inside `with run.strategy.scope():`." in ended.output
