"""What each restart cost."""

from dataclasses import dataclass

from keepstep_client.status import Attempt, JobStatus
from keepstep_client.text import some


@dataclass(frozen=True)
class Restart:
    ended: Attempt
    # From its last step to the next one that was done. None until there is one.
    pause: float | None

    def __str__(self) -> str:
        ended = self.ended
        words = f"Attempt {ended.number}: {ended.message or ended.cause}"
        if self.pause is None or ended.lost_steps is None:
            return f"{words}."
        lost = some(ended.lost_steps, "step")
        return f"{words}. Paused for {self.pause:.1f} s after step {ended.last_step}, {lost} lost."


def restarts_of(job: JobStatus) -> list[Restart]:
    attempts, restarts = job.attempts, []
    for at, attempt in enumerate(attempts):
        resumed = next((each.first_step_time for each in attempts[at + 1 :] if each.first_step_time), None)
        if attempt.cause:
            last = attempt.last_step_time
            restarts.append(Restart(attempt, (resumed - last).total_seconds() if resumed and last else None))
    return restarts
