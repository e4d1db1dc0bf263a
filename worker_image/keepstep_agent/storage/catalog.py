"""What a run holds."""

from dataclasses import dataclass, field, replace

from keepstep.protocol import names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.records import Score
from keepstep_agent.storage import layout, scores
from keepstep_agent.storage.errors import NewerFormatError, UnsoundError
from keepstep_agent.storage.manifest import Manifest
from keepstep_agent.storage.store import Store
from keepstep_agent.storage.transfer import read_manifest


@dataclass(frozen=True)
class Contents:
    # Oldest first.
    checkpoints: dict[CheckpointId, Manifest] = field(default_factory=dict)
    # The evaluator's scores. The trainers' are in the manifests.
    evaluations: dict[CheckpointId, Score] = field(default_factory=dict)
    # Folders without a manifest: uploads that are under way, or were cut off.
    uncommitted: list[CheckpointId] = field(default_factory=list)
    # Committed, with a manifest that is damaged or of a newer format.
    unreadable: dict[CheckpointId, str] = field(default_factory=dict)
    # A score without metrics: the objective and goal to rank by.
    objective: Score | None = None

    @property
    def ranking(self) -> list[scores.Scored]:
        trained = [(each, manifest.score) for each, manifest in self.checkpoints.items() if manifest.score]
        return scores.rank([*trained, *self.evaluations.items()], self.objective)

    @property
    def size(self) -> int:
        """Of all checkpoints, with each shared file counted once."""
        files = ((name, file) for name, each in self.checkpoints.items() for file in each.files)
        return sum({file.shared or (name, file.path): file.size for name, file in files}.values())

    def up_to(self, last: CheckpointId) -> "Contents":
        """Without what later jobs have added. Raises `LookupError` if `last` is gone: none may stand in."""
        if last not in self.checkpoints and last not in self.unreadable:
            raise LookupError(f"the job's last checkpoint, {last}, has been deleted")
        return replace(
            self,
            checkpoints={each: manifest for each, manifest in self.checkpoints.items() if each <= last},
            evaluations={each: score for each, score in self.evaluations.items() if each <= last},
            unreadable={each: why for each, why in self.unreadable.items() if each <= last},
        )

    def find(self, wanted: str) -> CheckpointId:
        """The checkpoint that Latest, Best or an id means. Raises `LookupError`, which says why none does."""
        if not self.checkpoints and not self.unreadable:
            raise LookupError("there is no checkpoint")
        if wanted == names.BEST:
            if not self.ranking:
                raise LookupError("no checkpoint has a score, so none is the best")
            return self.ranking[0][0]
        if wanted == names.LATEST:
            # One that cannot be read is still the latest: an older one must not stand in unasked.
            resumable = (each for each, manifest in self.checkpoints.items() if manifest.resumable)
            if not (latest := max([*resumable, *self.unreadable], default=None)):
                raise LookupError("no checkpoint is resumable")
            return latest
        named = CheckpointId.parse(wanted)
        if named is None or (named not in self.checkpoints and named not in self.unreadable):
            newest = max([*self.checkpoints, *self.unreadable])
            raise LookupError(f"there is no checkpoint {wanted}; the newest is {newest}")
        return named


def list_checkpoints(store: Store, folder: str = layout.CHECKPOINTS) -> list[CheckpointId]:
    """Or models. Oldest first, committed or not."""
    return sorted(filter(None, map(CheckpointId.parse, store.children(folder))))


class Catalog:
    """Manifests and scores never change, so each is fetched once."""

    def __init__(self, store: Store, objective: Score | None = None, known: Contents | None = None) -> None:
        self._store, self._objective = store, objective
        self._known = known or Contents()

    def read(self) -> Contents:
        contents = Contents(objective=self._objective)
        for checkpoint in list_checkpoints(self._store):
            try:
                manifest = self._known.checkpoints.get(checkpoint) or read_manifest(
                    self._store, checkpoint.folder
                )
            except (UnsoundError, NewerFormatError) as error:
                contents.unreadable[checkpoint] = str(error)
                continue
            if manifest:
                contents.checkpoints[checkpoint] = manifest
            else:
                contents.uncommitted.append(checkpoint)
        for name in self._store.children(layout.SCORES):
            scored = CheckpointId.parse(name.removesuffix(".json"))
            if scored and scored in contents.checkpoints:
                contents.evaluations[scored] = self._known.evaluations.get(scored) or self._fetch(scored)
        self._known = contents
        return contents

    def forget(self) -> None:
        """After a deletion that was cut off, which leaves a folder without its manifest."""
        self._known = Contents()

    def _fetch(self, checkpoint: CheckpointId) -> Score:
        # A damaged score cannot be written again, so it counts as one that measured nothing.
        return scores.parse_score(self._store.read(layout.score_path(checkpoint)) or b"") or Score()
