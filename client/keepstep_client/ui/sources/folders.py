"""A run in the folder that a script keeps when it runs without Kubernetes."""

from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import HISTORY, RECORD, SCORE, resumable
from keepstep.protocol.records import Score
from keepstep_agent.storage import layout
from keepstep_agent.storage.scores import parse_score, rank
from keepstep_client.errors import KeepstepError
from keepstep_client.kubectl import Json
from keepstep_client.ui.sources.run import Checkpoint, Curves, Run, parse_checkpoint

# Where scripts keep their runs, unless they are told otherwise. Then what a run has from its start.
_USUAL, _WORK = ".keepstep", ".keepstep-work"


def runs_in(folder: Path) -> list[Path]:
    """The folder itself if it is a run or one checkpoint, or else the runs in it and in its .keepstep."""
    if _is_run(folder):
        return [folder]
    return [each for parent in (folder, folder / _USUAL) for each in _children(parent) if _is_run(each)]


def is_laid_out_as_a_store(folder: Path) -> bool:
    """As a job's run on a volume is."""
    return (folder / layout.WRITERS).is_dir()


def version(folder: Path) -> Hashable:
    return tuple(
        (each, _written(each)) for each in (*_checkpoints_in(folder), *_children(folder / layout.SCORES))
    )


def read(folder: Path) -> Run:
    paths = {_step_of(each): each for each in _checkpoints_in(folder)}
    ranking = rank([(CheckpointId(0, step), each) for step in paths for each in _scores(paths[step])], None)
    scores, best = {each.step: score for each, score in ranking}, ranking[0][0].step if ranking else None
    run = Run(str(folder), [_checkpoint(paths[step], scores.get(step), step == best) for step in paths])
    # The script would resume from an earlier one too.
    for step, path in reversed(paths.items()):
        try:
            record, curves = _parse(path)
            return replace(run, record=record, curves=curves, is_local=path != folder)
        except KeepstepError as error:
            run = replace(run, damage=run.damage or f"Checkpoint {step} is damaged: {error}.")
    return run


def _parse(checkpoint: Path) -> tuple[Json, Curves]:
    return parse_checkpoint(lambda name: (checkpoint / name).read_bytes())


def _is_run(folder: Path) -> bool:
    with suppress(OSError):
        return (folder / _WORK).is_dir() or is_laid_out_as_a_store(folder) or bool(_checkpoints_in(folder))
    return False


def _checkpoints_in(folder: Path) -> list[Path]:
    """Oldest first. One that was pulled is a run of its own."""
    numbered = sorted((each for each in _children(folder) if each.name.isdecimal()), key=_step_of)
    found = [each for each in numbered if (each / RECORD).exists() or (each / HISTORY).exists()]
    return found or [folder] * ((folder / RECORD).exists() and (folder / HISTORY).exists())


def _step_of(checkpoint: Path) -> int:
    if checkpoint.name.isdecimal():
        return int(checkpoint.name)
    with suppress(KeepstepError, LookupError, TypeError):
        return sum(stage["step"] for stage in _parse(checkpoint)[0]["stages"])
    return 0


def _checkpoint(path: Path, score: Score | None, is_best: bool) -> Checkpoint:
    size = None
    with suppress(OSError):  # it has just been pruned
        size = sum(each.stat().st_size for each in path.rglob("*") if each.is_file())
    command, remarks = f"keepstep.load({str(path)!r})", ["not resumable"] * (not resumable(path))
    return Checkpoint(path.name, _step_of(path), command, _written(path), size, score, is_best, remarks)


def _scores(checkpoint: Path) -> list[Score]:
    """The trainers' and the evaluator's."""
    found = []
    for file in (checkpoint / SCORE, checkpoint.parent / layout.SCORES / f"{checkpoint.name}.json"):
        with suppress(OSError):
            found.append(parse_score(file.read_bytes()))
    return list(filter(None, found))


def _written(path: Path) -> float | None:
    with suppress(OSError):
        return path.stat().st_mtime
    return None


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []
