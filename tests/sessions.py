"""The library in the test's own process."""

import signal

import keras
import pytest

from keepstep import Run
from keepstep._training.reporter import Reporter
from keepstep._training.session import Session
from keepstep._training.settings import Options, Settings
from keepstep._training.team import Team
from keepstep._training.upstream.core import seed_random_operations, watch_datasets


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Makes the run that a new process would get, without `init`, which takes over the whole process."""

    def new_run(**options):
        seed_random_operations(None)
        watch_datasets(None)
        settings = Settings.from_environment(Options(**{"checkpoint_every_steps": 2, **options}))
        return Run(Session(settings, Team.join(settings.place, settings.options), Reporter(None)))

    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path))
    handler = signal.getsignal(signal.SIGTERM)
    yield new_run
    seed_random_operations(None)
    watch_datasets(None)
    signal.signal(signal.SIGTERM, handler)


class CrashError(Exception):
    pass


def crashing_at(tick):
    """A function that raises when it has been called so many times before."""
    countdown = iter(range(tick, -1, -1))

    def count():
        if next(countdown) == 0:
            raise CrashError

    return count


needs_new_keras = pytest.mark.skipif(
    tuple(map(int, keras.__version__.split(".")[:2])) < (3, 16), reason="Keras 3.12 and earlier raise here"
)
