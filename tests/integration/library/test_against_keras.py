"""Being the same every time is not enough: many workers must compute what plain Keras does."""

import pytest

from tests.workers import run_workers


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return run_workers("against_keras.py", tmp_path_factory.mktemp("plain"), 1, plain="yes")[0].result


@pytest.mark.parametrize(
    "workers", [2, pytest.param(1, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
)
def test_workers_match_one_process_and_draw_their_own_masks(workers, plain, tmp_path):
    results = [each.result for each in run_workers("against_keras.py", tmp_path, workers)]
    for result in results:
        assert result["weights"] == pytest.approx(plain["weights"], abs=1e-6)
        assert result["history"].keys() == plain["history"].keys()
        for name, values in plain["history"].items():
            assert result["history"][name] == pytest.approx(values, abs=1e-6)
    masks = [tuple(mask) for result in results for mask in result["masks"]]
    assert len(set(masks)) == 2 * workers
