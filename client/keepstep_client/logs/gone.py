"""What is left of the logs of pods that are gone: tails in status, and longer ones in the store."""

import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager

from keepstep_agent.storage.layout import logs_folder
from keepstep_client.checkpoints.results import Results
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.logs.pod import LogLine
from keepstep_client.status import JobStatus

OpenStore = Callable[[], AbstractContextManager[Results]]
# By a slot and an attempt.
Wanted = Callable[[str, int], bool]

_STORED = re.compile(r"([a-z]+-[0-9]+)-([0-9]+)\.log")


def cut_short(job: JobStatus) -> list[Json]:
    """The attempts that did not finish, the evaluator's too."""
    status = job.raw.get("status", {})
    attempts = (*status.get("attempts", ()), *status.get("evaluator", {}).get("attempts", ()))
    return [each for each in attempts if "cause" in each]


def lines_of(job: JobStatus, store: OpenStore, wanted: Wanted) -> list[LogLine]:
    texts = {
        (each["number"], each["pod"].removeprefix(f"{job.name}-").rpartition("-")[0]): each["logTail"]
        for each in cut_short(job)
        if each.get("logTail") and each.get("pod")
    }
    status = job.raw.get("status", {})
    finished = (
        (slot, each["number"]) for each in status.get("attempts", ()) for slot in each.get("finished", ())
    )
    try:
        if "run" in status and (cut_short(job) or any(wanted(*each) for each in finished)):
            with store() as found:
                texts |= _stored(found, job.raw["metadata"]["uid"], wanted)
    except KeepstepError as error:
        warnings.warn(f"Of pods that are gone, only what status has is shown. {error}", stacklevel=1)
    return _as_lines(texts, wanted)


def of_deleted_job(store: OpenStore, wanted: Wanted) -> list[LogLine]:
    with store() as found:
        if not (lines := _as_lines(_stored(found, found.job_uid or "none", wanted), wanted)):
            raise KeepstepError(f"The job is gone, and {found.store.url} has no such log.")
    return lines


def _as_lines(texts: Mapping[tuple[int, str], str], wanted: Wanted) -> list[LogLine]:
    return [
        LogLine(slot, attempt, line)
        for (attempt, slot), text in sorted(texts.items())
        if text and wanted(slot, attempt)
        for line in text.removesuffix("\n").split("\n")
    ]


def after(heard: Sequence[LogLine], tail: list[LogLine]) -> list[LogLine]:
    """What of a log's tail follows the lines last heard. In doubt a line comes twice, rather than never."""
    for end in sorted(range(1, len(tail) + 1), key=lambda end: end < len(heard)):  # whole matches first
        if tail[max(0, end - len(heard)) : end] == heard[-end:]:
            return tail[end:]
    return tail


def _stored(found: Results, job_uid: str, wanted: Wanted) -> dict[tuple[int, str], str]:
    folder = logs_folder(job_uid)
    return {
        (int(named[2]), named[1]): (found.store.read(f"{folder}/{named[0]}") or b"").decode(errors="replace")
        for named in filter(None, map(_STORED.fullmatch, found.store.children(folder)))
        if wanted(named[1], int(named[2]))
    }
