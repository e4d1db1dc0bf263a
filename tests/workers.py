"""Real TensorFlow processes on loopback."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.servers import free_ports

SCRIPTS = Path(__file__).parent / "scripts"


def result_in(output):
    (line,) = (line for line in output.splitlines() if line.startswith("RESULT "))
    return json.loads(line.removeprefix("RESULT "))


@dataclass
class Ended:
    code: int
    output: str

    @property
    def result(self):
        assert self.code == 0, self.output
        return result_in(self.output)


def run_workers(script, folder, workers, every_steps=1000, **parameters):
    """Run the script to its end on so many workers, which keep their checkpoints in `folder`."""
    folder.mkdir(exist_ok=True)
    cluster = {"worker": [f"127.0.0.1:{port}" for port in free_ports(workers)]}
    logs = [folder / f"worker-{rank}.log" for rank in range(workers)]
    processes = []
    try:
        for rank, log in enumerate(logs):
            env = {
                **os.environ,
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}}),
                "KEEPSTEP_CHECKPOINT_DIR": str(folder),
                "KEEPSTEP_CHECKPOINT_EVERY_STEPS": str(every_steps),
                **{f"KEEPSTEP_PARAM_{name.upper()}": str(value) for name, value in parameters.items()},
            }
            with log.open("w") as output:
                command = [sys.executable, SCRIPTS / script]
                processes.append(subprocess.Popen(command, env=env, stdout=output, stderr=output))
        return [
            Ended(each.wait(timeout=180), log.read_text()) for each, log in zip(processes, logs, strict=True)
        ]
    finally:
        for process in processes:
            process.kill()
            process.wait()
