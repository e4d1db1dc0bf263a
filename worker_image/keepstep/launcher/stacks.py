"""Gets the stacks of processes that are too frozen to sample themselves, and picks the telling lines."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from keepstep.protocol import stacks
from keepstep.protocol.folder import AttemptFolder

ANSWER_SECONDS = 3
QUIET_SECONDS = 0.1
EXCERPT_FRAMES = 8

_THREAD = re.compile(r"^\S.*\n", re.MULTILINE)
_INSTALLED = re.compile(
    r'File "(<frozen|.*/(lib/python[0-9.]*|(site|dist)-packages|keepstep/(_\w+|launcher))[/.])'
)


def force_dumps(folder: AttemptFolder, groups: Collection[int]) -> None:
    """This can crash a process, so it is only for an attempt that is over."""
    sampled, file = stacks.fresh_samples(folder), folder.samples / stacks.FORCED
    give_up_at = time.monotonic() + ANSWER_SECONDS
    for pid, state in _listeners(groups):
        if pid in sampled and not state.startswith("T"):
            continue
        with contextlib.suppress(OSError), file.open("a", encoding="utf-8") as shared:
            print(f"Process {pid}, {state}", file=shared, flush=True)
            before = size = file.stat().st_size
            os.kill(pid, stacks.DUMP_SIGNAL)
            os.kill(pid, signal.SIGCONT)
            # One at a time, since they share the file.
            while time.monotonic() < give_up_at:
                time.sleep(QUIET_SECONDS)
                previous, size = size, file.stat().st_size
                if before < previous == size:
                    break
            print(file=shared)


def excerpt(text: str) -> str:
    """Of each thread that runs the script's own code, those frames and the innermost. The main one last."""
    threads = [re.findall(r"^  File .*\n", each, re.MULTILINE) for each in _THREAD.split(text)]
    threads = [frames for frames in threads if frames]
    telling = [each for each in threads if not all(map(_INSTALLED.search, each))] or threads[-1:]
    lines = []
    for innermost, *outer in telling:
        own = [frame for frame in outer if not _INSTALLED.search(frame)] or outer
        lines += ["Thread (most recent call last):\n", *reversed(own[:EXCERPT_FRAMES]), innermost]
    return "".join(lines) or text


def _listeners(groups: Collection[int]) -> Iterator[tuple[int, str]]:
    """The groups' processes that handle the signal, with their states."""
    for status in Path("/proc").glob("[0-9]*/status"):
        with contextlib.suppress(OSError):  # gone by now
            if os.getpgid(pid := int(status.parent.name)) in groups:
                facts = dict(re.findall(r"^(\w+):\s*(.*)$", status.read_text(errors="replace"), re.MULTILINE))
                # Some sandboxes do not tell.
                if int(facts.get("SigCgt", "-1"), 16) >> (stacks.DUMP_SIGNAL - 1) & 1:
                    yield pid, facts["State"]
