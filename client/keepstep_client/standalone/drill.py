"""`keepstep drill`: does the user's own script end the same when it is interrupted, and resized?"""

import json
import signal
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from keepstep.protocol import names
from keepstep.protocol.folder import RECORD, saved_checkpoints
from keepstep.protocol.records import Drill
from keepstep.protocol.slot import Slot
from keepstep_client.errors import KeepstepError
from keepstep_client.standalone.processes import Shape, run_processes
from keepstep_client.text import some

FEWEST_STEPS = 6
LOG_LINES = 30

# The digests of the state, by step and by the moment within it.
Trace = dict[tuple[int, str], dict[str, str]]


class Verdict(NamedTuple):
    identical: bool
    message: str


def run_drill(command: Sequence[str], shape: Shape, report: Callable[[str], None]) -> Verdict:
    """Its checkpoints are temporary, so those of the script's own runs stay as they are."""
    with tempfile.TemporaryDirectory(prefix="keepstep-drill-") as folder:
        report("Running uninterrupted.")
        calm = _launch(command, shape, Path(folder, "calm"), Drill(), None)
        steps = [step for step, moment in calm if not moment]
        if len(steps) < FEWEST_STEPS:
            raise KeepstepError(
                f"A drill needs {FEWEST_STEPS} steps of run.fit or run.steps; the script made {len(steps)}."
            )
        term, kill = steps[len(steps) // 3 - 1], steps[2 * len(steps) // 3]
        other = _resized(shape, _shards(Path(folder, "calm", "checkpoints")), report)
        away, back = (f" on {some(each.workers, 'worker')}" * (other != shape) for each in (other, shape))
        stop, crash = Drill(signal=signal.SIGTERM, step=term), Drill(signal=signal.SIGKILL, step=kill)
        legs = [
            (stop, shape, f"Running again, with a SIGTERM at step {term}.", ""),
            (crash, other, f"Resuming{away}, with a SIGKILL at step {kill}.", "SIGTERM"),
            (Drill(), shape, f"Resuming{back} to the end.", "SIGKILL"),
        ]
        reached: set[tuple[int, str]] = set()
        for drill, size, announcement, after in legs:
            report(announcement)
            trace = _launch(command, size, Path(folder, "interrupted"), drill, max(2, (kill - term) // 2))
            if difference := _first_difference(calm, trace):
                return Verdict(False, f"Different: {difference}\n{_hint(after, resized=other != shape)}")
            reached |= set(trace)
    if missing := [step for step, moment in calm if (step, moment) not in reached]:
        return Verdict(False, f"Different: the interrupted run never came to step {missing[0]}.")
    sizes = f", on {shape.workers} and {other.workers} workers" if other != shape else ""
    return Verdict(True, f"Identical: all {steps[-1]} steps match after a SIGTERM and a SIGKILL{sizes}.")


def _shards(run: Path) -> int | None:
    saved = saved_checkpoints(run)
    return json.loads((saved[-1] / RECORD).read_bytes()).get("shards") if saved else None


def _resized(shape: Shape, shards: int | None, report: Callable[[str], None]) -> Shape:
    """It has fewer workers if it can, since the machine is known to have room for those."""
    if not shards:
        return shape
    if shape.workers == 1 and (shards == 1 or shape.gpus):
        needs = "at least 2 shards" if shards == 1 else "--workers 2, with GPUs for both"
        report(f"The run is not resized, which needs {needs}.")
        return shape
    report(f"The run has {shards} shards, so it is also resized.")
    return replace(shape, workers=shape.workers - 1 or 2)


def _launch(
    command: Sequence[str], shape: Shape, folder: Path, drill: Drill, every_steps: int | None
) -> Trace:
    folder.mkdir(exist_ok=True)
    trace, log = folder / "trace", folder / "log"
    trace.write_text("")

    def variables(slot: Slot) -> dict[str, str]:
        own = Drill(
            trace=str(trace) if slot == shape.slots[0] else None,
            signal=drill.signal if slot == shape.slots[-1] else None,
            step=drill.step,
        )
        interval = {names.EVERY_STEPS: str(every_steps)} if every_steps else {}
        return {names.CHECKPOINT_DIR: str(folder / "checkpoints"), names.DRILL: own.to_json(), **interval}

    with log.open("wb") as output:
        ending = run_processes(command, shape, output, variables)
    if ending.interrupted:
        raise KeepstepError("The drill was stopped before it had a result.")
    codes: dict[int | None, int] = {
        None: 0,
        signal.SIGTERM: names.EXIT_STOPPED,
        signal.SIGKILL: 128 + signal.SIGKILL,
    }
    # A run that ends before its signal is due has differed, which its trace will show.
    if ending.code not in (0, codes[drill.signal]):
        tail = log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        raise KeepstepError("\n".join([*tail, f"The drill cannot go on. {ending.message}"]))
    # A process that was killed may have left half a line.
    lines = map(json.loads, trace.read_text(encoding="utf-8").split("\n")[:-1])
    return {(each["step"], each["moment"]): each["state"] for each in lines}


def _first_difference(calm: Trace, other: Trace) -> str | None:
    for (step, moment), state in other.items():
        where = f"step {step}" + (moment and f", {moment}")
        if (step, moment) not in calm:
            return f"the uninterrupted run never came to {where}."
        expected = calm[step, moment]
        if changed := [name for name in {**expected, **state} if expected.get(name) != state.get(name)]:
            others = f", and {len(changed) - 1} more" if len(changed) > 1 else ""
            return f"first at {where}, in {changed[0]}{others}."
    return None


def _hint(after: str, *, resized: bool) -> str:
    if not after:
        return "That was before any interruption, so look for randomness that the seed does not reach."
    lacking = "something that training changes and `state` lacks"
    if resized:
        return f"That was after the {after} and a resize, so look for {lacking}, or a use of run.world_size."
    return f"That was after the {after}, so look for {lacking}."
