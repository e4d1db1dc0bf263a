import os

import pytest

from keepstep_client import local
from keepstep_client.errors import MissingPrerequisiteError
from tests.kubectl import TEST_LABEL, Kubectl


@pytest.fixture(scope="session")
def cluster():
    """The environment in which kubectl and helm reach the local cluster.

    A cluster that was running already is brought up to date, and left running.
    """
    was_up = local.is_up()
    try:
        yield {**os.environ, **local.up(print)}
    except MissingPrerequisiteError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))
    finally:
        if not was_up:
            local.down()


@pytest.fixture(scope="module")
def kubectl(cluster):
    """Removes the jobs that tests made, those of an earlier run that was cut off too."""
    kubectl = Kubectl(cluster)
    remove = ("delete", "trainingjobs", "--selector", TEST_LABEL, "--cascade=foreground")
    kubectl(*remove)
    yield kubectl
    kubectl(*remove)
