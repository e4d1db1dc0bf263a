"""A command line that worked with 0.2.0 still parses, and means the same."""

import pytest

from tests.released import surface

RELEASED = surface.released("commands")


@pytest.fixture(scope="module")
def now():
    return surface.commands()


@pytest.mark.parametrize("command", RELEASED)
def test_arguments_flags_and_defaults_stay(now, command):
    then, flags = RELEASED[command], now[command]["flags"]
    assert now[command]["arguments"] == then["arguments"]
    for flag, about in then["flags"].items():
        assert flags.get(flag) in (about, about.replace("required", "default=None")), flag
    assert not [flag for flag in flags.keys() - then["flags"].keys() if "required" in flags[flag]]
