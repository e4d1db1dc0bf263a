"""Installs a job's requirements on top of its image. One pod runs pip, and the others unpack its result."""

from __future__ import annotations

import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import venv
from pathlib import Path

from keepstep.launcher.archives import unpack
from keepstep.launcher.process import LogTail, copy_output, say
from keepstep.protocol import names
from keepstep.protocol.cache import PACKAGES, Cache
from keepstep.protocol.project import ProjectFolder

_ARCHIVE = "packages.tar"
_ERROR = re.compile(r"^(ERROR|error|fatal):.*", re.MULTILINE | re.DOTALL)
_OWN_PATH = "import sys; print(*filter(None, sys.path), sep='\\n')"


class InstallError(Exception):
    """Its text is the installer's own."""


def install(requirements: Path, pod_dir: Path, tail: LogTail) -> None:
    """For all the scripts that the launcher starts from now on."""
    target = ProjectFolder(pod_dir).packages

    def build(folder: Path) -> None:
        _run_pip(requirements, target, tail)
        with tarfile.open(folder / _ARCHIVE, "w") as archive:
            archive.add(target, ".")

    entry = Cache(pod_dir).obtain(f"{PACKAGES}/{_key(requirements)}", build)
    # Also where they were built, since another pod's build may have reached the store first.
    shutil.rmtree(target, ignore_errors=True)
    unpack(entry / _ARCHIVE, target)
    os.environ[names.PACKAGES] = str(_site_packages(target))
    # Last, so that `python` stays the image's own.
    os.environ["PATH"] = os.pathsep.join([os.environ.get("PATH", os.defpath), str(target / "bin")])


def _key(requirements: Path) -> str:
    """What was installed depends on the image, which had some of it, and on its Python."""
    made_for = (os.environ.get(names.IMAGE), sys.implementation.cache_tag, platform.machine())
    return hashlib.sha256(repr(made_for).encode() + requirements.read_bytes()).hexdigest()[:16]


def _run_pip(requirements: Path, target: Path, tail: LogTail) -> None:
    """In an environment that sees the image's packages, so that pip neither repeats nor removes them."""
    say("Installing the requirements.")
    venv.create(target, clear=True, symlinks=True)
    own_path = subprocess.run([sys.executable, "-c", _OWN_PATH], stdout=subprocess.PIPE, cwd=target).stdout
    (_site_packages(target) / "image.pth").write_bytes(own_path)
    options = ("--no-input", "--no-cache-dir", "--progress-bar=off", "--no-warn-script-location")
    command = [str(target / "bin/python"), "-Im", "pip", "install", *options, "-r", requirements.name]
    with subprocess.Popen(
        command,
        cwd=requirements.parent,
        env={"PIP_DISABLE_PIP_VERSION_CHECK": "1", **os.environ},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as pip:
        assert pip.stdout
        copy_output(pip.stdout, tail)
    if pip.returncode < 0:
        raise InstallError(f"pip was killed by signal {-pip.returncode}. Has the pod enough memory?")
    if pip.returncode:
        error = _ERROR.search(said := tail.text().strip())
        raise InstallError(error[0] if error else said.rpartition("\n")[2])


def _site_packages(environment: Path) -> Path:
    return environment / "lib" / f"python{sysconfig.get_python_version()}" / "site-packages"
