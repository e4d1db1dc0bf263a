"""Which of the pod's network interfaces its peers reach it on."""

from __future__ import annotations

import contextlib
import fcntl
import socket
import struct

_SIOCGIFADDR = 0x8915


def interface_of(host: str) -> str | None:
    """The one whose first IPv4 address that is."""
    with contextlib.suppress(OSError), socket.socket() as handle:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # it has none
                answer = fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("40s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == host:
                    return name
    return None
