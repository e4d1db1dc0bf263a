"""Fashion-MNIST with DistributedDataParallel, under `torchrun` or plain `python`.

All that it knows of Keepstep is the folder. Each rank writes its part of a checkpoint there, in its own pod.
"""

import gzip
import hashlib
import os
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

FOLDER = Path(os.environ.get("KEEPSTEP_CHECKPOINT_DIR", "checkpoints"))
STEPS = int(os.environ.get("KEEPSTEP_PARAM_STEPS", 3000))
# Slows it down, for those who want the time to evict a pod.
PAUSE_SECONDS = float(os.environ.get("KEEPSTEP_PARAM_PAUSE", 0))
DATA = Path(os.environ.get("KEEPSTEP_PARAM_DATA", "/usr/share/datasets/fashion-mnist"))
BATCH_SIZE, SAVE_EVERY, KEEP = 240, 200, 2

device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
told_to_stop = threading.Event()
signal.signal(signal.SIGTERM, lambda *_: told_to_stop.set())


def read(name: str, offset: int) -> Any:
    return torch.tensor(np.frombuffer(gzip.decompress((DATA / name).read_bytes()), np.uint8, offset=offset))


def saved_steps() -> list[int]:
    return sorted(int(each.name.removeprefix("step-")) for each in FOLDER.glob("step-*"))


def state() -> dict[str, Any]:
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


images = read("train-images-idx3-ubyte.gz", 16).reshape(-1, 784)
labels = read("train-labels-idx1-ubyte.gz", 8).long()
torch.manual_seed(0)
layers = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Dropout(0.2), nn.Linear(256, 10))
model = nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.Adam(model.parameters())

if step := max(saved_steps(), default=0):
    dcp.load(stored := state(), checkpoint_id=FOLDER / f"step-{step}")
    set_state_dict(model, optimizer, model_state_dict=stored["model"], optim_state_dict=stored["optimizer"])
    print(f"Resuming at step {step}.")

while step < STEPS:
    # Batch and dropout follow from the step's number, so a resumed run repeats them.
    batch = np.random.default_rng(step).choice(len(labels), BATCH_SIZE, replace=False)
    rows = np.array_split(batch, dist.get_world_size())[dist.get_rank()]
    torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
    loss = nn.functional.cross_entropy(model(images[rows].to(device) / 255), labels[rows].to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    step += 1
    # Every rank hears of any one's SIGTERM, so that all stop at the same step.
    dist.all_reduce(stop := torch.tensor(int(told_to_stop.is_set())))
    if stop or step % SAVE_EVERY == 0 or step == STEPS:
        dcp.save(state(), checkpoint_id=FOLDER / f"step-{step}")
        print(f"Step {step}: loss {loss.item():.4f}")
        if os.environ["LOCAL_RANK"] == "0":  # each pod has a disk of its own
            for old in saved_steps()[:-KEEP]:
                shutil.rmtree(FOLDER / f"step-{old}")
    if stop:
        dist.barrier()  # torchrun ends a pod's other ranks as soon as one has exited
        sys.exit(75)  # a worker that exits with 0 says that it has finished
    time.sleep(PAUSE_SECONDS)

digest = hashlib.sha256(b"".join(each.detach().cpu().numpy().tobytes() for each in model.parameters()))
print(f"Final state: {digest.hexdigest()}")
dist.destroy_process_group()
