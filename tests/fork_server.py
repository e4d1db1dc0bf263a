"""Starts scripts from a process that has imported their framework, which spares each of them some seconds.

`command` gives a small program that stands for the script: it passes on its environment, output, network
and signals, and ends as the script does. This file is that program, and the server too.
"""

import atexit
import ctypes
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile

NETWORK = "/proc/self/ns/net"
CLONE_NEWNET = 0x40000000
IMPORTED = {
    "tensorflow": ["keepstep._keras.api"],
    "torch": ["keepstep._backends.torch.backend"],
    "jax": ["keepstep._backends.jax.backend", "flax.linen", "optax"],
}
# A restarted script compiles what its predecessor has, but only half of the scripts share a cache.
_JAX_CACHE = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}


def command(script, number, framework="tensorflow"):
    """Forks share their hash seed and their addresses, so odd and even numbers have servers of their own."""
    return [sys.executable, "-I", "-S", __file__, _server(number % 2, framework), str(script)]


def forking(source):
    """For a script that a command under test starts. It runs from its first line again, in a fork."""
    stand_in = command("", 0)[:-1]
    hand_over = f"'tensorflow' in sys.modules or os.execv(sys.executable, {stand_in} + sys.argv)"
    return f"import os, sys\n{hand_over}\n{source}"


@functools.cache
def _server(_, framework):
    folder = tempfile.TemporaryDirectory()
    address = os.path.join(folder.name, "socket")
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        arguments = [sys.executable, "-u", __file__, f"{listener.fileno()}:{framework}"]
        env = {**os.environ, **_JAX_CACHE, "JAX_COMPILATION_CACHE_DIR": os.path.join(folder.name, "jax")}
        server = subprocess.Popen(arguments, stdin=subprocess.PIPE, pass_fds=[listener.fileno()], env=env)
    atexit.register(lambda: (server.communicate(), folder.cleanup()))
    return address


def _stand_in(address, *arguments):
    line = socket.socket(socket.AF_UNIX)
    line.connect(address)
    socket.send_fds(line, [b"."], [1, 2, os.open(NETWORK, os.O_RDONLY)])
    line.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
    line.recv(1)
    signal.signal(signal.SIGTERM, lambda number, _: line.send(bytes([number])))
    if (code := int(line.recv(16))) < 0:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)


def _serve(listener):
    """Returns a script and its arguments in a new process, and None once the test's process has ended."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        line, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            return _start(line)
        line.close()
    return None


def _start(line):
    output, errors, network = socket.recv_fds(line, 1, 3)[1]
    arguments, folder, environment = json.loads(line.makefile().readline())
    if child := os.fork():
        os.close(output)
        os.close(errors)
        _watch(child, line)
    os.setsid()
    line.close()
    if os.fstat(network).st_ino != os.stat(NETWORK).st_ino:
        assert ctypes.CDLL(None).setns(network, CLONE_NEWNET) == 0
    for own, given in enumerate([os.open(os.devnull, os.O_RDONLY), output, errors]):
        os.dup2(given, own)
    os.closerange(min(output, errors, network), max(output, errors, network) + 1)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    return arguments


def _watch(child, line):
    try:
        line.send(b".")
        while not (ended := os.waitpid(child, os.WNOHANG))[0]:
            if select.select([line], [], [], 0.02)[0]:
                os.kill(child, (line.recv(1) or [signal.SIGKILL])[0])
        line.send(str(os.waitstatus_to_exitcode(ended[1])).encode())
    except OSError:  # the stand-in was killed
        os.killpg(child, signal.SIGKILL)
    finally:
        os._exit(0)


if __name__ == "__main__" and len(sys.argv) > 2:
    _stand_in(*sys.argv[1:])
elif __name__ == "__main__":
    import gc
    import importlib
    import runpy

    del sys.path[0]
    gc.set_threshold(100_000)
    # It depends on the script's environment, so it is applied after the fork.
    variant = os.environ.pop("KEEPSTEP_TEST_VARIANT", None)
    listener, framework = sys.argv[1].split(":")
    for module in IMPORTED[framework]:
        importlib.import_module(module)

    gc.freeze()  # or a fork's first collection copies all that it shares
    if arguments := _serve(socket.socket(fileno=int(listener))):
        if variant and framework == "tensorflow":
            runpy.run_path(os.path.join(os.path.dirname(__file__), "variants/machines.py"))["VARIANTS"][
                variant
            ]()
        sys.argv = arguments
        sys.path.insert(0, os.path.dirname(arguments[0]))
        runpy.run_path(arguments[0], run_name="__main__")
