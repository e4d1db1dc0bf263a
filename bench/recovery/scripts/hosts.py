"""The workers of an Indexed Job."""

import os
import socket
import time

RANK, HOSTS = int(os.environ["JOB_COMPLETION_INDEX"]), os.environ["HOSTS"].split()


def wait_for_names() -> None:
    """A name that resolves late would cost a framework seconds of back-off."""
    while not all(map(_resolves, HOSTS)):
        time.sleep(0.05)


def _resolves(host: str) -> bool:
    try:
        return bool(socket.gethostbyname(host))
    except OSError:
        return False
