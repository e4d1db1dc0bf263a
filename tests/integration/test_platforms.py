"""The locks, resolved for the platforms on which `make demo` and `make test` must work."""

import asyncio
import re
import sys

import pytest
import rattler

from bench.servers import MINIO
from keepstep_client import assets
from keepstep_client.local import images, programs
from keepstep_client.local.commands import run
from tests import servers
from tests.integration.test_argocd_health import LUA
from tests.integration.test_workflows import LINTERS
from tests.repeats import repeats

LINUX = ("x86_64-manylinux_2_28", "aarch64-manylinux_2_28")
INTEL_MAC, APPLE_SILICON = "x86_64-apple-darwin", "aarch64-apple-darwin"
# Those that .ci/make-venv accepts.
PYTHONS = ("3.11", *repeats("3.12", "3.13"))


@pytest.fixture(autouse=True)
def oldest_macos(monkeypatch):
    """That PyTorch has wheels for."""
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "14.0")


def wheels(platform, python, *sources):
    """What would be installed. It raises if a package has no wheel, and so would need a compiler."""
    target = (f"--python-platform={platform}", f"--python-version={python}", "--only-binary=:all:")
    uv = (sys.executable, "-m", "uv", "pip", "compile", "--no-header", "--no-annotate")
    return set(run(*uv, *target, *sources, cwd=assets.path(".")).split())


def pins(lock):
    return set(re.findall(r"^\S+", assets.path(lock).read_text(), re.MULTILINE))


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("platform", [*LINUX, INTEL_MAC, APPLE_SILICON])
def test_what_make_installs_is_pinned_and_has_wheels(platform, python):
    # As in the Makefile.
    extras = ("operator", "dev", *(() if platform == INTEL_MAC else ("tensorflow", "torch", "jax", "models")))
    sources = ("pyproject.toml", "--constraint=constraints.txt", *(f"--extra={each}" for each in extras))
    assert wheels(platform, python, *sources) <= pins("constraints.txt")


@pytest.mark.parametrize(
    "recipe", [images.OPERATOR, images.WORKER, images.JAX, *repeats(images.TORCH)], ids=lambda each: each.name
)
@pytest.mark.parametrize("platform", LINUX)
def test_what_an_image_installs_is_pinned_and_has_wheels(platform, recipe):
    (lock,) = (each for each in recipe.sources if each.endswith("requirements.txt"))
    # PyPI's torch names these itself, and a CPU build needs none.
    unpinned = wheels(platform, "3.11", lock) - pins(lock)
    assert [
        each for each in unpinned if recipe != images.TORCH or not re.match("cuda-|nvidia-|triton=", each)
    ] == []


def test_the_cuda_lock_is_all_that_tensorflow_asks_for(tmp_path):
    (wanted := tmp_path / "wanted.txt").write_text("tensorflow[and-cuda]")
    base, cuda = "worker_image/requirements.txt", "worker_image/requirements-cuda.txt"
    installed = wheels(LINUX[0], "3.11", str(wanted), f"--constraint={base}", f"--constraint={cuda}")
    assert installed - pins(base) == pins(cuda)


@pytest.mark.slow
@pytest.mark.parametrize("platform", programs.PLATFORMS)
def test_conda_forge_has_the_programs(platform, tmp_path):
    linux = platform.startswith("linux")
    system = [("__unix", "0"), *([("__linux", "5"), ("__glibc", "2.28")] if linux else [("__osx", "13")])]
    virtual = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in system
    ]
    gateway, channels, folders = rattler.Gateway(cache_dir=tmp_path), ["conda-forge"], [platform, "noarch"]
    if not any(asyncio.run(gateway.query(channels, folders, ["kubernetes-helm"], recursive=False))):
        pytest.skip(f"This mirror of conda-forge is not whole: it has no Helm at all for {platform}.")

    # The tests' own programs run on Linux, in a container if need be.
    of_tests = [each for each in vars(servers).values() if isinstance(each, programs.CondaPrograms)]
    on_linux = [MINIO, LUA, LINTERS, programs.SERVERS, programs.CONTAINERS, *of_tests]
    for each in (programs.CLIENTS, programs.KIND, *on_linux * linux):
        if platform in each.platforms:
            wanted = each.packages_for(platform)
            solving = rattler.solve(channels, wanted, gateway, platforms=folders, virtual_packages=virtual)
            found = {record.name.normalized for record in asyncio.run(solving)}
            assert {package.split("=")[0] for package in wanted} <= found
