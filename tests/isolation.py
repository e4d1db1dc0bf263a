"""A network of the test's own, since TensorFlow's servers bind to every interface."""

import ctypes
import fcntl
import socket
import struct
from contextlib import contextmanager

import pytest

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
libc = ctypes.CDLL(None)


@contextmanager
def own_network():
    """This thread, and the processes that it starts, see only loopback. Yields False without root."""
    with open("/proc/thread-self/ns/net") as outer:
        if libc.unshare(CLONE_NEWNET) != 0:
            yield False
            return
        try:
            with socket.socket() as handle:
                fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
            yield True
        finally:
            assert libc.setns(outer.fileno(), CLONE_NEWNET) == 0


@pytest.fixture(scope="module", autouse=True)
def isolated():
    with own_network() as made:
        yield made
