"""Claims: create-only objects through which each attempt gets a writer number and one resume point."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage.errors import FatalError
from keepstep_agent.storage.store import Store

FOLDER = "writers"


@dataclass(frozen=True)
class Claim:
    writer: int
    job_uid: str
    attempt: int
    resume: CheckpointId | None


def latest_claim(store: Store, job_uid: str) -> tuple[int, Claim | None]:
    """The highest writer number that is taken, and the job's own latest claim."""
    matches = (re.fullmatch(r"([0-9]{6})\.json", name) for name in store.children(FOLDER))
    writers = sorted((int(match[1]) for match in matches if match), reverse=True)
    own = (claim for claim in _read(store, writers) if claim.job_uid == job_uid)
    return max(writers, default=0), next(own, None)


def make_claim(store: Store, claim: Claim) -> bool:
    """Returns False if another took that writer number first."""
    resume = str(claim.resume) if claim.resume else None
    content = json.dumps({"jobUid": claim.job_uid, "attempt": claim.attempt, "resume": resume})
    return store.create(_path(claim.writer), content.encode())


def _read(store: Store, writers: list[int]) -> Iterator[Claim]:
    for writer in writers:
        if (content := store.read(_path(writer))) is None:
            continue
        try:
            fields = json.loads(content)
            resume = None if fields["resume"] is None else CheckpointId.parse(fields["resume"])
            if resume is None and fields["resume"] is not None:
                raise ValueError(f"{fields['resume']!r} names no checkpoint")
            claim = Claim(writer, fields["jobUid"], int(fields["attempt"]), resume)
        except (ValueError, KeyError, TypeError) as error:
            raise FatalError(f"{store.url}/{_path(writer)} is damaged ({error!r}): delete it.") from error
        yield claim


def _path(writer: int) -> str:
    return f"{FOLDER}/{writer:06d}.json"
