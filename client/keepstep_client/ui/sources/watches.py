"""Jobs or sweeps as they change: one list, and then only the changes."""

import json
import queue
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlencode

from keepstep.protocol.names import API_VERSION
from keepstep_client.errors import ClusterError, NotFoundError
from keepstep_client.kubectl import Json, Kubectl, failure, no_crds
from keepstep_client.ui.feeds import Pause

# The server ends each watch after so long. One that goes on has lost its connection.
WATCH_SECONDS = 30
LATE_SECONDS = 10
TICK_SECONDS = 0.5


@dataclass(frozen=True)
class Listing:
    items: list[Json]
    # None if they are those of all.
    namespace: str | None
    # The user may not list those of all namespaces.
    refused: bool = False


def listings(kubectl: Kubectl, plural: str, pause: Pause) -> Iterator[Listing]:
    """Of all namespaces, unless the user has chosen one, or may see no more than their own."""
    chosen = kubectl.chosen_namespace
    try:
        yield from (Listing(items, chosen) for items in watch(kubectl, plural, chosen, None, pause))
    except ClusterError as error:
        if chosen or error.reason != "Forbidden":
            raise
        own = kubectl.namespace
        yield from (Listing(items, own, refused=True) for items in watch(kubectl, plural, own, None, pause))


def watch(
    kubectl: Kubectl, plural: str, namespace: str | None, name: str | None, pause: Pause
) -> Iterator[list[Json]]:
    """All that there are, at each tick."""
    path = f"/apis/{API_VERSION}/{f'namespaces/{namespace}/' if namespace else ''}{plural}"
    only = {"fieldSelector": f"metadata.name={name}"} if name else {}
    items: dict[str, Json] = {}
    version = None
    while pause(0):
        if version is None:
            listed = _list(kubectl, f"{path}?{urlencode(only)}")
            items = {each["metadata"]["uid"]: each for each in listed["items"]}
            version = listed["metadata"]["resourceVersion"]
            yield list(items.values())
        query = {"watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": WATCH_SECONDS, **only}
        for events in _ticks(kubectl, f"{path}?{urlencode({**query, 'resourceVersion': version})}", pause):
            for event in events:
                version = _apply(event, items)
            yield list(items.values())


def _list(kubectl: Kubectl, route: str) -> Json:
    try:
        return dict(json.loads(kubectl.run("get", "--raw", route)))
    except NotFoundError:
        raise no_crds() from None


def _apply(event: Json, items: dict[str, Json]) -> str | None:
    """Returns the version to go on from, or None if the server no longer has it."""
    kind, metadata = event["type"], event["object"]["metadata"]
    if kind in ("ADDED", "MODIFIED"):
        items[metadata["uid"]] = event["object"]
    elif kind == "DELETED":
        items.pop(metadata["uid"], None)
    return None if kind == "ERROR" else str(metadata["resourceVersion"])


def _ticks(kubectl: Kubectl, route: str, pause: Pause) -> Iterator[list[Json]]:
    """The events of one watch, as many as have come at each tick."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    command, late_at = kubectl.command("get", "--raw", route), time.monotonic() + WATCH_SECONDS + LATE_SECONDS
    with (
        tempfile.TemporaryFile() as said,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=said) as process,
    ):

        def listen() -> None:
            for line in process.stdout or ():
                if line.endswith(b"\n"):  # or it was cut off
                    lines.put(line)

        listener = threading.Thread(target=listen, daemon=True)
        listener.start()
        try:
            while pause(TICK_SECONDS):
                has_ended = not listener.is_alive()
                if has_ended and process.wait():
                    said.seek(0)
                    raise failure(said.read().decode(errors="replace"))
                yield [json.loads(lines.get()) for _ in range(lines.qsize())]
                if has_ended:
                    return
                if time.monotonic() > late_at:
                    raise ClusterError("The cluster has stopped answering.")
        finally:
            process.kill()
            listener.join(LATE_SECONDS)
