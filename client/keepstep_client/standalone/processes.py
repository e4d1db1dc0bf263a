"""`keepstep run`: a job's processes on this machine, without Kubernetes."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, NamedTuple

from keepstep.protocol import names
from keepstep.protocol.frameworks import default_variables, group_variables
from keepstep.protocol.gpus import VISIBLE
from keepstep.protocol.peers import peer_variables
from keepstep.protocol.slot import Slot
from keepstep_client.errors import KeepstepError
from keepstep_client.standalone import parent_watch

POLL_SECONDS = 0.05
# After one process has ended badly. A peer that waits for it in `init` ignores SIGTERM.
GRACE_SECONDS = 15
# Signals this close to the first are the same request: `timeout` signals its child and then its group.
SAME_SIGNAL_SECONDS = 1


@dataclass(frozen=True)
class Shape:
    workers: int
    gpus: int = 0
    ps: int = 0
    evaluator: bool = False
    # Without it, the one that the environment names.
    framework: str | None = None

    @property
    def slots(self) -> list[Slot]:
        """The leader's first."""
        counts = {
            names.CHIEF: bool(self.ps),
            names.WORKER: self.workers,
            names.PS: self.ps,
            names.EVALUATOR: self.evaluator,
        }
        return [Slot(role, number) for role, count in counts.items() for number in range(count)]


class Ending(NamedTuple):
    # As a shell would give it.
    code: int
    message: str = ""
    # This process itself was told to stop.
    interrupted: bool = False


def run_processes(
    command: Sequence[str],
    shape: Shape,
    output: IO[bytes],
    variables: Callable[[Slot], Mapping[str, str]] = lambda _: {},
) -> Ending:
    """Returns when all have ended. None outlives this process. Each line of output names its process."""
    processes: dict[Slot, subprocess.Popen[bytes]] = {}
    copiers, lock = [], threading.Lock()
    with _interruptions() as interruptions:
        try:
            for slot, environment in _environments(shape).items():
                # A session of its own keeps Ctrl-C from reaching it as a KeyboardInterrupt.
                process = processes[slot] = subprocess.Popen(
                    [sys.executable, "-I", "-S", parent_watch.__file__, *command],
                    env={**environment, **variables(slot)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
                copiers.append(
                    threading.Thread(target=_copy, args=(process.stdout, slot, output, lock), daemon=True)
                )
                copiers[-1].start()
            return _supervise(processes, shape, interruptions)._replace(interrupted=bool(interruptions))
        finally:
            _send(processes, signal.SIGKILL)
            for process, copier in zip(processes.values(), copiers, strict=False):
                assert process.stdin
                process.stdin.close()  # which ends the children that it has left behind
                process.wait()
                copier.join(timeout=5)


def _supervise(
    processes: dict[Slot, "subprocess.Popen[bytes]"], shape: Shape, interruptions: list[float]
) -> Ending:
    servers = {
        slot: each for slot, each in processes.items() if shape.ps and slot.role in (names.WORKER, names.PS)
    }
    running, bad, leader = dict(processes), list[tuple[Slot, int]](), shape.slots[0]
    stopping, kill_at = False, None
    while running:
        time.sleep(POLL_SECONDS)
        for slot in [slot for slot, process in running.items() if process.poll() is not None]:
            code = running.pop(slot).returncode
            if code and not (slot in servers and processes[leader].poll() == 0):
                bad.append((slot, code))
            elif slot == leader:
                _send(servers, signal.SIGTERM)
        if (bad or interruptions) and not stopping:
            stopping = True
            _send(running, signal.SIGTERM)
        # A stop may take as long as its save does.
        if kill_at is None and any(code != names.EXIT_STOPPED for _, code in bad):
            kill_at = time.monotonic() + GRACE_SECONDS
        insists = interruptions and interruptions[-1] - interruptions[0] > SAME_SIGNAL_SECONDS
        if insists or (kill_at and time.monotonic() > kill_at):
            _send(running, signal.SIGKILL)
    return _first_cause(bad)


def _first_cause(bad: list[tuple[Slot, int]]) -> Ending:
    if not bad:
        return Ending(0)
    symptoms = {names.EXIT_STOPPED: 2, -signal.SIGTERM: 2, names.EXIT_PEER_LOST: 1}
    slot, code = min(bad, key=lambda each: symptoms.get(each[1], 0))
    if symptoms.get(code) == symptoms[names.EXIT_STOPPED]:
        return Ending(names.EXIT_STOPPED, "Stopped. Run the same command to resume.")
    if code < 0:
        return Ending(128 - code, f"{slot} was killed by {signal.Signals(-code).name}.")
    return Ending(code, f"{slot} exited with code {code}.")


def _environments(shape: Shape) -> dict[Slot, dict[str, str]]:
    framework = shape.framework or os.environ.get(names.FRAMEWORK)
    if shape.ps and framework in (names.PYTORCH, names.JAX):
        raise KeepstepError(f"Only TensorFlow has parameter servers, and the framework is {framework}.")
    cluster: dict[str, list[str]] = {}
    with contextlib.ExitStack() as stack:
        for slot in shape.slots:
            port = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            cluster.setdefault(slot.role, []).append(f"127.0.0.1:{port}")
    evaluators = cluster.pop(names.EVALUATOR, [])
    common = {
        "PYTHONUNBUFFERED": "1",
        "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # or the first process takes all of a shared GPU's memory
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # likewise
        # Threads that spin while they wait would take the cores from the other processes.
        **({"OMP_WAIT_POLICY": "PASSIVE"} if len(shape.slots) > 1 else {}),
        **default_variables(framework, shape.gpus),
        **os.environ,
        names.HAS_EVALUATOR: str(shape.evaluator).lower(),
        **({names.FRAMEWORK: framework} if framework else {}),
        **({names.PROCESSES: str(shape.gpus)} if shape.gpus else {}),
    }

    def environment(slot: Slot) -> dict[str, str]:
        own = {**common, **peer_variables(cluster, *slot, framework), **_gpus(slot, shape)}
        if slot.role == names.EVALUATOR:
            own |= group_variables(framework, evaluators[0], 0, 1)
        if framework == names.JAX:  # which would listen on every interface
            own["JAX_COORDINATOR_BIND_ADDRESS"] = own["JAX_COORDINATOR_ADDRESS"]
        return own

    return {slot: environment(slot) for slot in shape.slots}


def _gpus(slot: Slot, shape: Shape) -> dict[str, str]:
    if not shape.gpus:
        return {}
    needed, listed = shape.workers * shape.gpus, os.environ.get(VISIBLE)
    visible = (
        [str(each) for each in range(needed)] if listed is None else list(filter(None, listed.split(",")))
    )
    if len(visible) < needed:
        raise KeepstepError(f"The workers need {needed} GPUs, and {VISIBLE} lists {len(visible)}.")
    own = visible[slot.number * shape.gpus :][: shape.gpus] if slot.role == names.WORKER else []
    return {VISIBLE: ",".join(own)}


@contextlib.contextmanager
def _interruptions() -> Iterator[list[float]]:
    """Yields a list that gains the time of each signal."""
    received: list[float] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {each: signal.signal(each, lambda *_: received.append(time.monotonic())) for each in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _send(processes: Mapping[Slot, "subprocess.Popen[bytes]"], number: int) -> None:
    for process in processes.values():
        if process.poll() is None:
            # macOS answers with the latter for a group whose members have all just ended.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, number)


def _copy(source: IO[bytes], slot: Slot, output: IO[bytes], lock: threading.Lock) -> None:
    for line in source:
        # Reading goes on after the output has closed, or the process would block in the middle of a step.
        with lock, contextlib.suppress(OSError, ValueError):
            output.write(f"[{slot}] ".encode() + line.removesuffix(b"\n") + b"\n")
            output.flush()
