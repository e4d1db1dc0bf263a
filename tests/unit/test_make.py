"""What make does on other machines. Scripts stand in for their uname and Python, and for Docker."""

import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from keepstep_client.local import cache

ROOT = Path(__file__).parents[2]
TOOLS = ("bash", "cat", "chmod", "dirname", "grep", "make", "mkdir", "mv", "sh", "tar")
# It fails the check of its version, as a stock Mac's does.
OLD_PYTHON = "exit 1"


class Machine:
    def __init__(self, folder, system, **programs):
        self.folder = folder
        uname = f'if [ "$1" ]; then echo {system}; else echo {system.split()[0]}; fi'
        for name, script in {"uname": uname, **programs}.items():
            cache.write(folder / "bin" / name, f"#!/bin/sh\n{script}\n", mode=0o700)
        for name in TOOLS:
            (folder / "bin" / name).symlink_to(shutil.which(name))

    def make(self, *arguments):
        env = {"PATH": str(self.folder / "bin"), "HOME": str(self.folder)}
        command = ("make", f"VENV={self.folder}/venv", *arguments)
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    def make_venv(self, *arguments):
        return self.make(f"{self.folder}/venv/bin/pip", *arguments)


@pytest.mark.parametrize(
    ("system", "wheels"),
    [
        ("Darwin arm64", "macosx_11_0_arm64"),
        ("Darwin x86_64", "macosx_11_0_x86_64"),
        ("Linux aarch64", "manylinux_2_28_aarch64"),
        ("Linux x86_64", "manylinux2014_x86_64"),
    ],
)
def test_a_machine_without_a_python_that_suits_fetches_one(tmp_path, system, wheels):
    docker = """echo "$@" >"$HOME/docker"; printf '#!/bin/sh\\necho "$@" >"$HOME/uv"'"""
    assert Machine(tmp_path, system, python3=OLD_PYTHON, docker=docker).make_venv().returncode == 0
    *_, platform, pin = (tmp_path / "docker").read_text().split()
    assert (platform, pin.startswith("uv==")) == (f"--platform={wheels}", True)
    assert (tmp_path / "uv").read_text().endswith(f"--python=3.11 {tmp_path}/venv\n")


def test_a_python_that_suits_is_found_behind_one_that_does_not(tmp_path):
    # The real one judges, and only the slow making of the environment is left out.
    python = f'if [ "$1" = -c ]; then exec "{sys.executable}" "$@"; fi; echo "$@"'
    done = Machine(tmp_path, "Darwin arm64", python3=OLD_PYTHON, **{"python3.12": python}).make_venv()
    assert (done.returncode, done.stdout) == (0, f"-m venv --clear {tmp_path}/venv\n")


@pytest.mark.parametrize(
    ("system", "arguments", "advice"),
    [
        ("Darwin arm64", [], "a running Docker, or Python 3.11"),
        ("Linux x86_64", ["PYTHON=python3"], "install python3-venv"),
        ("MINGW64_NT x86_64", [], "use WSL"),
    ],
)
def test_no_way_to_a_python_gets_advice(tmp_path, system, arguments, advice):
    done = Machine(tmp_path, system, python3=OLD_PYTHON, docker="exit 1").make_venv(*arguments)
    assert (done.returncode, advice in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("system", "apt", "container", "tensorflow"),
    [
        ("Linux x86_64", True, False, True),
        ("Linux aarch64", False, True, True),
        ("Darwin arm64", False, True, True),
        ("Darwin x86_64", True, True, False),
    ],
)
def test_where_the_tests_run_and_what_they_install(tmp_path, system, apt, container, tensorflow):
    plan = Machine(tmp_path, system, **{"apt-get": ""} if apt else {}).make("--dry-run", "test").stdout
    assert (".ci/in-container test-off-cluster" in plan, ",tensorflow,torch,jax,models]" in plan) == (
        container,
        tensorflow,
    )
    assert ("--output-sync" in plan) != container  # the make of macOS does not know it
    assert 'pytest -m "not slow" tests/e2e' in plan


def test_the_container_gets_the_checkout_and_its_verdict_counts(tmp_path):
    docker = """
    if [ "$1" = version ]; then echo linux/arm64; exit; fi
    printf '%s\\n' "$@" >"$HOME/docker"; cat >"$HOME/checkout.tar"; exit 1
    """
    assert Machine(tmp_path, "Darwin arm64", docker=docker).make("test-off-cluster").returncode == 2
    arguments = (tmp_path / "docker").read_text().splitlines()
    assert (arguments[1], arguments[-2:]) == (
        "--platform=linux/arm64",
        ["test-off-cluster", "MARKS=not slow"],
    )
    with tarfile.open(tmp_path / "checkout.tar") as tar:
        names = set(tar.getnames())
    assert {"./Makefile", "./.ci/make-venv", "./.github/workflows/test.yml"} <= names
    assert not {"./.git", "./.venv", "./.mypy_cache"} & names


def test_a_container_without_docker_gets_advice(tmp_path):
    done = Machine(tmp_path, "Darwin arm64").make("test-unit")
    assert (done.returncode, "start Docker" in done.stderr) == (2, True)
