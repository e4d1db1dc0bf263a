"""Real training processes on loopback."""

import io
import itertools
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from keepstep.protocol.records import Drill
from keepstep_client.standalone.processes import Shape, run_processes
from tests import fork_server

SCRIPTS = Path(__file__).parent / "scripts"
_starts = itertools.count()


def result_in(output):
    (line,) = (line for line in output.splitlines() if line.startswith("RESULT "))
    return json.loads(line.removeprefix("RESULT "))


@dataclass
class Ended:
    code: int
    output: str

    def of(self, slot):
        assert self.code == 0, self.output
        prefix = f"[{slot}] "
        return result_in(
            "\n".join(x.removeprefix(prefix) for x in self.output.splitlines() if x.startswith(prefix))
        )

    @property
    def result(self):
        return self.of("worker-0")


def run_workers(
    script,
    folder,
    workers,
    every_steps=1000,
    *,
    ps=0,
    evaluator=False,
    cue=None,
    variables=(),
    forked=True,
    **parameters,
):
    """Run the script to its end on so many workers, which keep their checkpoints in `folder`.

    `cue` is (rank, signal, step): that worker sends itself the signal after that step. A script that is
    `forked` finds its `framework` imported.
    """
    variables = {
        **dict(variables),
        "KEEPSTEP_CHECKPOINT_DIR": str(folder),
        "KEEPSTEP_CHECKPOINT_EVERY_STEPS": str(every_steps),
        **{f"KEEPSTEP_PARAM_{name.upper()}": str(value) for name, value in parameters.items()},
    }

    def variables_of(slot):
        cued = cue and slot == ("worker", cue[0])
        return {**variables, "KEEPSTEP_DRILL": Drill(None, *cue[1:]).to_json() if cued else ""}

    output, shape = io.BytesIO(), Shape(workers, ps=ps, evaluator=evaluator)
    path = SCRIPTS / script
    framework = parameters.get("framework", "tensorflow")
    command = fork_server.command(path, next(_starts), framework) if forked else [sys.executable, path]
    ending = run_processes(command, shape, output, variables_of)
    return Ended(ending.code, output.getvalue().decode() + ending.message)
