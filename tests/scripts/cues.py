"""What a script does at a test's cue."""

import os
import signal
import time
from pathlib import Path

from keepstep._backends.common.mesh import Mesh


def wait_in(place):
    """For as long as the test's file is there."""
    pod = Path(os.environ.get("KEEPSTEP_POD_DIR", "/none/none"))
    while (pod.parent / f"wait in {place}").exists():
        (pod / f"is in {place}").touch()
        time.sleep(0.05)


def die_in_the_next_sum():
    """Once it has reached the last peer, and no other."""
    transfer = Mesh._transfer

    def reach_only_the_last_peer(mesh, outgoing, incoming):
        transfer(mesh, {max(outgoing): outgoing[max(outgoing)]}, incoming)
        os.kill(os.getpid(), signal.SIGKILL)

    Mesh._transfer = reach_only_the_last_peer
