"""Stand-ins for the agents, each on a loopback address of its own."""

import secrets
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from keepstep.protocol.names import AGENT_PORT
from keepstep.protocol.records import Activity, Report

TRAINING = Report(activity=Activity.TRAINING, resumed_step=0, step=1)


class Agent(ThreadingTCPServer):
    """`answer` is a report, raw bytes, "drip" or "silence"."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 512

    def __init__(self, answer=TRAINING):
        self.ip = "127." + ".".join(str(1 + secrets.randbelow(250)) for _ in range(3))
        super().__init__((self.ip, AGENT_PORT), _Handler)
        self.answer, self.asked, self.closed = answer, 0, threading.Event()
        # The assignments that it was sent, of which it takes none, and how often it was asked to hold.
        self.sent, self.held = [], 0

    def server_close(self):
        self.closed.set()
        super().server_close()

    def handle_error(self, request, client_address):
        """The operator hangs up on those that dawdle."""


def http_answer(body):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)


class _Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        self.server.sent.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.do_GET()

    def do_GET(self):
        self.server.asked += 1
        self.server.held += "hold=" in self.path
        answer = self.server.answer
        if answer == "silence":
            self.rfile.read()
        elif answer == "drip":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9999\r\n\r\n")
            while not self.server.closed.wait(0.2):
                self.wfile.write(b" ")
        else:
            self.wfile.write(answer if isinstance(answer, bytes) else http_answer(answer.to_json().encode()))
