"""What `describe` and the page both work out from a job's status."""

from datetime import datetime

from keepstep_client.diagnose.fixes import last_fault
from keepstep_client.kubectl import Json
from keepstep_client.status import Attempt, JobStatus

LAST_LINES = 12


def objective_of(job: JobStatus) -> Json:
    """With its `metric` and perhaps its `goal`, or empty. The script may have declared it."""
    return dict(job.raw["spec"].get("objective") or job.raw.get("status", {}).get("bestCheckpoint", {}))


def last_words(job: JobStatus) -> list[str]:
    """The end of the failed script's output, unless the job has got past that."""
    fault = last_fault(job)
    return fault.log_tail.splitlines()[-LAST_LINES:] if fault and fault.log_tail else []


def end_of(attempt: Attempt) -> datetime | None:
    """A handover trains on past its cause."""
    return attempt.end_time and max(attempt.end_time, attempt.last_step_time or attempt.end_time)
