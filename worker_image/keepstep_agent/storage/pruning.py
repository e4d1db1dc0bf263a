"""Chooses checkpoints and deletes them. Stopping at any point leaves whole ones, and uncommitted files."""

from dataclasses import dataclass

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import MANIFEST
from keepstep_agent.storage.catalog import Catalog, Contents
from keepstep_agent.storage.claims import is_fenced_off
from keepstep_agent.storage.errors import LockedError, StoreError
from keepstep_agent.storage.layout import CHECKPOINTS, FILES, bringer_of, score_path
from keepstep_agent.storage.store import Store


@dataclass(frozen=True)
class Retention:
    last: int
    best: int
    every_steps: int | None = None
    # An evaluator has yet to score those without a score.
    unscored: bool = False
    # What lower writers stored is an earlier job's, whose status names it.
    first_writer: int = 0


def surplus(contents: Contents, keep: Retention) -> list[CheckpointId]:
    """Oldest first, and all older than the newest resumable checkpoint."""
    resumable = [each for each, manifest in contents.checkpoints.items() if manifest.resumable]
    if not resumable:
        return []
    kept = {*resumable[-keep.last :], *(each for each, _ in contents.ranking[: keep.best])}
    if keep.every_steps:
        kept |= _milestones(resumable, keep.every_steps)
    if keep.unscored:
        from_library = {each for each, manifest in contents.checkpoints.items() if not manifest.mirrored}
        kept |= from_library - set(contents.evaluations)
    own = (each for each in contents.checkpoints if each.writer >= keep.first_writer)
    return [each for each in own if each < resumable[-1] and each not in kept]


def _milestones(checkpoints: list[CheckpointId], every_steps: int) -> set[CheckpointId]:
    """The first at or after each multiple, since saves by the clock hit none exactly."""
    first: dict[int, CheckpointId] = {}
    for each in sorted(checkpoints, key=lambda each: (each.step, -each.writer)):
        first.setdefault(each.step // every_steps, each)
    return {each for multiple, each in first.items() if multiple}


def prunable(contents: Contents, keep: Retention, sound: CheckpointId) -> list[CheckpointId]:
    """Surplus and unfinished uploads from before `sound`, a checkpoint that is known to resume."""
    return sorted(each for each in (*surplus(contents, keep), *contents.uncommitted) if each < sound)


def prune(store: Store, contents: Contents, keep: Retention, committed: CheckpointId) -> None:
    """For the writer that has just committed a resumable checkpoint, and then read `contents`."""
    unwanted = prunable(contents, keep, committed)
    if unwanted and not is_fenced_off(store, committed.writer):
        for checkpoint in unwanted:
            delete(store, checkpoint)
        sweep(store, contents)


def delete(store: Store, checkpoint: CheckpointId) -> None:
    remove_for_certain(store, f"{checkpoint.folder}/{MANIFEST}")
    store.remove(score_path(checkpoint))
    store.remove_folder(checkpoint.folder)


def sweep(store: Store, known: Contents) -> None:
    """Deletes the shared files that no checkpoint has, or can come to have. `known` saves reading manifests.

    A commit shows its folder first, and only then uploads such files or takes them from earlier manifests.
    So the folders are listed after the files, and one without a readable manifest may need any up to its own.
    """
    if not (paths := [each.path for each in store.objects(FILES)]):
        return
    contents = Catalog(store, known=known).read()
    named = set().union(*(each.shared for each in contents.checkpoints.values()))
    in_doubt = [*contents.uncommitted, *contents.unreadable]
    for path in paths:
        if path not in named and (bringer := bringer_of(path)) and all(each < bringer for each in in_doubt):
            store.remove(path)


def remove_for_certain(store: Store, path: str) -> None:
    """A manifest that outlived its files would pass for a checkpoint."""
    for _ in range(2):  # a gateway's empty answer looks like the store's
        store.remove(path)
        if store.read(path) is None:
            return
    raise StoreError(f"{store.url}/{path} is still there after the store has accepted its deletion.")


def warning_of(error: StoreError) -> str:
    cure = (
        "Use a bucket without a retention or immutability policy."
        if isinstance(error, LockedError)
        else "The job needs the right to delete."
    )
    return f"Old checkpoints are piling up. {str(error).rstrip('.')}. {cure}"


def abort_uploads_before(store: Store, committed: CheckpointId) -> None:
    def abandoned(path: str) -> bool:
        kind, _, rest = path.partition("/")
        name = bringer_of(path) or CheckpointId.parse(rest.partition("/")[0])
        return name is not None and (
            name < committed if kind in (CHECKPOINTS, FILES) else name.writer < committed.writer
        )

    store.abort_uploads(abandoned)
