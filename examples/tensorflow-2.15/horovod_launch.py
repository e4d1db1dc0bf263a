"""Runs a Horovod command in each pod, in place of horovodrun, which would need SSH.

    python horovod_launch.py python train.py

It starts one process in each pod. The leader's also serves the rendezvous at which Gloo's ranks meet.
"""

import os
import signal
import socket
import subprocess
import sys
import time

from horovod.runner.http import http_server  # type: ignore[import-not-found]

RANK, SIZE = os.environ["KEEPSTEP_RANK"], os.environ["KEEPSTEP_WORLD_SIZE"]
HOST, _, PORT = os.environ["KEEPSTEP_LEADER_ADDRESS"].rpartition(":")


def serve_rendezvous() -> None:
    # Horovod would pick a free port, which the other pods could not know.
    http_server.find_port = lambda make_server: (make_server(("", int(PORT))), int(PORT))
    server = http_server.RendezvousServer()
    server.start()
    server.init([])


def wait_for_rendezvous() -> None:
    """Horovod itself gives up within seconds."""
    while True:
        try:
            socket.create_connection((HOST, int(PORT)), timeout=5).close()
            return
        except OSError:
            time.sleep(0.2)


if RANK == "0":
    serve_rendezvous()
wait_for_rendezvous()
variables = {
    "HOROVOD_CONTROLLER": "gloo",
    "HOROVOD_CPU_OPERATIONS": "gloo",
    "HOROVOD_GLOO_RENDEZVOUS_ADDR": HOST,
    "HOROVOD_GLOO_RENDEZVOUS_PORT": PORT,
    # Also how long a rank waits in hvd.init() for a slower one.
    "HOROVOD_GLOO_TIMEOUT_SECONDS": os.environ.get("HOROVOD_GLOO_TIMEOUT_SECONDS", "300"),
    "HOROVOD_GLOO_IFACE": os.environ.get("HOROVOD_GLOO_IFACE", "eth0"),
    "HOROVOD_HOSTNAME": f"pod-{RANK}",
    "HOROVOD_RANK": RANK,
    "HOROVOD_SIZE": SIZE,
    "HOROVOD_LOCAL_RANK": "0",
    "HOROVOD_LOCAL_SIZE": "1",
    "HOROVOD_CROSS_RANK": RANK,
    "HOROVOD_CROSS_SIZE": SIZE,
}
script = subprocess.Popen(sys.argv[1:], env={**os.environ, **variables})
signal.signal(signal.SIGTERM, lambda number, _: script.send_signal(number))
code = script.wait()
sys.exit(code if code >= 0 else 128 - code)
