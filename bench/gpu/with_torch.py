"""Hugging Face's ResNet-50 or GPT-2 with random weights, in bfloat16 autocast and without `torch.compile`."""

from typing import Any

import torch
import torch.nn.functional as F  # noqa: N812
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification

from bench.gpu import workload

given = workload.arguments()
run = None if given.plain else workload.init("torch", given)
device = run.device if run else torch.device("cuda")
model: Any
if given.model == "resnet50":
    model = ResNetForImageClassification(ResNetConfig(num_labels=workload.CLASSES))
    model.to(device, memory_format=torch.channels_last)
else:
    model = GPT2LMHeadModel(GPT2Config(use_cache=False)).to(device)
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)


def loss_of(shard: Any) -> Any:
    x, y = shard
    with torch.autocast(device.type, torch.bfloat16):
        logits = model(x.permute(0, 3, 1, 2) / 255 if given.model == "resnet50" else x).logits
        return F.cross_entropy(logits.flatten(0, -2), y.flatten())


def one_step(batch: Any) -> float:
    if run:
        loss = run.backward(loss_of, batch)
    else:
        (loss := loss_of([torch.from_numpy(each).to(device) for each in batch])).backward()
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())


if run:
    state = {"model": model, "optimizer": optimizer}
    steps = run.steps(given.steps, data=workload.data(given), batch_size=given.batch_size, state=state)
workload.train(steps if run else workload.plain_batches(given), one_step, given)
