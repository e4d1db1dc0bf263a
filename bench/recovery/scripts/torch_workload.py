"""The model and the clock that PyTorch's sides share."""

import hashlib
import os
import signal
import socket
import time
from pathlib import Path
from typing import Any

import torch

BATCH_SIZE, STEPS = 96, 100 * int(os.environ["EPOCHS"])
FOLDER = Path(os.environ["TRIAL_FOLDER"])
WORKER = os.environ.get("WORKER") or socket.gethostname()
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


def finish_step(step: int, workers: int) -> None:
    with (FOLDER / "timeline").open("a") as timeline:
        timeline.write(f"{step} {time.time()} {WORKER} {workers}\n")
    if (FOLDER / f"kill-{WORKER}").exists():
        # With the process that has started it, as when a machine goes.
        for process in (os.getppid(), os.getpid()):
            os.kill(process, signal.SIGKILL)


def finish(model: Any) -> None:
    weights = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
    (FOLDER / "checksum").write_text(hashlib.sha256(weights).hexdigest())
    finish_step(STEPS + 1, 0)
