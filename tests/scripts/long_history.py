"""Each worker logs many numbers of its own, and says how many entries it compares with the leader's."""

import json
import sys
from pathlib import Path

import numpy as np

from keepstep._core import process
from keepstep._core.settings import Options

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.numpy_backend import NumPyBackend

session = process.start(Options(objective="own"), NumPyBackend)
collective, from_leader = session.backend.collective, session.backend.collective.from_leader


def counted(content):
    print("COMPARED", len(content.splitlines()), flush=True)
    return from_leader(content)


collective.from_leader = counted
for _ in session.loop.steps(20, {"v": np.zeros(1)}):
    for each in np.random.random(300):
        session.stages.log({"own": each})
print("RESULT", json.dumps(session.stages.record.summary))
