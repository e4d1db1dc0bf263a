import os
import signal

import pytest

from keepstep import Run, _frameworks
from keepstep._core.cluster.shutdown import Shutdown
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.session import Session
from keepstep._core.settings import Options, Settings


@pytest.fixture
def restart(tmp_path, monkeypatch, request):
    """Makes the run that a new process would get, for the test module's `FRAMEWORK`."""
    backends = []

    def new_run(**options):
        for each in backends:
            each.leave_stage()
        settings = Settings.from_environment(Options(**{"framework": request.module.FRAMEWORK, **options}))
        progress = ProgressReporter(None)
        shutdown = Shutdown(None, progress)
        backend = _frameworks.module(settings.options.framework, "backend").BACKEND
        backends.append(backend.join(settings, progress, shutdown))
        return Run(Session(settings, backends[-1], progress, shutdown))

    monkeypatch.setattr("os.environ", {**os.environ, "KEEPSTEP_CHECKPOINT_DIR": str(tmp_path)})
    monkeypatch.setattr("os.register_at_fork", lambda **_: None)
    handler = signal.getsignal(signal.SIGTERM)
    yield new_run
    for each in backends:
        each.leave_stage()
    signal.signal(signal.SIGTERM, handler)
