"""For torchft, with one process in each replica group. Each has its own part of every batch."""

import importlib
import os
import signal
import socket
import sys
import time
from datetime import timedelta
from typing import Any
from unittest.mock import Mock

import torch.distributed as dist

from bench.recovery.scripts import clock
from bench.recovery.scripts import torch_workload as workload

# Its telemetry is off, and does not import with the OpenTelemetry that the stores' libraries bring.
sys.modules["torchft.otel"] = Mock()
torchft = importlib.import_module("torchft")
socket.gethostname = lambda: "localhost"  # by which it tells a new replica where to fetch the state
if address := os.environ.get("LIGHTHOUSE"):  # with the times of torchft's own guide
    server = importlib.import_module("torchft.coordination").LighthouseServer
    lighthouse = server(address, min_replicas=1, join_timeout_ms=10_000, quorum_tick_ms=100)
    signal.pause()
replica, replicas = int(os.environ["REPLICA"]), int(os.environ["REPLICAS"])
model, inner = workload.build()


def load(stored: Any) -> None:
    model.load_state_dict(stored["model"])
    inner.load_state_dict(stored["optimizer"])


store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
manager = torchft.Manager(
    torchft.ProcessGroupGloo(timedelta(seconds=5)),
    load,
    lambda: {"model": model.state_dict(), "optimizer": inner.state_dict()},
    min_replica_size=1,
    replica_id=f"replica_{replica}",
    hostname="localhost",
    store_addr="localhost",
    store_port=store.port,
    rank=0,
    world_size=1,
)
wrapper, optimizer = torchft.DistributedDataParallel(manager, model), torchft.Optimizer(manager, inner)
# So that a calm run has all replicas from its first step.
(clock.FOLDER / f"ready-{replica}").touch()
while len(list(clock.FOLDER.glob("ready-*"))) < replicas:
    time.sleep(0.1)
time.sleep(0.3)  # for the lighthouse to have heard the last one
while (step := manager.current_step()) < workload.STEPS:
    optimizer.zero_grad()
    workload.loss_of(wrapper, workload.share(step, replica, replicas)).backward()
    optimizer.step()
    if manager.current_step() > step:
        clock.finish_step(manager.current_step(), manager.num_participants())
workload.finish(model)
os._exit(0)
