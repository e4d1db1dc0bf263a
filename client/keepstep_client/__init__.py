"""Keepstep from Python, and the `keepstep` command on top of it.

job = Client().submit("train.py", image="my/tf", workers=2, objective="val_loss")
job.wait()
model = job.load_model()
"""

from keepstep_client.checkpoints.runs import RunSummary
from keepstep_client.client import Client
from keepstep_client.errors import FailedError, KeepstepError, NotFoundError, WaitTimeoutError
from keepstep_client.handles import Job, Sweep
from keepstep_client.logs import LogLine
from keepstep_client.status import Attempt, Checkpoint, Condition, JobStatus, Note, SweepStatus, Trial

__all__ = [
    "Attempt",
    "Checkpoint",
    "Client",
    "Condition",
    "FailedError",
    "Job",
    "JobStatus",
    "KeepstepError",
    "LogLine",
    "NotFoundError",
    "Note",
    "RunSummary",
    "Sweep",
    "SweepStatus",
    "Trial",
    "WaitTimeoutError",
]
