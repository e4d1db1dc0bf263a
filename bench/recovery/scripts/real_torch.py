"""Keepstep's side for a real model in PyTorch, with shards or without."""

import os
from functools import partial

import keepstep
from bench.recovery.scripts import clock, shapes, torch_models

shards = int(os.environ["SHARDS"]) or None
run = keepstep.init(framework="torch", shards=shards, checkpoint_every_steps=int(os.environ["EVERY_STEPS"]))
model, optimizer = torch_models.build()
state = {"model": model, "optimizer": optimizer}
for step, batch in run.steps(10**6, data=torch_models.data(), batch_size=shapes.BATCH_SIZE, state=state):
    run.backward(partial(torch_models.loss_of, model), batch)
    optimizer.step()
    optimizer.zero_grad()
    for each in range(int(os.environ["LOGGED"]) if step == 1 else 0):
        run.log({"loss": 1 / (each + 1), "rate": 1e-4})
    if step:  # which a newcomer takes alone
        clock.finish_step(step + 1, run.world_size) if shards else clock.finish_step_as(run.rank, step + 1)
