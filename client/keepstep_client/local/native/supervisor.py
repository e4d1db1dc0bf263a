"""The program that runs on each of the cluster's machines: `supervisor.py PLAN`.

It carries out a plan's steps in order, then keeps its services running. It needs only the standard library,
so it goes on if the package is upgraded or removed under it.
"""

import asyncio
import json
import socket
import sys
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

Step = dict[str, Any]


def once(*command: str | Path) -> Step:
    """Runs a command. If it fails, so does the machine."""
    return {"action": "once", "command": list(map(str, command))}


def until(*command: str | Path) -> Step:
    """Repeats a command until it succeeds."""
    return {"action": "until", "command": list(map(str, command))}


def service(log: Path, *command: str | Path) -> Step:
    """Starts a command, and again whenever it exits."""
    return {"action": "service", "command": list(map(str, command)), "log": str(log)}


def forward(listener: int, address: str, port: int) -> Step:
    """Relays the connections of an inherited socket, which stays in the network namespace that made it."""
    return {"action": "forward", "listener": listener, "address": address, "port": port}


def command(plan: Path) -> list[str]:
    # Isolated, or the modules beside this file would shadow the standard library's.
    return [sys.executable, "-I", __file__, str(plan)]


async def _carry_out(steps: Sequence[Step]) -> None:
    tasks = []
    for step in steps:
        match step["action"]:
            case "once":
                if await _run(step["command"]):
                    sys.exit(f"Failed: {' '.join(step['command'])}")
            case "until":
                while await _run(step["command"], DEVNULL):  # noqa: ASYNC110 (no event to wait for)
                    await asyncio.sleep(0.2)
            case "service":
                tasks.append(asyncio.create_task(_keep_running(step["command"], Path(step["log"]))))
            case "forward":
                tasks.append(asyncio.create_task(_forward(step["listener"], step["address"], step["port"])))
    await asyncio.gather(*tasks)


async def _run(command: Sequence[str], output: int | None = None) -> int:
    process = await asyncio.create_subprocess_exec(*command, stdout=output, stderr=output)
    return await process.wait()


async def _keep_running(command: Sequence[str], log: Path) -> None:
    with log.open("ab") as output:
        while True:
            code = await _run(command, output.fileno())
            print(f"{log.stem} exited with code {code}; starting it again", flush=True)
            await asyncio.sleep(1)


async def _forward(listener: int, address: str, port: int) -> None:
    async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError):
            far_reader, far_writer = await asyncio.open_connection(address, port)
            await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

    server = await asyncio.start_server(relay, sock=socket.socket(fileno=listener))
    await server.serve_forever()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(1 << 16):
            writer.write(data)
            await writer.drain()


if __name__ == "__main__":
    asyncio.run(_carry_out(json.loads(Path(sys.argv[1]).read_text())))
