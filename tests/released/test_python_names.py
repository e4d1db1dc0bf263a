"""A script that was written for 0.2.0 still finds every name, and can call it in the same way."""

import pytest

import keepstep
from tests.released import surface

RELEASED = surface.released("python_names")


@pytest.fixture(scope="module")
def now():
    return surface.python_names()


def test_no_name_is_gone(now):
    assert RELEASED.keys() - now.keys() == set()


@pytest.mark.parametrize("name", [name for name, parameters in RELEASED.items() if parameters])
def test_every_call_still_fits(now, name):
    positional = [each for each in RELEASED[name] if each.startswith("POSITIONAL")]
    assert all(map(_fits, positional, now[name][: len(positional)]))
    assert all(any(_fits(then, each) for each in now[name]) for then in RELEASED[name])
    added = (each for each in now[name] if not any(_fits(then, each) for then in RELEASED[name]))
    assert all("=" in each or "*" in each for each in added)


def _fits(then, now):
    """A parameter may have gained a default, or a position."""
    return now in (then, f"{then}=None", then.replace("KEYWORD_ONLY", "POSITIONAL_OR_KEYWORD"))


def test_the_public_surface_is_deliberate():
    assert keepstep.__all__ == ["Run", "init", "load"]
    public = [name for name in dir(keepstep.Run) if not name.startswith("_")]
    assert public == [
        "backward",
        "cache",
        "device",
        "evaluate",
        "export",
        "fit",
        "is_leader",
        "log",
        "parameters",
        "rank",
        "role",
        "steps",
        "strategy",
        "value_and_grad",
        "world_size",
    ]
