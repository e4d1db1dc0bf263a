"""How a worker tells the benchmark of its steps, and dies on cue."""

import os
import signal
import socket
import time
import uuid
from pathlib import Path

FOLDER = Path(os.environ["TRIAL_FOLDER"])
WORKER = os.environ.get("WORKER") or socket.gethostname()
_PROCESS = uuid.uuid4().hex[:8]


def record(step: int, process: str, workers: int = 0) -> None:
    with (FOLDER / "timeline").open("a") as timeline:
        timeline.write(f"{step} {time.time()} {process} {workers}\n")


def finish_step_as(rank: int, step: int) -> None:
    """In a job of a fixed size, where the leader alone records, and `KILL` names a rank and a step."""
    if rank == 0:
        record(step, _PROCESS)
    if f"{rank}:{step}" == os.environ["KILL"] and not (FOLDER / "killed").exists():
        (FOLDER / "killed").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def finish_step(step: int, workers: int) -> None:
    """In an elastic job, where every worker records."""
    record(step, WORKER, workers)
    die_if_told()


def die_if_told() -> None:
    """With the process that has started it, as when a machine goes. Nothing is left to report or save."""
    if (FOLDER / f"kill-{WORKER}").exists():
        for process in (os.getppid(), os.getpid()):
            os.kill(process, signal.SIGKILL)
