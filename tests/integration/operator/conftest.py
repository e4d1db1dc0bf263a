from contextlib import ExitStack, closing
from pathlib import Path
from secrets import token_hex

import pytest

from bench.servers import api_server
from tests.integration.operator.admin import Admin
from tests.integration.operator.sites import Site
from tests.waiting import eventually


@pytest.fixture(scope="package")
def kubectl(tmp_path_factory):
    """A real API server with the CRD, and no nodes."""
    with api_server(tmp_path_factory.mktemp("api")) as server:
        kubectl = Admin(server.env)
        kubectl("apply", "-f", str(Path(__file__).parents[3] / "crds"))
        eventually(lambda: kubectl.attempt("get", "tj,tsw").returncode == 0)
        yield kubectl


@pytest.fixture
def new_site(kubectl, tmp_path_factory):
    """Each serves its own namespace alone, unless the values say otherwise."""
    with ExitStack() as sites:

        def install(*values, namespace=None):
            site = Site(kubectl, tmp_path_factory.mktemp("site"), namespace or f"n{token_hex(4)}", *values)
            return sites.enter_context(closing(site))

        yield install


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture(scope="package")
def _shared_site(kubectl, tmp_path_factory):
    with closing(Site(kubectl, tmp_path_factory.mktemp("site"), "shared")) as site:
        operator = site.operator()
        eventually(lambda: operator.metric("keepstep_operator_watch_up", resource="nodes"))
        yield site


@pytest.fixture
def served(_shared_site):
    """An empty site whose operator runs already, for a test that neither stops nor inspects it."""
    yield _shared_site
    _shared_site("delete", "trainingjobs", "--all")
    # In place of the garbage collector.
    _shared_site("delete", "pods,services,configmaps", "--all", "--force", "--wait=false")
