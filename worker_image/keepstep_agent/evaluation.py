"""The agent's work in the evaluator's pod: bring checkpoints in, and store their scores."""

import logging

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import AttemptFolder
from keepstep_agent.outbox import discard
from keepstep_agent.state import Chore, State
from keepstep_agent.storage.catalog import Catalog, Contents
from keepstep_agent.storage.errors import UnsoundError
from keepstep_agent.storage.scores import read_score, score_path
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import restore

# One is scored while the next arrives.
INBOX_SIZE = 2
LIST_SECONDS = 1

logger = logging.getLogger(__name__)


class Courier:
    def __init__(self, folder: AttemptFolder, state: State, store: Store) -> None:
        self._folder, self._state, self._store = folder, state, store
        self._catalog = Catalog(store)
        self._handled: set[CheckpointId] = set()

    @property
    def chores(self) -> list[Chore]:
        return [self._exchange]

    def _exchange(self) -> float:
        scored = self._folder.new_scores()
        for checkpoint in scored:
            self._store_score(checkpoint)
        contents = self._catalog.read()
        # Before the scores go, since the launcher then reports and exits.
        self._state.record_best(contents.ranking)
        self._state.record_error(None)
        for checkpoint in scored:
            self._handled.add(checkpoint)
            if (delivered := self._folder.inbox / str(checkpoint)).exists():
                discard(delivered)
            (self._folder.scores / f"{checkpoint}.json").unlink()
        self._state.update(resumed_step=0)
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
        wanted = (each for each in contents.checkpoints if each not in contents.evaluations or each == newest)
        checkpoint = next((each for each in wanted if each not in there and each not in self._handled), None)
        if checkpoint is None or len(there) >= INBOX_SIZE:
            return False
        try:
            target = self._folder.inbox / str(checkpoint)
            restore(self._store, checkpoint.folder, contents.checkpoints[checkpoint], target)
        except UnsoundError as error:
            logger.warning("Checkpoint %s gets no score: %s.", checkpoint, error)
        self._handled.add(checkpoint)
        return True
