"""Snapshots of a project's code. Each is named by its checksum, so all that run one run the same bytes."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from keepstep_agent.storage.errors import UnsoundError
from keepstep_agent.storage.layout import CODE, code_path
from keepstep_agent.storage.store import Store


def store_snapshot(store: Store, sha256: str, archive: Path) -> None:
    if (path := code_path(sha256)).removeprefix(f"{CODE}/") not in store.children(CODE):
        with archive.open("rb") as source:
            store.upload(path, source, archive.stat().st_size)


def save_snapshot(chunks: Iterable[bytes], sha256: str, target: Path) -> None:
    """`target` appears whole and verified, or not at all."""
    draft, digest = target.with_name(f".{target.name}"), hashlib.sha256()
    with draft.open("wb") as output:
        for chunk in chunks:
            digest.update(chunk)
            output.write(chunk)
    if digest.hexdigest() != sha256:
        raise UnsoundError("it does not match its checksum")
    draft.replace(target)
