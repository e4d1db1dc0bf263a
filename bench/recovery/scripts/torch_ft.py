"""For torchft, with one process in each replica group. Each has its own part of every batch."""

import os
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
import torchft

from bench.recovery.scripts import torch_workload as workload

socket.gethostname = lambda: "localhost"  # by which it tells a new replica where to fetch the state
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
while (step := manager.current_step()) < workload.STEPS:
    optimizer.zero_grad()
    workload.loss_of(wrapper, workload.share(step, replica, replicas)).backward()
    optimizer.step()
    if manager.current_step() > step:
        workload.finish_step(manager.current_step(), manager.num_participants())
workload.finish(model)
os._exit(0)
