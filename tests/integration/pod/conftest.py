import uuid

import pytest
from minio import Minio

from keepstep_agent.config import StoreConfig
from tests.integration.pod.pod import Pod
from tests.servers import minio_server


@pytest.fixture(scope="package")
def minio(tmp_path_factory):
    with minio_server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def bucket(minio):
    """A new bucket's name, and a client for going behind the agent's back."""
    address = minio.endpoint.removeprefix("http://")
    client = Minio(address, access_key=minio.access_key, secret_key=minio.secret_key, secure=False)
    name = f"test-{uuid.uuid4().hex}"
    client.make_bucket(name)
    return name, client


@pytest.fixture
def store_config(minio, bucket):
    return StoreConfig(f"s3://{bucket[0]}/run", minio.endpoint, None, minio.access_key, minio.secret_key)


@pytest.fixture
def new_pod(store_config, tmp_path):
    pods = []

    def make(store=store_config, attempt=None, **options):
        pods.append(Pod(tmp_path / f"pod-{len(pods)}", store, attempt or len(pods) + 1, **options))
        return pods[-1]

    yield make
    for process in (process for pod in pods for process in pod.processes):
        process.kill()
        process.wait()
