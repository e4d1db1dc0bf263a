"""The agent's work in the evaluator's pod: bring checkpoints in, and store their scores."""

import logging
from contextlib import suppress
from pathlib import Path

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.checkpoints.outbox import discard
from keepstep_agent.checkpoints.outputs import Outputs
from keepstep_agent.config import Config
from keepstep_agent.plain_scripts.restored import place
from keepstep_agent.project.outputs import OutputFiles
from keepstep_agent.status import Status, Task
from keepstep_agent.storage.catalog import Catalog, Contents
from keepstep_agent.storage.claims import highest_writer
from keepstep_agent.storage.errors import UnsoundError
from keepstep_agent.storage.layout import score_path
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.scores import read_score
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import restore

# One is scored while the next arrives.
INBOX_SIZE = 2
LIST_SECONDS = 1

logger = logging.getLogger(__name__)


class EvaluatorSync:
    def __init__(self, config: Config, status: Status, store: Store) -> None:
        self._folder, self._status, self._store = status.folder, status, store
        self._outputs, self._files = Outputs(config, status, store), OutputFiles(status, store)
        self._catalog = Catalog(store, config.objective)
        self._handled: set[CheckpointId] = set()
        self._placed: list[set[Path]] = []
        self.tasks: list[Task] = [self._exchange]

    def _exchange(self) -> float:
        ended = self._status.script_has_ended
        scored = self._folder.new_scores()
        for checkpoint in scored:
            self._store_score(checkpoint)
        contents = self._catalog.read()
        # Before the inbox is emptied, since the launcher then reports and exits.
        self._status.record_best(contents.ranking)
        self._status.record_error(None)
        for checkpoint in scored:
            self._handled.add(checkpoint)
            discard(self._folder.inbox / str(checkpoint))
        self._outputs.store_stacks()
        if ended and self._status.now.pending:
            self._files.store(highest_writer(self._store), names.EVALUATOR, is_last=True)
            self._outputs.store_log()
        self._status.update(resumed_step=0, pending=not ended)
        if ended:
            return LIST_SECONDS
        return 0 if self._deliver_next(contents) else LIST_SECONDS

    def _store_score(self, checkpoint: CheckpointId) -> None:
        score = read_score(self._folder.scores, f"{checkpoint}.json")
        if score is None:
            raise OSError(f"{self._folder.scores}/{checkpoint}.json is not a score")
        self._store.create(score_path(checkpoint), score.to_json().encode())

    def _deliver_next(self, contents: Contents) -> bool:
        there = set(filter(None, (CheckpointId.parse(path.name) for path in self._folder.inbox.iterdir())))
        # The newest tells the script whether training is over, so it comes even if it has its score.
        newest = max(contents.checkpoints, default=None)
        wanted = (
            each
            for each, manifest in contents.checkpoints.items()
            if each == newest or not (manifest.mirrored or each in contents.evaluations)
        )
        checkpoint = next((each for each in wanted if each not in there and each not in self._handled), None)
        if checkpoint is None or len(there) >= INBOX_SIZE:
            return False
        try:
            self._deliver(contents.checkpoints[checkpoint])
        except UnsoundError as error:
            logger.warning("Checkpoint %s gets no score: %s.", checkpoint, error)
        self._handled.add(checkpoint)
        return True

    def _deliver(self, manifest: Manifest) -> None:
        if not manifest.mirrored:
            restore(self._store, manifest.id.folder, manifest, self._folder.inbox / str(manifest.id))
            return
        # A script without the library watches its folder, and may still be reading the one before.
        restore(self._store, manifest.id.folder, manifest, self._folder.restored)
        self._placed.append(set(place(self._folder.restored, self._folder.mirrored)))
        if len(self._placed) > INBOX_SIZE:
            for path in self._placed.pop(0).difference(*self._placed):
                path.unlink(missing_ok=True)
                for parent in path.relative_to(self._folder.mirrored).parents[:-1]:
                    with suppress(OSError):  # a step folder goes with its last file
                        (self._folder.mirrored / parent).rmdir()
