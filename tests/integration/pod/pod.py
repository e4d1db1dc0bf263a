"""Agent and launcher as real processes that share a folder, as they do in a pod."""

import os
import subprocess
import sys
from contextlib import suppress
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen

from bench.servers import free_ports
from keepstep.protocol.folder import AttemptFolder, read_record, write_record
from keepstep.protocol.records import Assignment, Report
from tests.waiting import eventually

# Stands in for the library where a test needs no TensorFlow.
PRELUDE = """
import os, signal, sys, time
from keepstep.protocol.folder import AttemptFolder, write_record
from keepstep.protocol.records import Progress, Score
folder = AttemptFolder.from_environment()
def announce(activity): write_record(folder.progress, Progress(activity=activity))
def beat(step, phase="training"):
    write_record(folder.progress, Progress("Training", step, phase=phase, beats=step))
def save(step, loss=None):
    (folder.outbox / ".draft").mkdir()
    if loss is not None:
        write_record(folder.outbox / ".draft" / "score.json", Score({"loss": str(loss)}, "loss"))
    (folder.outbox / ".draft" / "weights").write_text(str(step))
    (folder.outbox / ".draft").rename(folder.outbox / str(step))
def pause(launcher=os.getppid()):
    time.sleep(0.01) if os.getppid() == launcher else os._exit(1)  # a test that failed leaves no process
def commit(step, loss=None):
    save(step, loss)
    while (folder.outbox / str(step)).exists(): pause()
def wait_for(name):
    while not (folder.path / name).exists(): pause()
"""


def variables_for(location, prefix=""):
    variables = {
        "KEEPSTEP_RUN_URL": location.url,
        "KEEPSTEP_STORAGE_ENDPOINT": location.endpoint,
        "KEEPSTEP_STORAGE_MOUNT": location.mount,
        "AWS_ACCESS_KEY_ID": location.access_key,
        "AWS_CA_BUNDLE": location.ca_file,
        location.secret_key_name: location.secret_key and location.secret_key + "\n",
    }
    return {prefix + name: value for name, value in variables.items() if value}


class Pod:
    def __init__(
        self, path, store, attempt, role="worker", index=0, env=None, workers=("127.0.0.1:1",), action="Start"
    ):
        path.mkdir()
        self.path, self.attempt, self.processes = path, attempt, []
        self.cluster = {"worker": list(workers)}
        self.folder = AttemptFolder(path, attempt)
        (self.port,) = free_ports(1)
        self.env = {
            **os.environ,
            "KEEPSTEP_ATTEMPT": str(attempt),
            "KEEPSTEP_ROLE": role,
            "KEEPSTEP_INDEX": str(index),
            "KEEPSTEP_POD_DIR": str(path),
            "KEEPSTEP_CHECKPOINT_DIR": str(self.folder.mirrored),
            "KEEPSTEP_ASSIGNMENT_FILE": str(path / "assignment"),
        }
        self.agent_env = {
            "KEEPSTEP_JOB_NAME": "job",
            "KEEPSTEP_JOB_NAMESPACE": "ns",
            "KEEPSTEP_JOB_UID": "uid",
            "KEEPSTEP_HAS_LAUNCHER": "true",
            "KEEPSTEP_AGENT_LISTEN": f"127.0.0.1:{self.port}",
            "KEEPSTEP_KEEP_LAST": "3",
            "KEEPSTEP_KEEP_BEST": "1",
            **(variables_for(store) if store else {}),
            **(env or {}),
        }
        self.assign(action)
        self.start_agent()

    @property
    def current(self):
        return AttemptFolder(self.path, self.attempt)

    def assign(self, action, **fields):
        write_record(self.path / "assignment", Assignment(self.attempt, action, self.cluster, **fields))

    def start_agent(self):
        self.agent = self._start("agent", [sys.executable, "-m", "keepstep_agent"], self.agent_env)
        eventually(lambda: self.get("/ready") is not None, every=0.02)

    def launch(self, *command, first=None):
        """`first` is code to run in the launcher's own process."""
        program = [self.path / "library/keepstep_launch.py"]
        if first:
            then = f"import runpy; runpy.run_path({str(program[0])!r}, run_name='__main__')"
            program = ["-c", f"import sys; sys.path.insert(0, {str(program[0].parent)!r})\n{first}\n{then}"]
        # -S hides every installed package, as in an image that has nothing but Python.
        self.launcher = self._start("launcher", [sys.executable, "-S", *program, *command], {})
        return self

    def launch_code(self, code, first=None):
        return self.launch(sys.executable, "-S", "-c", PRELUDE + code, first=first)

    def run_without_launcher(self, *command):
        eventually(lambda: self.folder.report().resumed_step is not None)
        self.script = self._start("script", command, {})
        return self

    def close(self):
        if self.current.started.exists() and self.launcher.poll() is None:
            # A frozen script would outlive a launcher that is killed.
            self.assign("Stop", grace_seconds=0)
            with suppress(subprocess.TimeoutExpired):
                self.launcher.wait(timeout=2)
        for process in self.processes:
            process.kill()
            process.wait()

    def ended(self):
        return self.launcher.wait(timeout=90), read_record(self.path / "launcher-report", Report)

    def reach(self, activity):
        eventually(lambda: self.folder.report().activity == activity)

    def get(self, route):
        try:
            with urlopen(f"http://127.0.0.1:{self.port}{route}", timeout=10) as response:
                return response.read().decode()
        except (URLError, ConnectionError):
            return None

    def send(self, text, key):
        """An assignment, straight to the agent. Returns its report, or the code of its refusal."""
        url = f"http://127.0.0.1:{self.port}/assignment"
        try:
            with urlopen(
                Request(url, text.encode(), {"Keepstep-Key": key}, method="PUT"), timeout=10
            ) as answer:
                return Report.from_json(answer.read())
        except HTTPError as error:
            return error.code

    def _start(self, name, command, env):
        env = {**self.env, **env, "KEEPSTEP_REPORT_FILE": str(self.path / f"{name}-report")}
        self.processes.append(subprocess.Popen(command, env=env))
        return self.processes[-1]
