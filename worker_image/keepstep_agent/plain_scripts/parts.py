"""The place in the store where the other pods hand the leader their parts of a step folder.

The leader asks once its own part is whole, and each pod answers with what it has at that moment. So no clocks
are compared. A pod whose script has ended leaves a last answer, which holds for all later requests.
"""

import json
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Record
from keepstep_agent.storage.errors import StoreError
from keepstep_agent.storage.layout import PARTS
from keepstep_agent.storage.store import Store

NOTHING = ""


@dataclass(frozen=True)
class Answer(Record):
    # For each of the pod's step folders: its part's name, `NOTHING`, or None for a part that is not sent.
    parts: dict[str, str | None] = field(default_factory=dict)
    is_last: bool = False
    has_finished: bool = False


class Exchange:
    """That of one attempt."""

    def __init__(self, store: Store, writer: int) -> None:
        self._store, self._folder = store, f"{PARTS}/{writer:06d}"
        # A part is stored as a checkpoint is, which needs one.
        self.id = CheckpointId(writer, 0)

    def folder_of(self, part: str) -> str:
        return f"{self._folder}/files/{part}/{self.id}"

    def ask(self, folders: list[str]) -> str:
        request = uuid.uuid4().hex
        self._store.create(f"{self._folder}/requests/{request}", json.dumps(folders).encode())
        return request

    def requests(self) -> list[str]:
        return self._store.children(f"{self._folder}/requests")

    def folders_in(self, request: str) -> list[str]:
        folders: list[str] = json.loads(self._store.read(f"{self._folder}/requests/{request}") or "[]")
        return folders

    def answer(self, request: str | None, rank: int, answer: Answer) -> None:
        """Without a request, it is the last."""
        content = json.dumps(vars(answer)).encode()  # escaped, since a path need not be UTF-8
        self._store.create(f"{self._folder}/answers/{request or 'last'}/{rank}", content)

    def answer_to(self, request: str, rank: int) -> Answer | None:
        return self._read_answer(request, rank) or self.last_answer(rank)

    def last_answer(self, rank: int) -> Answer | None:
        return self._read_answer("last", rank)

    def _read_answer(self, name: str, rank: int) -> Answer | None:
        content = self._store.read(f"{self._folder}/answers/{name}/{rank}")
        return Answer.from_json(content) if content else None

    def reopen(self, rank: int) -> None:
        """Without a launcher, an agent that is restarted has taken its own end for the script's."""
        path = f"{self._folder}/answers/last/{rank}" if rank else f"{self._folder}.closed"
        if self._store.read(path) is not None:
            self._store.remove(path)

    def withdraw(self, request: str) -> None:
        with suppress(StoreError):  # a key that may not delete
            self._store.remove(f"{self._folder}/requests/{request}")
            self._store.remove_folder(f"{self._folder}/answers/{request}")

    def beat(self, rank: int) -> None:
        with suppress(StoreError):  # a bucket that replaces nothing, and then the leader asks again
            self._store.upload(f"{self._folder}/heartbeats/{rank}", BytesIO(uuid.uuid4().bytes), 16)

    def heartbeat(self, rank: int) -> bytes | None:
        return self._store.read(f"{self._folder}/heartbeats/{rank}")

    def tell_of_stray(self, path: str) -> None:
        self._store.create(f"{self._folder}/stray", path.encode(errors="replace"))

    def stray(self) -> str:
        """A file of tensors that another pod has written outside any step folder."""
        return (self._store.read(f"{self._folder}/stray") or b"").decode(errors="replace")

    def remove_part(self, part: str) -> None:
        with suppress(StoreError):
            self._store.remove_folder(f"{self._folder}/files/{part}")

    def close(self) -> None:
        """The leader needs nothing more. Also removes what earlier attempts have left."""
        with suppress(StoreError):
            self._store.create(f"{self._folder}.closed", b"")
            for name in self._store.children(PARTS):
                if (path := f"{PARTS}/{name}") <= self._folder:
                    self._store.remove(path) if path.endswith(".closed") else self._store.remove_folder(path)

    def is_closed(self) -> bool:
        return self._store.read(f"{self._folder}.closed") is not None
