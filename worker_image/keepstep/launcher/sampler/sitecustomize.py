"""Gives each Python process the job's packages and the sampler, and then makes way for the image's own.

The agent copies this file to the top of the folder that the launcher puts on PYTHONPATH.
"""

import contextlib
import importlib
import os
import site
import sys


def _add_packages() -> None:
    """Behind the standard library, which PYTHONPATH would let them hide, and before the image's packages."""
    if folder := os.environ.get("KEEPSTEP_PACKAGES"):
        known = list(sys.path)
        site.addsitedir(folder)
        first = next((at for at, entry in enumerate(known) if entry.endswith("-packages")), len(known))
        sys.path[:] = [*known[:first], *(each for each in sys.path if each not in known), *known[first:]]


def _start_sampler() -> None:
    try:
        from keepstep.launcher.sampler import thread
        from keepstep.protocol.folder import AttemptFolder, read_assignment

        # A job that has not asked for it gets no thread in its processes.
        if (assignment := read_assignment()) and assignment.progress_deadline_seconds:
            thread.start(AttemptFolder.from_environment())
    finally:
        # So that it shows whether the script itself imports the library.
        for name in [each for each in sys.modules if each.partition(".")[0] == "keepstep"]:
            del sys.modules[name]


def _import_the_hidden_one() -> None:
    here = os.path.dirname(__file__)
    places = [place for place, entry in enumerate(sys.path) if entry == here]
    own = sys.modules.pop(__name__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)
        for place in places:
            sys.path.insert(place, here)


if __name__ == "sitecustomize":
    _add_packages()
    # An older Python, or a process with another user or environment, does without.
    with contextlib.suppress(Exception):
        _start_sampler()
    _import_the_hidden_one()
