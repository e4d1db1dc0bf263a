import gc
import os

import pytest

from keepstep_client.errors import MissingPrerequisiteError

# The clouds' libraries look for a metadata server, and some read these at their import. Nothing listens on
# this port, and the processes that tests start inherit it.
_NOWHERE = "127.0.0.1:1"
os.environ.update(
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST=_NOWHERE,
    GCE_METADATA_ROOT=_NOWHERE,
    GCE_METADATA_IP=_NOWHERE,
    AWS_EC2_METADATA_DISABLED="true",
    AWS_EC2_METADATA_SERVICE_ENDPOINT=f"http://{_NOWHERE}",
    AZURE_POD_IDENTITY_AUTHORITY_HOST=f"http://{_NOWHERE}",
)
# Collecting garbage less often saves time, in Python and in the programs that are written in Go.
gc.set_threshold(100_000)
os.environ["GOGC"] = "400"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_what_cannot_run())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_what_cannot_run())


def _skipping_what_cannot_run():
    """A test that needs what this machine cannot have is skipped with the reason. With CI set, it fails."""
    try:
        return (yield)
    except MissingPrerequisiteError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
