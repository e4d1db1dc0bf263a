"""Claims: create-only objects through which each attempt gets a writer number and one resume point.

A leader puts up a fence before it looks at the checkpoints, and a writer that sees a higher fence prunes
nothing. One that saw none had committed before the leader looked, and prunes only what is older than that.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import MANIFEST
from keepstep.protocol.records import Refusal
from keepstep_agent.storage.catalog import list_checkpoints
from keepstep_agent.storage.errors import FatalError, StoreError, SupersededError
from keepstep_agent.storage.layout import WRITERS
from keepstep_agent.storage.store import Store


@dataclass(frozen=True)
class Claim:
    writer: int
    job_uid: str
    attempt: int
    resume: CheckpointId | None
    # In the warm start's run. Later claims of the job repeat it.
    warm_start: CheckpointId | None = None
    job: str = ""
    # The number of the job's first claim. Unknown in those of 0.2.0.
    first_writer: int = 0
    # `resume` was still being uploaded, and the attempt began from the leader's own copy.
    is_ahead: bool = False

    def awaits(self, checkpoint: CheckpointId) -> bool:
        """Whether that led up to where the attempt began, and so may still be committed."""
        last = self.resume if self.is_ahead else None
        return last is not None and checkpoint.writer == last.writer and checkpoint <= last


def latest_claim(store: Store, job_uid: str) -> tuple[int, Claim | None]:
    """The highest writer number that is taken, and the job's own latest claim, if it still has the run."""
    writers = _numbers(store, "json")
    newest = None
    for claim in _read(store, writers):
        newest = newest or claim
        if claim.job_uid == job_uid:
            if claim is not newest:
                raise _taken_over(store, newest)
            return writers[0], claim
    return max(writers, default=0), None


def all_claims(store: Store) -> list[Claim]:
    """Oldest first. A job's follow each other, since one that has lost the run never gets it back."""
    return list(_read(store, _numbers(store, "json")))[::-1]


def was_passed_over(store: Store, checkpoint: CheckpointId) -> bool:
    """Whether a later attempt has begun from an earlier point."""
    later = [each for each in _numbers(store, "json") if each > checkpoint.writer]
    return any(each.resume is None or each.resume < checkpoint for each in _read(store, later))


def highest_writer(store: Store) -> int:
    return max(_numbers(store, "json"), default=0)


def put_up_fence(store: Store, writer: int) -> None:
    store.create(f"{WRITERS}/{writer:06d}.fence", b"")
    if writer not in _numbers(store, "fence"):
        # Some other web server, say, whose every answer would pass for an empty run.
        raise StoreError(f"{store.url} does not list what was just written to it. Is the endpoint right?")


def is_fenced_off(store: Store, writer: int) -> bool:
    return max(_numbers(store, "fence|json"), default=0) > writer


def make_claim(store: Store, claim: Claim) -> bool:
    """Returns False if another took that writer number first."""
    fields = {
        "jobUid": claim.job_uid,
        "job": claim.job,
        "attempt": claim.attempt,
        "resume": claim.resume and str(claim.resume),
        "warmStart": claim.warm_start and str(claim.warm_start),
        "firstWriter": claim.first_writer,
        **({"ahead": True} if claim.is_ahead else {}),
    }
    return store.create(_path(claim.writer), json.dumps(fields).encode())


def check_claim(store: Store, checkpoint: CheckpointId, job_uid: str) -> None:
    """Raises if the run has a newer writer, unless that awaits this checkpoint and has pruned nothing."""
    for newer in _read(store, [each for each in _numbers(store, "json") if each > checkpoint.writer]):
        if newer.job_uid != job_uid:
            raise _taken_over(store, newer)
        if not newer.awaits(checkpoint) or _has_committed(store, newer.writer):
            raise SupersededError(f"Attempt {newer.attempt} has taken over from this attempt.")


def _has_committed(store: Store, writer: int) -> bool:
    own = (each for each in list_checkpoints(store) if each.writer == writer)
    return any(store.read(f"{each.folder}/{MANIFEST}") is not None for each in own)


def _taken_over(store: Store, by: Claim) -> FatalError:
    return FatalError(
        f"Job {by.job} (UID {by.job_uid}) has taken over {store.url}. Jobs that run at the same time need "
        "different values of checkpoints.run.",
        Refusal.RUN_TAKEN_OVER,
    )


def _numbers(store: Store, kind: str) -> list[int]:
    """Highest first."""
    matches = (re.fullmatch(rf"([0-9]{{6}})\.({kind})", name) for name in store.children(WRITERS))
    return sorted((int(match[1]) for match in matches if match), reverse=True)


def _read(store: Store, writers: list[int]) -> Iterator[Claim]:
    for writer in writers:
        if (content := store.read(_path(writer))) is None:
            continue
        try:
            fields = json.loads(content)
            claim = Claim(
                writer,
                fields["jobUid"],
                int(fields["attempt"]),
                _checkpoint(fields["resume"]),
                _checkpoint(fields.get("warmStart")),
                fields.get("job", ""),
                int(fields.get("firstWriter", 0)),
                bool(fields.get("ahead")),
            )
        except (ValueError, KeyError, TypeError) as error:
            raise FatalError(f"{store.url}/{_path(writer)} is damaged ({error!r}): delete it.") from error
        yield claim


def _checkpoint(text: str | None) -> CheckpointId | None:
    if text is not None and CheckpointId.parse(text) is None:
        raise ValueError(f"{text!r} names no checkpoint")
    return CheckpointId.parse(text or "")


def _path(writer: int) -> str:
    return f"{WRITERS}/{writer:06d}.json"
