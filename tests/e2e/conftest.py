import os

import pytest

from keepstep_client import local
from keepstep_client.errors import MissingPrerequisiteError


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
