"""Brings a job's inputs into its pod, as the objects that they were when the run first saw them."""

import gzip
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import cast

from keepstep.protocol import names
from keepstep.protocol.folder import write_text
from keepstep.protocol.project import ProjectFolder
from keepstep.protocol.records import Refusal
from keepstep_agent.config import Config
from keepstep_agent.storage import layout, open_store, transfer
from keepstep_agent.storage.buckets.bucket import BucketStore
from keepstep_agent.storage.errors import FatalError, NoBucketError, ReplacedError, StoreError
from keepstep_agent.storage.files import stays_inside
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.store import Store, StoredObject

DOWNLOADS_AT_ONCE = 8
# For all of a job's inputs. The agent holds their list in memory.
MOST_OBJECTS = 200_000
BLOCK_BYTES = 4096
# Each change of the words is a write of the job's status.
PERCENT_STEP = 5

_READ_IN_PLACE = "or mount the data as a volume, which needs no copy"


@dataclass(frozen=True)
class Input:
    name: str
    url: str
    bucket: BucketStore
    # Of an object, or of the folder that has the objects.
    key: str

    @classmethod
    def at(cls, name: str, location: Location) -> "Input":
        parts = location.url.split("/")
        length = 4 if location.scheme == "az" else 3
        bucket = open_store(replace(location, url="/".join(parts[:length])))
        return cls(name, location.url, cast(BucketStore, bucket), "/".join(parts[length:]))

    def pin(self, run: Store) -> list[StoredObject]:
        """Whichever pod lists them first decides for the whole run."""
        path = f"{layout.INPUTS}/{self.name}-{hashlib.sha256(self.url.encode()).hexdigest()[:12]}.json.gz"
        if (content := run.read(path)) is None:
            listed = json.dumps({"url": self.url, "objects": self._list()})
            run.create(path, gzip.compress(listed.encode(), 1))
            if (content := run.read(path)) is None:
                raise StoreError(f"{run.url} does not return what was just written to it.")
        return [StoredObject(*each) for each in json.loads(gzip.decompress(content))["objects"]]

    def path_of(self, stored: StoredObject) -> str:
        """Within the pod's folder of inputs. A single object keeps its name."""
        folder = self.key.rpartition("/")[0] if stored.path == self.key else self.key.rstrip("/")
        return f"{self.name}/{stored.path.removeprefix(folder and f'{folder}/')}"

    def refusal(self, why: str) -> FatalError:
        return FatalError(f"Cannot use the input {self.name} ({self.url}): {why}.", Refusal.INPUT_UNAVAILABLE)

    def _list(self) -> list[StoredObject]:
        try:
            found = list(self.bucket.objects(self.key.rstrip("/"), MOST_OBJECTS + 1))
            found = found or list(filter(None, [self.bucket.find(self.key)]))
        except NoBucketError:
            raise self.refusal("there is no such bucket") from None
        if not found:
            raise self.refusal("there is no such object or folder")
        _require_few(len(found))
        paths = {self.path_of(each) for each in found}
        for path in paths:
            parts = path.split("/")
            is_odd = not stays_inside(path) or max(map(len, map(os.fsencode, parts))) > 255
            if is_odd or any("/".join(parts[:length]) in paths for length in range(len(parts))):
                raise self.refusal(f"no file can have the name {path.partition('/')[2]!r} beside the others")
        return found


def download(config: Config, run: Store, folder: ProjectFolder, tell: Callable[[str], None]) -> None:
    """Each file appears whole, so a later call goes on where this one fails."""
    wanted: list[tuple[Input, StoredObject]] = []
    for each in starmap(Input.at, config.inputs.items()):
        wanted += ((each, stored) for stored in each.pin(run))
        _require_few(len(wanted))
    write_text(folder.inputs_digest, _digest(wanted))
    missing = [pair for pair in wanted if not (folder.inputs / pair[0].path_of(pair[1])).exists()]
    total, left = (sum(stored.size for _, stored in each) for each in (wanted, missing))
    _require_room(folder.inputs, total, left + BLOCK_BYTES * len(missing), config.disk_limit)
    meter, failed = _Meter(total, total - left, tell), threading.Event()
    # The largest first, so that none is left to download alone at the end.
    queue = sorted(missing, key=lambda pair: pair[1].size)

    def work(number: int) -> None:
        draft = folder.inputs.with_name(f".input-{number}")
        try:
            for source, stored in _taken_from(queue, until=failed):
                _fetch(source, stored, draft, folder.inputs / source.path_of(stored), meter)
        except BaseException:
            failed.set()
            draft.unlink(missing_ok=True)
            raise

    with ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
        list(pool.map(work, range(DOWNLOADS_AT_ONCE)))


def _digest(objects: list[tuple[Input, StoredObject]]) -> str:
    """Of the files as the script sees them, wherever they have come from."""
    digest = hashlib.sha256()
    for each in sorted((source.path_of(stored), stored.size, stored.version) for source, stored in objects):
        digest.update(json.dumps(each).encode())
    return digest.hexdigest()[:16]


def _taken_from(
    queue: list[tuple[Input, StoredObject]], until: threading.Event
) -> Iterator[tuple[Input, StoredObject]]:
    while not until.is_set():
        try:
            yield queue.pop()
        except IndexError:
            return


def _fetch(source: Input, stored: StoredObject, draft: Path, target: Path, meter: "_Meter") -> None:
    draft.unlink(missing_ok=True)
    try:
        with draft.open("xb") as output:
            transfer.write(output, map(meter.count, source.bucket.stream_version(stored)))
    except ReplacedError:
        raise source.refusal(
            f"{stored.path} has changed or gone since the run began. Put it back, or start a new run. With "
            "versioning on the bucket, a run can go on reading what it began with"
        ) from None
    draft.chmod(0o444)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.rename(target)


def _require_few(objects: int) -> None:
    if objects > MOST_OBJECTS:
        raise FatalError(
            f"The inputs have more than {MOST_OBJECTS:,} objects. Pack them into larger files, "
            f"{_READ_IN_PLACE}.",
            Refusal.INPUT_UNAVAILABLE,
        )


def _require_room(folder: Path, total: int, needed: int, limit: int | None) -> None:
    if limit is not None and total > limit:
        room = f"is limited to {_amount(limit)}"
    elif needed > (free := shutil.disk_usage(folder).free):
        room = f"has {_amount(free)} free"
    else:
        return
    raise FatalError(
        f"The inputs have {_amount(total)}, and the pod's disk {room}. Ask for more with --disk or a larger "
        f"volume named {names.POD_VOLUME}, {_READ_IN_PLACE}.",
        Refusal.INPUTS_TOO_LARGE,
    )


def _amount(size: int) -> str:
    power = min(4, (len(str(size)) - 1) // 3)
    return f"{size / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB')[power]}"


class _Meter:
    def __init__(self, total: int, done: int, tell: Callable[[str], None]) -> None:
        self._total, self._done, self._tell = total, done, tell
        self._told, self._lock = -1, threading.Lock()
        self.count(b"")

    def count(self, chunk: bytes) -> bytes:
        with self._lock:
            self._done += len(chunk)
            percent = 100 * self._done // max(self._total, 1) // PERCENT_STEP * PERCENT_STEP
            if percent != self._told:
                self._told = percent
                self._tell(f"downloads the inputs: {percent}% of {_amount(self._total)}")
        return chunk
