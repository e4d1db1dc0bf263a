"""Pods that were given a GPU, on a machine that has none."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from keepstep_client.local.programs import CondaPrograms

pytestmark = pytest.mark.skipif(any(Path("/dev").glob("nvidia[0-9]*")), reason="this machine has a GPU")

# NVIDIA's real libcuda.so.1, which loads without a kernel module and then finds no device.
DRIVER = CondaPrograms("cuda-driver", ("cuda-compat-impl==595.45.04",), ("linux-64",))
LIBRARY = "import keepstep; keepstep.init()"
# In a mount namespace: a device file, and the folder $0 where GKE has the driver.
AS_ON_GKE = """
mount -t tmpfs none /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9 && touch /dev/nvidia0 &&
mount -t overlay -o "lowerdir=$0:/usr/local" none /usr/local && exec "$@"
"""


@pytest.fixture
def given(new_pod):
    def make(gpus, **variables):
        pod = new_pod()
        pod.env.pop("CUDA_VISIBLE_DEVICES", None)
        pod.env.update(KEEPSTEP_GPUS=str(gpus), **variables)
        return pod

    return make


@pytest.fixture
def on_gke(given, tmp_path):
    """Launches a command in a pod that has a device file, and the driver where GKE mounts it."""
    if os.geteuid() or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs a mount namespace")

    def launch(*command, has_driver=True, **variables):
        pod = given(1, **variables)
        (mounted := pod.path / "local/nvidia/lib64").mkdir(parents=True)
        if has_driver:
            (mounted / "libcuda.so.1").symlink_to(DRIVER.install().parent / "cuda-compat/libcuda.so.1")
        inside = ["unshare", "--mount", "sh", "-c", AS_ON_GKE, pod.path / "local"]
        launcher = [sys.executable, "-S", pod.path / "library/keepstep_launch.py"]
        pod.launcher = pod._start("launcher", [*inside, *launcher, *command], {})
        return pod.ended()[1]

    return launch


@pytest.mark.parametrize("shell", [[], ["bash", "-c", '"$@"', "bash"]], ids=["python", "shell"])
def test_a_plain_script_is_not_started_without_its_gpus(given, shell):
    code, report = given(2).launch(*shell, sys.executable, "-c", "print('trained')").ended()
    assert (code, report.outcome, report.script_refusal) == (1, "Failed", "GpuNotVisible")
    assert report.script_refusal_message.startswith(
        "The pod was given 2 GPUs, but CUDA sees none. The container has no /dev/nvidia0"
    )
    assert "trained" not in report.log_tail


@pytest.mark.parametrize(("gpus", "variables"), [(0, {}), (1, {"CUDA_VISIBLE_DEVICES": "-1"})])
def test_a_plain_script_that_wants_none_runs(given, gpus, variables):
    assert given(gpus, **variables).launch(sys.executable, "-c", "pass").ended()[1].outcome == "Finished"


def test_a_count_that_is_no_number_is_named(given):
    report = given("all").launch(sys.executable, "-c", "pass").ended()[1]
    assert (report.outcome, "KEEPSTEP_GPUS is 'all'" in report.script_refusal_message) == ("Failed", True)


@pytest.mark.slow
def test_the_library_refuses_without_a_launcher(given):
    pod = given(1).run_without_launcher(sys.executable, "-c", LIBRARY)
    assert pod.script.wait() == 1
    report = pod.folder.report()
    assert (report.activity, report.script_refusal) == ("Raised", "GpuNotVisible")
    assert "but TensorFlow sees none. The container has no /dev/nvidia0" in report.script_refusal_message


@pytest.mark.slow
def test_a_script_that_hides_its_gpus_trains_and_status_says_so(given):
    hiding = f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = '-1'; {LIBRARY}"
    pod = given(2).run_without_launcher(sys.executable, "-c", hiding)
    assert pod.script.wait() == 0
    assert pod.folder.report().notes == {"Gpu/hidden": "CUDA_VISIBLE_DEVICES=-1 hides 2 of the pod's 2 GPUs."}


def test_a_missing_driver_stops_python_but_not_a_shell_that_may_bring_one(on_gke):
    report = on_gke(sys.executable, "-c", "pass", has_driver=False)
    assert "The driver does not load (libcuda.so.1: cannot open" in report.script_refusal_message
    assert on_gke("bash", "-c", "true", has_driver=False).outcome == "Finished"


@pytest.mark.slow
def test_the_launcher_finds_the_driver_where_gke_mounts_it(on_gke):
    report = on_gke(sys.executable, "-c", "pass")
    assert "The driver answers CUDA_ERROR_NO_DEVICE." in report.script_refusal_message
    loads = "import ctypes, os; ctypes.CDLL('libcuda.so.1'); print(os.environ['LD_LIBRARY_PATH'])"
    report = on_gke("env", sys.executable, "-c", loads, LD_LIBRARY_PATH="/own")
    assert (report.outcome, report.log_tail) == ("Finished", "/own:/usr/local/nvidia/lib64\n")


@pytest.mark.slow
def test_the_library_names_a_driver_that_is_not_on_the_path(on_gke):
    report = on_gke("env", "--unset=LD_LIBRARY_PATH", sys.executable, "-c", LIBRARY)
    assert "The driver is in /usr/local/nvidia/lib64: add" in report.script_refusal_message
