"""Listens on loopback, and brings the user's browser there."""

import errno
import html
import os
import socket
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from keepstep_client.errors import KeepstepError

LOOPBACK = "127.0.0.1"
USUAL_PORT = 8470


def listen(port: int | None) -> socket.socket:
    """Without a port, on the usual one if that is free, so that bookmarks go on working."""
    try:
        return socket.create_server((LOOPBACK, USUAL_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return listen(0)
        reason = os.strerror(error.errno) if error.errno else error
        raise KeepstepError(
            f"Cannot listen on port {port or USUAL_PORT}: {reason}. Give another --port."
        ) from None


@contextmanager
def browser_at(address: str) -> Iterator[None]:
    """By way of a file that only the user can read. Anyone can read a command line, and so the key in it."""
    with tempfile.TemporaryDirectory(prefix="keepstep-") as folder:
        file = Path(folder, "keepstep.html")
        file.write_text(f'<!doctype html><meta http-equiv="refresh" content="0;url={html.escape(address)}">')
        # With some browsers the call lasts until they are closed.
        threading.Thread(target=webbrowser.open, args=(file.as_uri(),), daemon=True).start()
        yield
