import pytest

from tests.browsing import MARKUP, browser, page  # noqa: F401
from tests.workers import run_workers


@pytest.fixture(scope="session")
def runs(tmp_path_factory):
    """A folder of real runs. `diverged` logs NaN from step 61, and a metric whose name is markup."""
    folder = tmp_path_factory.mktemp("runs")
    parameters = {"calm": {"steps": 1000, "rate": 0.005}, "diverged": {"nan_from": 61, "metric": MARKUP}}
    for name, own in parameters.items():
        ended = run_workers("descends.py", folder / name, 1, 40, forked=False, **own)
        assert ended.code == 0, ended.output
    return folder
