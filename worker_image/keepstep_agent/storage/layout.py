"""The folders of a run. `CheckpointId.folder` names a checkpoint's."""

import re

from keepstep.protocol.checkpoint_id import CheckpointId

CHECKPOINTS = "checkpoints"
# What several checkpoints have in common.
FILES = "files"
MODELS = "models"
LOGS = "logs"
# What the pods of a plain script hand to their leader. An attempt that has ended leaves an empty mark.
PARTS = "parts"
SCORES = "scores"
WRITERS = "writers"
# These two have a folder for each writer.
STACKS = "stacks"
TENSORBOARD = "tensorboard"
# It has a folder for each writer, and in that one for each pod's rank.
OUTPUTS = "outputs"
# Which objects each input was, and what each job was. The latter is kept only of jobs with `spec.code`.
INPUTS = "inputs"
JOBS = "jobs"
CODE = "code"
CACHE = "cache"

# Beside a namespace's runs, with a `CODE` and a `CACHE` for all of them. No run's name can begin so.
SHARED = "_shared"


def score_path(checkpoint: CheckpointId) -> str:
    return f"{SCORES}/{checkpoint}.json"


def model_folder(model: CheckpointId) -> str:
    return f"{MODELS}/{model}"


def shared_file_path(brought_by: CheckpointId, sha256: str) -> str:
    return f"{FILES}/{brought_by}.{sha256}"


def bringer_of(path: str) -> CheckpointId | None:
    """None for anything but the path of a shared file."""
    match = re.fullmatch(rf"{FILES}/([0-9-]+)\.[0-9a-f]{{64}}", path)
    return match and CheckpointId.parse(match[1])


def logs_folder(job_uid: str) -> str:
    """It holds files such as worker-0-3.log, for a slot and an attempt."""
    return f"{LOGS}/{job_uid[:8]}"


def code_path(sha256: str) -> str:
    return f"{CODE}/{sha256}.tar.gz"


def job_path(job_uid: str) -> str:
    return f"{JOBS}/{job_uid[:8]}.json"


def shared_beside(run_url: str) -> str:
    return f"{run_url.rpartition('/')[0]}/{SHARED}"
