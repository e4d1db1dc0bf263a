import itertools
from dataclasses import replace

import pytest

from bench.servers import free_ports
from keepstep.protocol.frameworks import default_variables
from keepstep_agent.storage.location import Location
from tests.integration.pod.pod import Pod


@pytest.fixture
def on_volume(tmp_path):
    """A run there spares each agent the import of a cloud's library."""
    (mount := tmp_path / "store").mkdir()
    return Location("volume://runs/ns/run", mount=str(mount))


@pytest.fixture
def new_pod(on_volume, tmp_path):
    pods = []

    def make(store=on_volume, attempt=None, **options):
        pods.append(Pod(tmp_path / f"pod-{len(pods)}", store, attempt or len(pods) + 1, **options))
        return pods[-1]

    yield make
    for pod in pods:
        pod.close()


@pytest.fixture
def proxied(location, proxy):
    return replace(location, endpoint=proxy.endpoint)


@pytest.fixture
def new_group(new_pod):
    """The pods of the next attempt of a PyTorch or JAX job. They share no folder."""
    attempts = itertools.count(1)

    def make(framework="PyTorch", size=2, gpus=0):
        attempt, env = next(attempts), {"KEEPSTEP_FRAMEWORK": framework}
        workers = [f"127.0.0.1:{port}" for port in free_ports(size)]
        pods = [new_pod(attempt=attempt, index=index, env=env, workers=workers) for index in range(size)]
        for pod in pods:
            pod.env |= {**env, **default_variables(framework, gpus), "OMP_NUM_THREADS": "1"}
        return pods

    return make
