"""Which of a folder's contents Keepstep wrote. A symbolic link is never among them."""

import contextlib
import json
import os
import re
from pathlib import Path

from keepstep._core.checkpoint.local.checksums import CHECKSUMS, Checksums
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import HISTORY, RECORD
from keepstep.protocol.records import Score

MODEL = "model"
SCORES = "scores"
TENSORBOARD = "tensorboard"

# What 0.2.0 wrote or a store held has no list, and is known by these names.
_CHECKPOINT_FILE = re.compile(
    r"run\.json|history\.jsonl|checkpoint|score\.json|not-resumable|best-step"
    r"|stage-\d+\.((\d+-of-\d+\.)?safetensors|index|data-\d+-of-\d+|(model|script)\.json)"
)
_EXPORT_FILE = re.compile(
    r"model\.(keras|safetensors)|"
    r"saved_model/((saved_model|fingerprint|keras_metadata)\.pb|variables/variables\..+|assets/.+)"
)
_FIRST_STAGE = ("stage-0.index", "stage-0.data-*-of-*", "stage-0.safetensors", "stage-0.*-of-*.safetensors")


def numbered(folder: Path) -> list[Path]:
    """All that is named as a step would be, the lowest first."""
    names = os.listdir(folder) if folder.is_dir() else []
    steps = sorted(int(name) for name in names if re.fullmatch("0|[1-9][0-9]*", name))
    return [folder / str(step) for step in steps]


def checkpoints(folder: Path) -> list[Path]:
    """Oldest first, damaged or not."""
    return list(filter(is_own, numbered(folder)))


def is_own(path: Path) -> bool:
    """Whether it is a checkpoint or the export, under the name that Keepstep gave it."""
    if not is_folder(path):
        return False
    try:
        checksums = Checksums.read(path)
    except DamagedError:
        return True
    if checksums:
        return checksums.name == path.name
    return _is_unlisted_export(path) if path.name == MODEL else _is_unlisted_checkpoint(path)


def own_files(path: Path) -> set[str]:
    """Of a checkpoint or the export, by their paths within it."""
    if not is_own(path):
        return set()
    files = {name for name in entries(path) if not (path / name).is_symlink() and (path / name).is_file()}
    with contextlib.suppress(DamagedError):
        if checksums := Checksums.read(path):
            return files & {CHECKSUMS, *checksums.files}
    return {name for name in files if name == CHECKSUMS or _usual_files(path).fullmatch(name)}


def in_the_way(path: Path) -> Path | None:
    """What is not Keepstep's, and has a name that a checkpoint or an export at `path` would need."""
    if not is_folder(path):
        return path if os.path.lexists(path) else None
    if path.name == MODEL and os.path.lexists(inner := path / "saved_model") and not is_folder(inner):
        return inner
    present = entries(path) if path.name == MODEL else os.listdir(path)
    taken = set(filter(_usual_files(path).fullmatch, present)) - own_files(path)
    return path / min(taken) if taken else None


def score_file(checkpoint: Path) -> Path:
    """Where the evaluator's score of a checkpoint goes."""
    return checkpoint.parent / SCORES / f"{checkpoint.name}.json"


def read_score(file: Path) -> Score | None:
    """None if there is no file, or it holds anything else."""
    try:
        fields = json.loads(file.read_bytes())
        metrics = {name: repr(float(value)) for name, value in fields["metrics"].items()}
        return Score(metrics, fields["objective"], fields["goal"])
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
    except (ValueError, TypeError, KeyError, AttributeError):
        return None


def older_run_name(folder: Path) -> str | None:
    """The run's name, where 0.2.0 kept it."""
    file = folder / ".name"
    name = file.read_text(errors="replace") if file.is_file() else ""
    return name if re.fullmatch("[0-9a-f]{8}", name) else None


def is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def entries(folder: Path) -> list[str]:
    """The paths of all within it, each folder before its contents. Links are not followed."""
    return sorted(
        os.path.relpath(os.path.join(parent, name), folder)
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )


def _usual_files(path: Path) -> re.Pattern[str]:
    return _EXPORT_FILE if path.name == MODEL else _CHECKPOINT_FILE


def _is_unlisted_checkpoint(path: Path) -> bool:
    """It is still recognized with any one file missing or damaged."""
    if not all(any(any(path.glob(name)) for name in names) for names in (_FIRST_STAGE, (RECORD, HISTORY))):
        return False
    try:
        stages = json.loads((path / RECORD).read_bytes())["stages"]
        return str(sum(each["step"] for each in stages)) == path.name
    except (FileNotFoundError, ValueError, TypeError, KeyError):
        return True


def _is_unlisted_export(path: Path) -> bool:
    """Anyone's model may have these files, so the folder must show that Keepstep has run in it."""
    if older_run_name(path.parent):
        return True
    # A run without checkpoints had no name.
    has_both = (path / "model.keras").exists() and (path / "saved_model").exists()
    return has_both and any((path.parent / TENSORBOARD).glob("events.out.tfevents.*.keepstep"))
