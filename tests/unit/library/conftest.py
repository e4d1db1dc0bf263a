import signal

import pytest

from keepstep import Run
from keepstep._training.reporter import Reporter
from keepstep._training.session import Session
from keepstep._training.settings import Settings
from keepstep._training.team import Team


@pytest.fixture
def restart(tmp_path, monkeypatch):
    """Makes the run that a new process would get, without `init`, which takes over the whole process."""
    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_DIR", str(tmp_path))
    monkeypatch.setenv("KEEPSTEP_CHECKPOINT_EVERY_STEPS", "2")
    handler = signal.getsignal(signal.SIGTERM)
    yield lambda seed=0: Run(Session(Settings.from_environment(), Team.join(0, 1), Reporter(None), seed))
    signal.signal(signal.SIGTERM, handler)
