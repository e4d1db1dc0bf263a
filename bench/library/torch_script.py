"""Steps per second of a PyTorch loop, for each line that it is sent."""

import json
import os
import sys
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

import keepstep
from keepstep.protocol import names

side, kind, steps = sys.argv[1], sys.argv[2], int(sys.argv[3])
WORKERS, BATCH_SIZE = int(os.environ[names.WORLD_SIZE]), 128
torch.set_num_threads(1)


def build() -> tuple[Any, Any]:
    if kind == "mlp":
        hidden = [each for _ in range(8) for each in (nn.Linear(256, 256), nn.ReLU())]
        layers = [nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), *hidden, nn.Linear(256, 10)]
    else:
        layers = [
            nn.Conv2d(1, 32, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Conv2d(32, 64, 3),
            nn.ReLU(),
            nn.MaxPool2d(2),
        ]
        layers += [nn.Flatten(), nn.Linear(1600, 128), nn.ReLU(), nn.Linear(128, 10)]
    model = nn.Sequential(*layers)
    return model, torch.optim.Adam(model.parameters())


def loader(rows: Any, size: int, **options: Any) -> Any:
    return torch.utils.data.DataLoader(rows, size, drop_last=True, **options)


def loss_of(model: Any, shard: Any) -> Any:
    return nn.functional.cross_entropy(model(shard[0]), shard[1])


def with_keepstep(rows: Any) -> Iterator[None]:
    run = keepstep.init(framework="torch", shards=WORKERS)
    model, optimizer = build()
    state = {"model": model, "optimizer": optimizer}
    for _, batch in run.steps(10**9, data=loader(rows, BATCH_SIZE, shuffle=True), state=state):
        loss = run.backward(partial(loss_of, model), batch)
        optimizer.step()
        optimizer.zero_grad()
        run.log({"loss": loss})
        yield


def with_ddp(rows: Any) -> Iterator[None]:
    address, rank = f"tcp://{os.environ[names.LEADER_ADDRESS]}", int(os.environ[names.RANK])
    torch.distributed.init_process_group("gloo", address, rank=rank, world_size=WORKERS)
    model, optimizer = build()
    wrapper = nn.parallel.DistributedDataParallel(model)
    while True:
        for batch in loader(rows, BATCH_SIZE // WORKERS, sampler=torch.utils.data.DistributedSampler(rows)):
            loss_of(wrapper, batch).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield


torch.manual_seed(0)
examples = torch.utils.data.TensorDataset(torch.rand(20_000, 1, 28, 28), torch.randint(10, (20_000,)))
training = (with_ddp if side == "DDP" else with_keepstep)(examples)
for _ in sys.stdin:
    next(training)
    began = time.perf_counter()
    for _ in range(steps):
        next(training)
    print(json.dumps({"steps/s": steps / (time.perf_counter() - began)}), flush=True)
