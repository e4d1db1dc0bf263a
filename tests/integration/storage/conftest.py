import pytest

from keepstep_agent.storage.location import Location
from tests.runs import Run, new_bucket
from tests.servers import seaweedfs_server


@pytest.fixture(scope="package")
def seaweedfs(tmp_path_factory):
    with seaweedfs_server(tmp_path_factory.mktemp("weed")) as server:
        yield server, new_bucket(server)[0]


@pytest.fixture(params=["minio", "seaweedfs", "volume"])
def run(request, tmp_path):
    """An empty run in each kind of store."""
    if request.param == "minio":
        location = request.getfixturevalue("location")
    elif request.param == "seaweedfs":
        server, bucket = request.getfixturevalue("seaweedfs")
        url = f"s3://{bucket}/{tmp_path.name}"
        location = Location(url, server.endpoint, None, server.access_key, server.secret_key)
    else:
        location = Location("volume://runs/ns/run", mount=str(tmp_path))
    return Run(location, tmp_path / "pod")
