"""The small model that PyTorch's sides share."""

import hashlib
import os
import time
from typing import Any

import torch

from bench.recovery.scripts.clock import FOLDER, finish_step

BATCH_SIZE, STEPS = 96, 100 * int(os.environ["EPOCHS"])
X = torch.randn(1000 * BATCH_SIZE, 32, generator=torch.Generator().manual_seed(0))
Y = X[:, :1] * X[:, 1:2]
torch.set_num_threads(1)


def build() -> tuple[Any, Any]:
    torch.manual_seed(0)
    linear, relu = torch.nn.Linear, torch.nn.ReLU
    model = torch.nn.Sequential(linear(32, 64), relu(), linear(64, 64), relu(), linear(64, 1))
    return model, torch.optim.Adam(model.parameters())


def share(step: int, number: int, parts: int) -> tuple[Any, Any]:
    rows = (torch.arange(BATCH_SIZE) + step * BATCH_SIZE).chunk(parts)[number] % len(X)
    return X[rows], Y[rows]


def loss_of(model: Any, data: Any) -> Any:
    """It waits as a process would for its GPU, which leaves the cores to the cluster."""
    time.sleep(0 if (FOLDER / "hurry").exists() else float(os.environ["STEP_SECONDS"]))
    return torch.nn.functional.mse_loss(model(data[0]), data[1])


def finish(model: Any) -> None:
    weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
    (FOLDER / "checksum").write_text(hashlib.sha256(weights).hexdigest())
    finish_step(STEPS + 1, 0)
