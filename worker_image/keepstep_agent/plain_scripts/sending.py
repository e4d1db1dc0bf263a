"""In a pod other than the leader's: sends its parts of the step folders."""

import hashlib
import shutil
import time
from collections.abc import Collection

from keepstep.protocol.folder import read_record
from keepstep.protocol.records import Outcome, Report
from keepstep_agent.plain_scripts import copying, formats, restored, step_folders
from keepstep_agent.plain_scripts.formats import Files, IncompleteError
from keepstep_agent.plain_scripts.parts import NOTHING, Answer, Exchange
from keepstep_agent.plain_scripts.step_folders import ORBAX_MARK, StepFolder
from keepstep_agent.status import STORE_POLLS_PER_SECOND, Status
from keepstep_agent.storage import transfer
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.uploader import HEARTBEAT_SECONDS

ASK_SECONDS = 0.5
LOOK_SECONDS = 5
# The newest may be one that the leader has not completed.
LAST_FOLDERS = 2
SHARED_DISK_EXPECTED = (
    "Orbax waits for a folder that all pods share, and each has its own. Give it primary_host=None, "
    "replica_id=None and use_replica_parallel=False."
)


class Sender:
    def __init__(self, status: Status, store: Store) -> None:
        self._status, self._store, self._rank = status, store, status.now.rank
        self._source, self._copies = status.folder.mirrored, status.folder.path / "parts"
        self._exchange = Exchange(store, status.now.writer)
        self._exchange.reopen(self._rank)
        self._answered: set[str] = set()
        self._ask_at = self._look_at = self._beat_at = 0.0
        self._has_told_of_stray = False
        # Orbax's drafts that another pod has begun, at the last look and at both of the last two.
        self._foreign: set[str] = set()
        self._stuck: set[str] = set()

    def poll(self) -> None:
        if time.monotonic() >= self._ask_at:
            requests = set(self._exchange.requests())
            for request in requests - self._answered:
                self._send(self._exchange.folders_in(request), request)
            self._answered = requests
            pause = max(ASK_SECONDS, self._status.now.trainers / STORE_POLLS_PER_SECOND)
            self._ask_at = time.monotonic() + pause
        if time.monotonic() >= self._look_at:
            self._look()
            self._look_at = time.monotonic() + LOOK_SECONDS
        if self._stuck:
            raise OSError(SHARED_DISK_EXPECTED)

    def send_last(self) -> None:
        """After the script's end."""
        if self._exchange.is_closed():
            return
        self._look()
        families = step_folders.by_family(self._find(copying.list_regular(self._source)))
        self._send([each.path for family in families for each in family[:LAST_FOLDERS]], None)
        if self._exchange.is_closed():  # meanwhile
            self._exchange.close()

    def _send(self, wanted: Collection[str], request: str | None) -> None:
        folders = self._find(copying.list_regular(self._source))
        self._copies.mkdir(exist_ok=True)
        try:
            parts = {each.path: self._take(each, is_wanted=each.path in wanted) for each in folders}
            if request:  # at once, since the leader's own folder must not change until it has the answer
                self._exchange.answer(request, self._rank, Answer(parts))
            for copy in list(self._copies.iterdir()):
                folder = self._exchange.folder_of(copy.name)
                transfer.commit(self._store, folder, self._exchange.id, copy, progress=self._meter(folder))
        finally:
            shutil.rmtree(self._copies, ignore_errors=True)
        if not request:
            report = read_record(self._status.folder.ended, Report)
            has_finished = report is not None and report.outcome == Outcome.FINISHED
            self._exchange.answer(None, self._rank, Answer(parts, is_last=True, has_finished=has_finished))

    def _take(self, folder: StepFolder, *, is_wanted: bool) -> str | None:
        """Copies its part unless the store has it, and returns what the answer says of it."""
        if not (folder.written or folder.drafts):
            return NOTHING
        versions = formats.versions(folder.files, folder.written)
        part = f"{self._rank}-{hashlib.sha256(ascii(sorted(versions)).encode()).hexdigest()[:16]}"
        if not is_wanted or folder.drafts:
            return None
        if transfer.read_manifest(self._store, self._exchange.folder_of(part)):
            return part
        try:
            folder.check_files()
            copying.copy(self._source, folder.files, folder.written, self._copies / part, self._meter(part))
            if versions <= formats.versions(copying.list_regular(self._source)):
                return part
        except (IncompleteError, FileNotFoundError):
            pass
        shutil.rmtree(self._copies / part, ignore_errors=True)
        return None

    def _look(self) -> None:
        """For what would otherwise be lost, or hang, without a word."""
        files = copying.list_regular(self._source)
        drafts = {path[: found.end()] for path in files if (found := formats.ORBAX_DRAFT.search(path))}
        foreign = {draft for draft in drafts if f"{draft}/{ORBAX_MARK}" not in files}
        self._foreign, self._stuck = foreign, foreign & self._foreign
        if not self._has_told_of_stray:
            known = {path for each in self._find(files) for path in each.files}
            others = files.keys() - known - restored.untouched(self._status.folder, files)
            if stray := min(filter(formats.may_hold_tensors, others), default=None):
                self._exchange.tell_of_stray(stray)
                self._has_told_of_stray = True

    def _find(self, files: Files) -> list[StepFolder]:
        return step_folders.find(self._source, files, restored.untouched(self._status.folder, files))

    def _meter(self, name: str) -> transfer.Progress:
        count = self._status.meter(name)

        def progress(size: int) -> None:
            count(size)
            if time.monotonic() >= self._beat_at:
                self._exchange.beat(self._rank)
                self._beat_at = time.monotonic() + HEARTBEAT_SECONDS

        return progress
