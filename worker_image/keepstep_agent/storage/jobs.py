"""What a run knows of the jobs that have used it."""

import json
from contextlib import suppress
from typing import Any

from keepstep_agent.storage.layout import JOBS
from keepstep_agent.storage.store import Store


def job_records(store: Store) -> list[dict[str, Any]]:
    """Each with its `metadata` and `spec`, oldest first. A damaged one is left out."""
    dated = []
    for name in store.children(JOBS):
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(store.read(f"{JOBS}/{name}") or b"")
            if record["metadata"].keys() >= {"name", "uid"} and "roles" in record["spec"]:
                dated.append((record["metadata"]["creationTimestamp"], name, record))
    return [record for *_, record in sorted(dated)]
