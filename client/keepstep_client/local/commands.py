"""Runs other programs, and says what they said when they fail."""

import os
import shlex
import subprocess
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from keepstep_client.errors import CommandError, KeepstepError

Report = Callable[[str], None]

_TAIL_LINES = 20


def run(
    *command: str | Path, env: Mapping[str, str] | None = None, stdin: str = "", cwd: Path | None = None
) -> str:
    """Returns the program's output. `env` is added to this process's environment."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words,
            env={**os.environ, **(env or {})},
            cwd=cwd,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise CommandError(f"Cannot run {words[0]}: {error.strerror}.") from error
    if result.returncode:
        output = tail(result.stdout + result.stderr)
        raise CommandError(f"`{shlex.join(words)}` exited with code {result.returncode}:\n{output}")
    return result.stdout


def succeeds(*command: str | Path, env: Mapping[str, str] | None = None) -> bool:
    try:
        run(*command, env=env)
    except CommandError:
        return False
    return True


def tail(output: str) -> str:
    return "\n".join(output.strip().splitlines()[-_TAIL_LINES:])


def wait_until(condition: Callable[[], bool], *, seconds: float, otherwise: str) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise KeepstepError(otherwise)
        time.sleep(0.25)
