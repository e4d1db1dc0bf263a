"""The latest and the best of a folder's checkpoints. Nothing here changes the folder."""

from collections.abc import Iterable
from pathlib import Path

from keepstep._core.checkpoint.codec import TensorCodec
from keepstep._core.checkpoint.local.integrity import require_sound, trainers_score
from keepstep._core.checkpoint.local.ownership import checkpoints, read_score, score_file
from keepstep._core.errors import DamagedError
from keepstep._core.reporting.notes import warn
from keepstep.protocol.records import Score

# What is wrong with each checkpoint that was passed over.
Damage = dict[Path, DamagedError]


def checkpoint_at(path: Path, codec: TensorCodec, *, best: bool) -> Path | None:
    """The path itself if it is one, else one of the run in that folder."""
    if best:
        if (found := best_checkpoint(path, codec)) is None:
            cure = "pass the run's own folder, and give the run an objective"
            raise FileNotFoundError(f"{path} holds no checkpoint with a score: {cure}.")
        return found
    if any(path.glob("stage-[0-9]*.*")):
        require_sound(path, codec)
        return path
    return latest_checkpoint(path, codec)


def latest_checkpoint(folder: Path, codec: TensorCodec) -> Path | None:
    return _for_loading(reversed(checkpoints(folder)), {}, codec)


def best_checkpoint(folder: Path, codec: TensorCodec) -> Path | None:
    damage: Damage = {}
    return _for_loading(ranked(checkpoints(folder), damage), damage, codec)


def first_sound(candidates: Iterable[Path], damage: Damage, codec: TensorCodec) -> Path | None:
    for each in candidates:
        try:
            require_sound(each, codec)
        except DamagedError as error:
            damage[each] = error
        else:
            return each
    return None


def ranked(oldest_first: Iterable[Path], damage: Damage) -> list[Path]:
    """The best first, by the better of the evaluator's score and the trainers'. Of equals, the earliest."""
    scores: list[tuple[Path, Score]] = []
    for each in oldest_first:
        try:
            scores += [
                (each, score) for score in (read_score(score_file(each)), trainers_score(each)) if score
            ]
        except DamagedError as error:
            damage[each] = error
    measured = [
        (score.cost, each, (score.objective, score.goal)) for each, score in scores if score.cost is not None
    ]
    # The script may have changed its objective, and the costs of two do not compare.
    current = [
        (cost, int(each.name), each) for cost, each, objective in measured if objective == measured[-1][2]
    ]
    return list(dict.fromkeys(each for _, _, each in sorted(current)))


def describe(damage: Damage) -> str:
    return " ".join(f"Checkpoint {each.name} is damaged: {error}" for each, error in damage.items())


def _for_loading(candidates: Iterable[Path], damage: Damage, codec: TensorCodec) -> Path | None:
    found = first_sound(candidates, damage, codec)
    if damage and not found:
        raise DamagedError(f"{describe(damage)} No other can take its place.")
    if damage:
        warn(f"{describe(damage)} Using {found}.")
    return found
