from pathlib import Path

import pytest

from tests.kubectl import Kubectl
from tests.servers import api_server
from tests.waiting import eventually


@pytest.fixture(scope="package")
def kubectl(tmp_path_factory):
    """A real API server with the CRD, and no nodes."""
    with api_server(tmp_path_factory.mktemp("api")) as server:
        kubectl = Kubectl(server.env)
        kubectl("apply", "-f", str(Path(__file__).parents[3] / "crds"))
        eventually(lambda: kubectl.attempt("get", "tj").returncode == 0)
        yield kubectl
