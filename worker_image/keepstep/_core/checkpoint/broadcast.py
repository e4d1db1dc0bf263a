"""Only the leader of an elastic job downloads the checkpoint. This gives it to the others."""

import contextlib
import json
from pathlib import Path

import numpy as np

from keepstep._core.cluster.collective import Collective
from keepstep.protocol.disk import write_in_parts

CHUNK_BYTES = 1 << 20


def broadcast(checkpoint: Path, target: Path | None, collective: Collective) -> Path:
    """All workers call it together. Returns where this one has it: a worker that needs none has no target."""
    assert collective.group
    leads = collective.rank == 0
    sizes = {each.name: each.stat().st_size for each in checkpoint.iterdir()} if leads else {}
    for stale in target.iterdir() if target else ():
        stale.unlink()
    # One for all chunks, since faulting new pages in takes longer than sending them.
    buffer = np.empty(CHUNK_BYTES, np.uint8)
    for name, size in json.loads(collective.exchange(json.dumps(sizes).encode())[0]).items():
        with contextlib.ExitStack() as stack:
            source = stack.enter_context((checkpoint / name).open("rb")) if leads else None
            copy = stack.enter_context((target / name).open("wb")) if target else None
            for start in range(0, size, CHUNK_BYTES):
                chunk = buffer[: size - start]
                if source and source.readinto(chunk.data) != len(chunk):
                    raise OSError(f"{checkpoint / name} has become shorter while it was sent.")
                with collective.clock.waiting():
                    collective.group.broadcast(chunk)
                if copy:
                    write_in_parts(copy, chunk.data)
    return target or checkpoint
