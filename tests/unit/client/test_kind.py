"""The kind back end's commands, as stand-ins for its programs record them."""

import os

import pytest
import yaml

from keepstep_client import assets, local
from keepstep_client.local import cache, kind, programs

DOCKER = """
case $1 in
    image) echo sha256:0123456789abcdef ;;
    inspect) test -e "$STATE/created" && echo true && echo true ;;
    build) test -f "${2#--file=}" ;;
esac
"""
KIND = """
case $1 in
    create) touch "$STATE/created" "${4#--kubeconfig=}" ;;
    delete) rm -f "$STATE/created" ;;
esac
"""


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Returns the command lines run so far that start with some words."""
    folder, log = programs.CLIENTS.folder / "bin", tmp_path / "calls"
    cache.filled_once(programs.CLIENTS.folder, lambda _: None)
    for name, script in {"docker": DOCKER, "kind": KIND, "kubectl": "", "helm": ""}.items():
        cache.write(folder / name, f'#!/bin/sh\necho {name} "$@" >>"$STATE/calls"\n{script}', mode=0o700)
    monkeypatch.setenv("STATE", str(tmp_path))
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    return lambda start: [line for line in log.read_text().splitlines() if line.startswith(start)]


def test_up_builds_creates_loads_and_installs(calls):
    exports = local.up(print)

    config = assets.path("kind-config.yaml")
    assert calls("kind create") == [
        f"kind create cluster --config={config} --kubeconfig={exports['KUBECONFIG']} --name=keepstep"
    ]
    assert [line.split()[3] for line in calls("docker build")] == [
        "--tag=keepstep/operator:dev",
        "--tag=keepstep/worker:dev",
    ]
    assert calls("kind load") == [
        "kind load docker-image keepstep/operator:dev keepstep/operator:dev-0123456789ab keepstep/worker:dev"
        " --name=keepstep"
    ]
    assert "image.tag=dev-0123456789ab,minio.enabled=true" in calls("helm upgrade --install keepstep")[0]
    assert calls("kubectl patch nodes keepstep-control-plane keepstep-worker --subresource=status")
    assert local.environment() == exports


def test_up_again_keeps_the_cluster(calls):
    local.up(print)
    local.up(print)
    assert (len(calls("kind create")), len(calls("kind delete")), len(calls("kind load"))) == (1, 0, 2)


def test_up_replaces_a_cluster_whose_containers_have_stopped(calls, tmp_path):
    local.up(print)
    (tmp_path / "created").unlink()
    assert not local.is_up()
    local.up(print)
    assert (len(calls("kind create")), len(calls("kind delete"))) == (2, 1)


def test_down_leaves_the_users_kubeconfig_alone(calls):
    exports = local.up(print)
    local.down()
    assert calls("kind delete") == [
        f"kind delete cluster --kubeconfig={exports['KUBECONFIG']} --name=keepstep"
    ]
    assert not local.is_up()
    assert not cache.cluster_folder().exists()


def test_a_docker_client_without_an_engine_is_not_enough(calls):
    assert kind.is_available()
    cache.write(programs.CLIENTS.folder / "bin/docker", '#!/bin/sh\ntest "$1" != info\n', mode=0o700)
    assert not kind.is_available()


def test_configuration_has_two_nodes_that_take_pods():
    control_plane, worker = yaml.safe_load(assets.path("kind-config.yaml").read_text())["nodes"]
    (patch,) = map(yaml.safe_load, control_plane["kubeadmConfigPatches"])
    assert patch["nodeRegistration"]["taints"] == []
    assert worker["role"] == "worker"
