"""How `keepstep run` and `keepstep drill` end, and what they leave running."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from keepstep.protocol.names import EXIT_STOPPED
from tests.waiting import eventually

KEEPSTEP = Path(sys.executable).with_name("keepstep")
# A worker and its child each connect to the test, which so learns of their end without asking the system.
FAMILY = """
import os, signal, socket, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
is_child = os.fork() == 0
line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
if line.recv(1) and is_child:
    line.recv(1)
"""
# It needs the test's word to finish its save.
SAVING = """
import os, signal, socket, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
signal.sigwait([signal.SIGTERM])
line.send(b"s")
line.recv(1)
os._exit(75)
"""


@pytest.fixture
def start(tmp_path):
    """Returns the command's process, and a connection from each of the script's."""
    with contextlib.ExitStack() as stack:

        def start(script, *words, connections):
            (tmp_path / "train.py").write_text(script)
            server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            server.settimeout(120)
            command = [KEEPSTEP, *words, "train.py", str(server.getsockname()[1])]
            environment = {**os.environ, "TMPDIR": str(tmp_path)}
            process = stack.enter_context(
                subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            lines = [stack.enter_context(server.accept()[0]) for _ in range(connections)]
            for line in lines:
                line.settimeout(30)
            return process, lines

        yield start


@pytest.mark.parametrize("command", ["run", "drill"])
def test_workers_and_their_children_end_with_a_killed_command(start, command):
    process, lines = start(FAMILY, command, "--workers=2", connections=4)
    process.kill()
    assert [line.recv(1) for line in lines] == [b""] * 4


def test_they_do_so_also_in_the_middle_of_a_stop(start):
    process, (line,) = start(SAVING, "run", connections=1)
    process.terminate()
    assert line.recv(1) == b"s"
    process.kill()
    assert line.recv(1) == b""


def test_a_child_that_a_worker_leaves_behind_ends_with_the_run(start):
    process, lines = start(FAMILY, "run", connections=2)
    for line in lines:
        line.send(b"x")
    assert (process.wait(), [line.recv(1) for line in lines]) == (0, [b""] * 2)


def test_a_script_sees_nothing_of_what_watches_its_parent(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, signal, sys\n"
        "print(repr(sys.stdin.read()), signal.pthread_sigmask(signal.SIG_BLOCK, []), os.environ['A.B'])\n"
        "os.waitpid(-1, os.WNOHANG)"
    )
    environment = {**os.environ, "A.B": "kept"}
    done = subprocess.run([KEEPSTEP, "run", "train.py"], cwd=tmp_path, env=environment, capture_output=True)
    assert done.stdout.startswith(b"[worker-0] '' set() kept\n")
    assert b"ChildProcessError" in done.stdout


def test_signals_that_come_together_are_one_request_to_save(start):
    process, (line,) = start(SAVING, "run", connections=1)
    # Two of a kind would merge while it is stopped.
    for number in (signal.SIGSTOP, signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCONT):
        process.send_signal(number)
    assert line.recv(1) == b"s"
    line.send(b"x")
    assert process.wait() == EXIT_STOPPED


def test_a_later_signal_kills(start):
    process, (line,) = start(SAVING, "run", connections=1)
    process.send_signal(signal.SIGINT)
    assert line.recv(1) == b"s"
    eventually(lambda: process.send_signal(signal.SIGINT) or select.select([line], [], [], 0)[0])
    assert line.recv(1) == b""


def test_a_drill_that_is_stopped_says_so(start):
    process, (line,) = start(SAVING, "drill", "--workers=1", connections=1)
    process.terminate()
    assert line.recv(1) == b"s"
    line.send(b"x")
    assert (process.wait(), process.stderr.readlines()[-1]) == (
        1,
        "The drill was stopped before it had a result.\n",
    )


def test_the_processes_get_defaults_that_the_environment_overrides(tmp_path):
    names = ["KEEPSTEP_FRAMEWORK", "KEEPSTEP_PROCESSES", "RANK"]
    names += ["XLA_PYTHON_CLIENT_PREALLOCATE", "OMP_WAIT_POLICY"]
    (script := tmp_path / "train.py").write_text(f"import os; print(*map(os.getenv, {names}))")

    def run(*flags, **own):
        env = {
            name: each for name, each in os.environ.items() if name not in (*names, "CUDA_VISIBLE_DEVICES")
        }
        done = subprocess.run(
            [KEEPSTEP, "run", *flags, script], env=env | own, capture_output=True, text=True
        )
        return max((done.stdout or done.stderr).splitlines())

    assert run("--framework=torch", "--workers=2", "--gpus=3") == "[worker-1] PyTorch 3 1 false PASSIVE"
    assert run(XLA_PYTHON_CLIENT_PREALLOCATE="true") == "[worker-0] None None None true None"
    assert "Only TensorFlow has parameter servers" in run("--framework=jax", "--ps=1")
