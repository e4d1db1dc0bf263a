"""A PyTorch script that does what its `habit` names around its loop, and waits where the test wants it to."""

import multiprocessing
import os
import signal
from pathlib import Path

import numpy as np
import torch.distributed as dist
from cues import die_in_the_next_sum, wait_in
from frameworks.with_torch import Trainer

import keepstep

POD = Path(os.environ["KEEPSTEP_POD_DIR"])
is_first = os.environ["KEEPSTEP_INDEX"] == "0"
run = keepstep.init(seed=1, framework="torch")
habit, is_follower = run.parameters["habit"], os.environ.get("KEEPSTEP_PROCESS", "0")[0] != "0"
with (POD / "starts").open("a") as starts:
    starts.write("." * (not is_follower))
x = np.random.default_rng(0).normal(size=(70, 5)).astype("float32")
trainer = Trainer(run, 8, 0.03)


def steps():
    return run.steps(10, data=(x, x[:, :1]), batch_size=17, state=trainer.state)


if habit == "makes a group at once" and not is_first:
    (POD / "is in the beginning").touch()
else:
    wait_in("the beginning")
if habit == "exports in a step, and knows its size":
    print(run.world_size)
if habit == "forks":
    pool = multiprocessing.get_context("fork").Pool(1)
    (POD / "has forked").touch()
if habit.startswith("makes a group"):
    dist.init_process_group("gloo")
if habit == "holds on to a loop":
    for _, batch in (bar := steps()):
        trainer.step(batch, lambda: None)
        break
if habit == "exports twice":
    for _, batch in steps():
        trainer.step(batch, lambda: None)
    run.export(trainer.model)
for step, batch in steps():
    trainer.step(batch, lambda: None)
    if habit == "exports a step ahead of a peer" and step == 6 and is_first:
        die_in_the_next_sum()
    if habit.startswith("exports") and step == 7:
        if habit.startswith("exports in a step") and is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        run.export(trainer.model)
    if step == 8:
        wait_in("a step")
if habit != "ends its first process" or is_follower:
    wait_in("the end")
