"""Waiting on a condition."""

import time


def eventually(probe, *, seconds=60, every=0.05, explain=lambda: ""):
    """The first truthy result of `probe`."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s\n{explain()}"
        time.sleep(every)
    return result
