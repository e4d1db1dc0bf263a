"""The peer in PyTorch: DistributedDataParallel, which saves to a shared volume, also on SIGTERM."""

import os
import signal
import sys
from itertools import count

import torch
import torch.distributed as dist

from bench.recovery.scripts import clock, shapes, torch_models
from bench.recovery.scripts.hosts import HOSTS, RANK, wait_for_names

wait_for_names()
dist.init_process_group("gloo", f"tcp://{HOSTS[0]}:2222", rank=RANK, world_size=len(HOSTS))
(model, optimizer), file, first = torch_models.build(), clock.FOLDER / "state.pt", 0
if file.exists():
    stored = torch.load(file)
    model.load_state_dict(stored["model"])
    optimizer.load_state_dict(stored["optimizer"])
    first = stored["step"]
wrapper, notice = torch.nn.parallel.DistributedDataParallel(model), torch.zeros(1)
signal.signal(signal.SIGTERM, lambda *_: notice.fill_(1))
x, y = (each.unflatten(0, (shapes.BATCHES, len(HOSTS), -1))[:, RANK] for each in torch_models.data())
for step in count(first):
    torch_models.loss_of(wrapper, (x[step % len(x)], y[step % len(y)])).backward()
    optimizer.step()
    optimizer.zero_grad()
    clock.finish_step_as(RANK, step + 1)
    dist.all_reduce(stops := notice.clone())
    if RANK == 0 and (stops or (step + 1) % int(os.environ["EVERY_STEPS"]) == 0):
        stored = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
        torch.save(stored, draft := file.with_suffix(".tmp"))
        draft.replace(file)
    if stops:
        sys.exit(1)
