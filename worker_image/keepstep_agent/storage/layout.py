"""The folders of a run. `CheckpointId.folder` names a checkpoint's."""

from keepstep.protocol.checkpoint_id import CheckpointId

CHECKPOINTS = "checkpoints"
MODELS = "models"
# What the pods of a plain script hand to their leader. An attempt that has ended leaves an empty mark.
PARTS = "parts"
SCORES = "scores"
WRITERS = "writers"
# These two have a folder for each writer.
STACKS = "stacks"
TENSORBOARD = "tensorboard"


def score_path(checkpoint: CheckpointId) -> str:
    return f"{SCORES}/{checkpoint}.json"


def logs_folder(job_uid: str) -> str:
    """It holds files such as worker-0-3.log, for a slot and an attempt."""
    return f"logs/{job_uid[:8]}"
