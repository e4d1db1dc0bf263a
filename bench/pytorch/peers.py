"""The peers' workers as processes of this machine, in a network that has only loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from bench.network import own_network
from bench.recovery.manifests import Workload
from bench.recovery.timeline import Step

PATIENCE_SECONDS = 400
_SCRIPTS = "bench.recovery.scripts"
_RENDEZVOUS = "127.0.0.1:29400"
# By default torchrun waits 30 s for more workers, and gives one up after three heartbeats of 5 s.
_QUICK = "last_call_timeout=1,keep_alive_interval=1"
# With the store that torchrun shares by default, a restart took five times as long.
_OWN_STORE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}


class Peer:
    def __init__(self, folder: Path, workload: Workload) -> None:
        self.folder, self._workload = folder, workload
        self._processes: list[subprocess.Popen[bytes]] = []
        (folder / "timeline").touch()

    @property
    def steps(self) -> list[Step]:
        lines = map(str.split, (self.folder / "timeline").read_text().split("\n")[:-1])
        return [Step(int(number), float(at), worker, int(size)) for number, at, worker, size in lines]

    def until(self, holds: Callable[[list[Step]], object]) -> None:
        give_up_at = time.monotonic() + PATIENCE_SECONDS
        while not ((steps := self.steps) and holds(steps)):
            if time.monotonic() > give_up_at:
                raise RuntimeError(f"The peer is stuck:\n{(self.folder / 'log').read_text()[-4000:]}")
            time.sleep(0.5)

    def start(self, command: Sequence[str], **variables: object) -> None:
        workload = self._workload
        variables |= {
            "TRIAL_FOLDER": self.folder,
            "STEP_SECONDS": workload.step_seconds,
            "EPOCHS": workload.epochs,
        }
        environment = {
            **os.environ,
            "GLOO_SOCKET_IFNAME": "lo",
            **{x: str(each) for x, each in variables.items()},
        }
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True
            )
        self._processes.append(process)

    def start_torchrun(self, index: int) -> None:
        """The first has the rendezvous, and so must not be lost."""
        options = [f"--nnodes=1:{self._workload.workers}", "--max-restarts=9", "--local-addr=127.0.0.1"]
        options += ["--rdzv-backend=c10d", f"--rdzv-endpoint={_RENDEZVOUS}", "--rdzv-id=bench"]
        options += [f"--rdzv-conf=is_host={int(index == 0)},{_QUICK}", "-m", f"{_SCRIPTS}.torch_elastic"]
        self.start([sys.executable, "-m", "torch.distributed.run", *options], WORKER=index, **_OWN_STORE)

    def start_lighthouse(self) -> None:
        self.start([sys.executable, "-m", f"{_SCRIPTS}.torch_ft"], LIGHTHOUSE=_RENDEZVOUS)

    def start_replica(self, index: int, name: str) -> None:
        # Under a shell, which stands for the launcher that it kills with itself.
        command = ["sh", "-c", '"$@"; true', "sh", sys.executable, "-m", f"{_SCRIPTS}.torch_ft"]
        place = {"REPLICA": index, "REPLICAS": self._workload.workers, "WORKER": name}
        self.start(command, TORCHFT_LIGHTHOUSE=f"http://{_RENDEZVOUS}", **place)

    def close(self) -> None:
        """torchrun's workers have sessions of their own, which it ends on SIGTERM."""
        for process in self._processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process in self._processes:
            try:
                process.wait(40)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def running(workload: Workload) -> Iterator[Peer]:
    with tempfile.TemporaryDirectory() as folder, own_network() as isolated:
        if not isolated:
            raise RuntimeError("This case needs root, to keep the peers' servers off the network.")
        with contextlib.closing(Peer(Path(folder), workload)) as peer:
            yield peer
