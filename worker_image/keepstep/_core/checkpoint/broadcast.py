"""Only the leader of an elastic job downloads the checkpoint. This gives it to the others."""

import contextlib
import json
from pathlib import Path

import numpy as np

from keepstep._core.cluster.collective import Collective

CHUNK_BYTES = 1 << 24


def broadcast(checkpoint: Path, target: Path | None, collective: Collective) -> Path:
    """All workers call it together. Returns where this one has it: a worker that needs none has no target."""
    assert collective.group
    leads = collective.rank == 0
    sizes = {each.name: each.stat().st_size for each in checkpoint.iterdir()} if leads else {}
    for stale in target.iterdir() if target else ():
        stale.unlink()
    for name, size in json.loads(collective.exchange(json.dumps(sizes).encode())[0]).items():
        with contextlib.ExitStack() as stack:
            source = stack.enter_context((checkpoint / name).open("rb")) if leads else None
            copy = stack.enter_context((target / name).open("wb")) if target else None
            for start in range(0, size, CHUNK_BYTES):
                length = min(size - start, CHUNK_BYTES)
                # In few sizes, since a framework may keep something for each.
                chunk = np.zeros(max(1 << (length - 1).bit_length(), 1 << 12), np.uint8)
                if source and source.readinto(chunk.data[:length]) != length:
                    raise OSError(f"{checkpoint / name} has become shorter while it was sent.")
                with collective.clock.waiting():
                    chunk = collective.group.broadcast(chunk)
                if copy:
                    copy.write(chunk.data[:length])
    return target or checkpoint
