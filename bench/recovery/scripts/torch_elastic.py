"""For elastic torchrun. It saves after every step, so that a restart redoes none."""

import torch
import torch.distributed as dist

from bench.recovery.scripts import clock
from bench.recovery.scripts import torch_workload as workload

dist.init_process_group("gloo")
(model, optimizer), file, first = workload.build(), clock.FOLDER / "state.pt", 0
if file.exists():
    stored = torch.load(file)
    model.load_state_dict(stored["model"])
    optimizer.load_state_dict(stored["optimizer"])
    first = stored["step"]
wrapper, rank, size = torch.nn.parallel.DistributedDataParallel(model), dist.get_rank(), dist.get_world_size()
for step in range(first, workload.STEPS):
    workload.loss_of(wrapper, workload.share(step, rank, size)).backward()
    optimizer.step()
    optimizer.zero_grad()
    if rank == 0:
        stored = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step + 1}
        torch.save(stored, draft := file.with_suffix(".tmp"))
        draft.replace(file)
    clock.finish_step(step + 1, size)
