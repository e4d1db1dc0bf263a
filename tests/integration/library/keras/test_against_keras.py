"""Being the same every time is not enough: many workers must compute what plain Keras does."""

from functools import cache

import pytest

from tests.repeats import repeats
from tests.workers import run_workers

SOME, ALL = "weights_and_clipping own_step", ""


@pytest.fixture(scope="module")
def with_plain_keras(tmp_path_factory):
    @cache
    def run(cases):
        folder = tmp_path_factory.mktemp("plain")
        return run_workers("against_keras.py", folder, 1, plain="yes", cases=cases).result

    return run


@pytest.mark.parametrize(
    ("workers", "devices", "cases"),
    [(2, 1, SOME), *repeats((2, 1, ALL), (1, 1, ALL), (3, 1, ALL), (1, 2, ALL), (2, 2, ALL))],
    ids={SOME: "some", ALL: "all"}.get,
)
def test_workers_match_one_process_and_draw_their_own_masks(
    workers, devices, cases, with_plain_keras, tmp_path
):
    plain = with_plain_keras(cases)
    ended = run_workers("against_keras.py", tmp_path, workers, devices=devices, cases=cases)
    results = [ended.of(f"worker-{rank}") for rank in range(workers)]
    for result in results:
        assert result["models"] == results[0]["models"]
        wrong = [
            (case, name, result["models"][case].get(name), values)
            for case, expected in plain["models"].items()
            for name, values in expected.items()
            if result["models"][case].get(name) != pytest.approx(values, rel=1e-6, abs=1e-6)
        ]
        assert wrong == []
        assert {case: set(each) for case, each in result["models"].items()} == {
            case: set(each) for case, each in plain["models"].items()
        }
    masks = [tuple(mask) for result in results for mask in result["masks"]]
    assert len(set(masks)) == 2 * workers * devices
