"""Which of a pod's two assignments counts: its annotation, or the one that was sent straight to its agent.

Each ends in a stamp. Its lock is the digest of a key that only the acting operator has. So the right to
patch the pod decides who may send to it, and the next operator's annotation outranks all that the last sent.
"""

from __future__ import annotations

import hashlib
import re
from typing import NamedTuple

# One more field of the JSON, which a pod of 0.2.0 ignores. It comes last, to be found without parsing.
_FIELD = ',"stamp":'
_VALUE = re.compile(r'"([0-9a-f]{64})/([0-9]{1,18})"}\s*')


class Stamp(NamedTuple):
    lock: str
    serial: int


def lock_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def add_stamp(assignment: str, stamp: Stamp) -> str:
    return f'{assignment[:-1]}{_FIELD}"{stamp.lock}/{stamp.serial}"}}'


def stamp_of(text: str) -> Stamp | None:
    _, field, value = text.rpartition(_FIELD)
    found = _VALUE.fullmatch(value) if field else None
    return Stamp(found[1], int(found[2])) if found else None


def without_stamp(text: str) -> str:
    return text.rpartition(_FIELD)[0] + "}" if stamp_of(text) else text


def outranks(sent: str, known: str) -> bool:
    new, old = stamp_of(sent), stamp_of(known)
    return bool(new and old and new.lock == old.lock and new.serial > old.serial)


def opens(key: str, text: str) -> bool:
    return (stamp := stamp_of(text)) is not None and stamp.lock == lock_of(key)
