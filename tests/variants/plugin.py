"""`pytest --variant=xla` or `--variant=two-devices` runs the library's tests as on a machine with GPUs.

With `--variant=no-framework`, none can be imported.
"""

import os
import sys
from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--variant",
        choices=["xla", "two-devices", "no-framework"],
        help="of the machine, for the library's tests",
    )


def pytest_configure(config):
    if not (variant := config.getoption("variant")):
        return
    if variant == "no-framework":
        sys.modules.update(dict.fromkeys(["jax", "keras", "tensorflow", "tf_keras", "torch"]))
        return
    from tests.variants import machines, scoping

    folders = (str(Path(__file__).with_name("site")), os.environ.get("PYTHONPATH"))
    os.environ.update(KEEPSTEP_TEST_VARIANT=variant, PYTHONPATH=os.pathsep.join(filter(None, folders)))
    machines.VARIANTS[variant]()
    if variant == "two-devices":
        scoping.enter_the_scope_for_tests()


def pytest_runtest_setup(item):
    if item.config.getoption("variant") == "two-devices":
        from tests.variants import scoping

        # With shards, variables are plain on any number of devices.
        scoping.is_wanted = "restart" in item.fixturenames and item.path.name != "test_shards.py"
        if "devices" in item.fixturenames:
            pytest.skip("It chooses its own devices, so the variant changes nothing.")
