"""What only `make test-gpu` runs. Without a GPU it fails, so that it never passes for having run nothing."""

import subprocess
import sys

import pytest

from tests.isolation import isolated  # noqa: F401

SEEN = "import jax, torch; assert torch.cuda.is_available() and jax.default_backend() == 'gpu'"


@pytest.fixture(scope="session", autouse=True)
def gpu():
    assert subprocess.run([sys.executable, "-c", SEEN]).returncode == 0, (
        "PyTorch and JAX must both see a GPU."
    )
