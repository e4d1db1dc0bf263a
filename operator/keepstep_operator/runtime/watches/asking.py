"""One request to one agent. It is made on a bare socket, since aiohttp takes over twice as long for each."""

import asyncio
import re
import socket
from dataclasses import dataclass

from keepstep.protocol.names import ASSIGNMENT_ROUTE, KEY_HEADER, STATUS_ROUTE
from keepstep.protocol.records import Report
from keepstep_operator.planning.observed.pods import Pod
from keepstep_operator.planning.observed.reports import MAX_REPORT_BYTES, parse_report

TIMEOUT_SECONDS = 3
MAX_ANSWER_BYTES = 2 * MAX_REPORT_BYTES

_OK = (b"HTTP/1.0 200 ", b"HTTP/1.1 200 ")
_LENGTH = re.compile(rb"\r\ncontent-length: *([0-9]{1,9})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Delivery:
    """An assignment with its stamp, and the key to the pod's lock."""

    text: str
    key: str


async def ask(
    pod: Pod, after: Report | None = None, hold: float = 0, delivery: Delivery | None = None
) -> Report | None:
    """None for anything but a whole and timely report. The agent may hold it until it has news."""
    loop = asyncio.get_running_loop()
    if pod.ip is None:
        return None
    try:
        with socket.socket(socket.AF_INET6 if ":" in pod.ip else socket.AF_INET) as connection:
            connection.setblocking(False)
            async with asyncio.timeout(TIMEOUT_SECONDS) as limit:
                await loop.sock_connect(connection, (pod.ip, pod.ports.agent))
                limit.reschedule(loop.time() + hold + TIMEOUT_SECONDS)
                await loop.sock_sendall(connection, _request(pod, after, hold, delivery))
                return parse_report(await _receive(connection))
    except (OSError, OverflowError):  # the latter for a port that is none
        return None


def _request(pod: Pod, after: Report | None, hold: float, delivery: Delivery | None) -> bytes:
    query = f"?after={after.milestone}&hold={round(hold * 1000)}" if after else ""
    rest = f"{query} HTTP/1.1\r\nHost: {pod.url_host}:{pod.ports.agent}\r\nConnection: close\r\n"
    if delivery is None:
        return f"GET {STATUS_ROUTE}{rest}\r\n".encode()
    body = delivery.text.encode()
    head = f"PUT {ASSIGNMENT_ROUTE}{rest}{KEY_HEADER}: {delivery.key}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head.encode() + body


async def _receive(connection: socket.socket) -> bytes | None:
    loop, answer = asyncio.get_running_loop(), b""
    while len(answer) < MAX_ANSWER_BYTES and (more := await loop.sock_recv(connection, MAX_ANSWER_BYTES)):
        head, gap, body = (answer := answer + more).partition(b"\r\n\r\n")
        if not gap:
            continue
        if not (head.startswith(_OK) and (length := _LENGTH.search(head))):
            return None
        if len(body) >= (size := int(length[1])):
            return body[:size]
    return None
