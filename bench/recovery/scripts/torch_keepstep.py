"""Keepstep's side in PyTorch."""

import os
from functools import partial

import keepstep
from bench.recovery.scripts import clock
from bench.recovery.scripts import torch_workload as workload

run = keepstep.init(framework="torch", shards=int(os.environ["SHARDS"]))
model, optimizer = workload.build()
data, state = (workload.X, workload.Y), {"model": model, "optimizer": optimizer}
for step, batch in run.steps(workload.STEPS, data=data, batch_size=workload.BATCH_SIZE, state=state):
    run.backward(partial(workload.loss_of, model), batch)
    optimizer.step()
    optimizer.zero_grad()
    clock.finish_step(step + 1, run.world_size)
workload.finish(model)
