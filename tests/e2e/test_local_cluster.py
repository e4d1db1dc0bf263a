"""What `keepstep local` promises of the cluster."""

import http.client
import json
import os
import re
import shutil
import signal
import ssl
import sys
import uuid
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

from keepstep_client import assets, local
from keepstep_client.local import cache
from keepstep_client.local.commands import run, wait_until
from keepstep_client.local.native import builder
from keepstep_client.local.native.backend import sandbox
from keepstep_client.local.native.topology import API_PORT, CONTROL_PLANE, NODES

KEEPSTEP = Path(sys.executable).with_name("keepstep")
PROMETHEUS = "/api/v1/namespaces/keepstep-system/services/prometheus:9090/proxy"


def items(cluster, *arguments):
    return json.loads(run("kubectl", "get", *arguments, "--output=json", env=cluster))["items"]


def python_in_a_pod(cluster, script, node=None):
    name = f"probe-{uuid.uuid4().hex[:8]}"
    placement = json.dumps({"apiVersion": "v1", "spec": {"nodeName": node}})
    options = ("--image=keepstep/worker:dev", "--restart=Never", f"--overrides={placement}")
    run("kubectl", "run", name, *options, "--command", "--", "python", "-c", script, env=cluster)

    def phase():
        return run("kubectl", "get", "pod", name, "--output=jsonpath={.status.phase}", env=cluster)

    try:
        wait_until(lambda: phase() in ("Succeeded", "Failed"), seconds=180, otherwise=f"{name} did not end")
        log = run("kubectl", "logs", name, env=cluster)
        assert phase() == "Succeeded", log
        return log.splitlines()[-1]
    finally:
        run("kubectl", "delete", "pod", name, "--wait=false", env=cluster)


def operator_pods(cluster):
    pods = items(
        cluster, "pods", "--namespace=keepstep-system", "--selector=app.kubernetes.io/component=operator"
    )
    return {pod["metadata"]["uid"] for pod in pods if "deletionTimestamp" not in pod["metadata"]}


def descendants(pid):
    family = [pid]
    for parent in family:
        for file in Path(f"/proc/{parent}/task").glob("*/children"):
            with suppress(OSError):
                family += map(int, file.read_text().split())
    return family


def host_state():
    sysctls = ("vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops", "net/ipv4/ip_forward")
    return {
        "sysctls": [Path("/proc/sys", name).read_text() for name in sysctls],
        "cgroups": sorted(path for path in Path("/sys/fs/cgroup").glob("*/*") if path.is_dir()),
        "mounts": Path("/proc/self/mounts").read_text(),
        "devices": sorted(Path("/sys/class/net").iterdir()),
        "home": sorted([*Path.home().glob(".kube/**/*"), *Path.home().glob(".c*/helm/**/*")]),
    }


def test_two_nodes_are_ready_with_two_gpus_each(cluster):
    statuses = [node["status"] for node in items(cluster, "nodes")]
    assert [status["allocatable"]["nvidia.com/gpu"] for status in statuses] == ["2", "2"]
    for status in statuses:
        assert {each["type"]: each["status"] for each in status["conditions"]}["Ready"] == "True"


def test_env_points_plain_kubectl_and_helm_at_the_cluster(cluster, tmp_path):
    script = (
        'eval "$("$0" local env)" && kubectl get crds --output=name && helm list --all-namespaces --short'
    )
    bare = (
        "env",
        "-i",
        f"HOME={tmp_path}",
        f"XDG_CACHE_HOME={cache.root().parent}",
        f"PATH={os.environ['PATH']}",
        # Where Colima and rootless Docker say how to reach their engine.
        f"DOCKER_CONFIG={os.environ.get('DOCKER_CONFIG', Path.home() / '.docker')}",
        *(f"{name}={os.environ[name]}" for name in ("DOCKER_HOST", "DOCKER_CONTEXT") if name in os.environ),
    )
    output = run(*bare, "sh", "-c", script, KEEPSTEP)
    assert "customresourcedefinition.apiextensions.k8s.io/trainingjobs.keepstep.dev" in output.split()
    assert "keepstep" in output.split()
    assert not list(tmp_path.iterdir())


def test_prometheus_scrapes_each_operator_once(cluster):
    query = quote('up{namespace="keepstep-system"}')

    def values():
        answer = run("kubectl", "get", "--raw", f"{PROMETHEUS}/api/v1/query?query={query}", env=cluster)
        return [series["value"][1] for series in json.loads(answer)["data"]["result"]]

    wait_until(lambda: values() == ["1", "1"], seconds=60, otherwise="not exactly two healthy targets")


def test_the_worker_image_has_what_existing_scripts_need(cluster):
    script = """
import os, pathlib, shutil, keepstep, keras, tensorboard, tf_keras
(pathlib.Path.home() / "scratch").touch()
assert shutil.which("bash") and shutil.which("python3")
assert os.listdir("/usr/share/datasets/fashion-mnist") and os.path.isdir("/opt/keepstep/examples")
print(os.getuid())
"""
    assert python_in_a_pod(cluster, script) == "65532"


def test_minio_answers_by_name_on_both_nodes(cluster):
    script = """
import urllib.request
print(urllib.request.urlopen("http://keepstep-minio.keepstep-system.svc:9000/minio/health/ready").status)
"""
    for node in items(cluster, "nodes"):
        assert python_in_a_pod(cluster, script, node["metadata"]["name"]) == "200"


def test_the_api_server_refuses_a_caller_without_credentials(cluster):
    url = urlsplit(
        run("kubectl", "config", "view", "--output=jsonpath={.clusters[0].cluster.server}", env=cluster)
    )
    assert url.hostname == "127.0.0.1"
    with closing(
        http.client.HTTPSConnection(url.netloc, context=ssl._create_unverified_context())
    ) as connection:
        connection.request("GET", "/api/v1/pods")
        assert connection.getresponse().status in (401, 403)


def test_a_pod_without_credentials_is_refused_everywhere(cluster, native):
    servers = [(CONTROL_PLANE, API_PORT), *((node.address, 10250) for node in NODES), (CONTROL_PLANE, 2379)]
    script = f"""
import http.client, ssl
for host, port in {servers}:
    connection = http.client.HTTPSConnection(host, port, context=ssl._create_unverified_context())
    try:
        connection.request("GET", "/metrics")
        print(connection.getresponse().status, end=" ")
    except ConnectionRefusedError:
        print("closed", end=" ")
"""
    assert python_in_a_pod(cluster, script).split() == ["401", "401", "401", "closed"]


def test_the_host_has_one_loopback_listener_and_the_cluster_no_way_out(native):
    handles = set()
    for pid in descendants(sandbox().pid()):
        with suppress(OSError):
            for handle in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    handles.add(os.readlink(handle))
    tables = (Path("/proc/self/net", name) for name in ("tcp", "tcp6", "udp", "udp6"))
    rows = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    listening, unconnected, loopback, anywhere = "0A", "07", "0100007F", "00000000"
    ours = [row for row in rows if row[3] in (listening, unconnected) and f"socket:[{row[9]}]" in handles]
    assert [row[1].partition(":")[0] for row in ours] == [loopback]

    routes = [
        line.split() for line in Path(f"/proc/{sandbox().pid()}/net/route").read_text().splitlines()[1:]
    ]
    assert {route[0] for route in routes} == {"switch"}
    assert anywhere not in {route[1] for route in routes}


def test_up_on_a_running_cluster_changes_nothing(cluster, native):
    before, steps = (sandbox().pid(), operator_pods(cluster)), []
    local.up(steps.append)
    assert (sandbox().pid(), operator_pods(cluster)) == before
    assert not [step for step in steps if re.search("Building|Unpacking|Loaded|Starting", step)]


@pytest.mark.slow
def test_a_code_change_moves_only_code_and_rolls_the_operator(cluster, native, tmp_path):
    def blobs():
        """Each file that holds a layer, built or on a node. One that is written again gets a new identity."""
        folders = [builder.layout().folder, *(node.folder / "containerd" for node in NODES)]
        files = [
            file for folder in folders for glob in ("blobs", "*/blobs") for file in folder.glob(f"{glob}/*/*")
        ]
        return {(file, file.stat().st_ino, file.stat().st_mtime_ns): file.stat().st_size for file in files}

    library, original = "worker_image/keepstep", assets.path
    changed = shutil.copytree(original(library), tmp_path / "keepstep")
    marker = uuid.uuid4().hex
    (changed / "edited.py").write_text(f"print({marker!r})")
    before, operator = blobs(), operator_pods(cluster)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(assets, "path", lambda name: changed if name == library else original(name))
            local.up(print)
        assert python_in_a_pod(cluster, "import keepstep.edited") == marker
        assert operator_pods(cluster).isdisjoint(operator)
        # In three copies. One copy of an image's dependencies would be more.
        assert 0 < sum(size for blob, size in blobs().items() if blob not in before) < 90e6
    finally:
        local.up(print)


@pytest.mark.slow
def test_up_and_down_recover_from_a_crash_and_leave_the_host_as_it_was(cluster, native):
    def crash():
        family = descendants(sandbox().pid())
        os.kill(family[0], signal.SIGKILL)
        wait_until(lambda: not alive(family), seconds=60, otherwise="processes outlived the cluster")
        assert not local.is_up()

    def alive(pids):
        return [pid for pid in pids if Path(f"/proc/{pid}/exe").exists()]

    try:
        crash()
        run(KEEPSTEP, "local", "down")
        assert not cache.cluster_folder().exists()
        untouched = host_state()

        run(KEEPSTEP, "local", "up")
        crash()
        run("sh", "-c", 'umask 077 && "$0" local up', KEEPSTEP)  # as on a hardened host
        assert len(items(cluster, "nodes")) == 2
        assert host_state() == untouched

        family = descendants(sandbox().pid())
        run(KEEPSTEP, "local", "down")
        assert not alive(family)
    finally:
        local.up(print)
