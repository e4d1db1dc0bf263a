"""Training time lost to one checkpoint."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from bench.case import OURS, Case, Setting, Sides, Target
from bench.library.workers import measuring
from keepstep.protocol import names
from keepstep.protocol.folder import AttemptFolder, write_record
from keepstep.protocol.records import StoreState

PEER = "Checkpoint.write"
# Eight layers of this width are 403 MB with Adam's moments, and so are 24 frozen ones.
WIDTH = 2048


@contextmanager
def _prepare(step: str, setting: Setting) -> Iterator[Sides]:
    with ExitStack() as stack:
        sides = {}
        for side in (OURS, PEER):
            # As in a pod, where neither side waits for the disk.
            pod = AttemptFolder(Path(stack.enter_context(tempfile.TemporaryDirectory())), 1)
            pod.outbox.mkdir(parents=True)
            write_record(pod.store_state, StoreState(resumed_step=0))
            variables = {names.POD_DIR: str(pod.pod_dir), names.ATTEMPT: "1"}
            arguments = (side, step, pod.outbox, 16 if setting.tiny else WIDTH)
            sides[side] = stack.enter_context(
                measuring("save_script.py", *arguments, workers=1, folder=pod.pod_dir, variables=variables)
            )
        yield sides


_TARGETS = [Target("lost, s", "at most", 0.25, PEER)]
SAVE = Case("save", "One 400 MB checkpoint, while steps use every core", partial(_prepare, "cpu"), _TARGETS)
SAVE_WAITING = Case(
    "save-waiting", "One 400 MB checkpoint, while steps mostly wait", partial(_prepare, "waiting"), _TARGETS
)
SAVE_FROZEN = Case(
    "save-frozen", "One checkpoint with a frozen backbone of 400 MB", partial(_prepare, "frozen"), _TARGETS
)
