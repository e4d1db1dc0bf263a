"""The words that status, events and metrics use. Users match on them, so they never change."""

from enum import StrEnum


class Cause(StrEnum):
    """What ended an attempt."""

    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    DELETED = "Deleted"
    NODE_LOST = "NodeLost"
    REJECTED = "Rejected"
    SPEC_CHANGED = "SpecChanged"
    ERROR = "Error"
    OOM_KILLED = "OOMKilled"
    STORAGE_EXCEEDED = "EphemeralStorageExceeded"
    TERMINATED = "Terminated"
    PEER_LOST = "PeerLost"
    NOT_STORED = "NotStored"
    TIMED_OUT = "TimedOut"
    CANNOT_RESUME = "CannotResume"
    WARM_START_FAILED = "WarmStartFailed"
    RUN_TAKEN_OVER = "RunTakenOver"


PREEMPTIONS = frozenset({Cause.EVICTED, Cause.PREEMPTED, Cause.DELETED, Cause.NODE_LOST, Cause.REJECTED})
FREE = PREEMPTIONS | {Cause.SPEC_CHANGED}
# No other attempt would fare better.
FINAL = frozenset({Cause.WARM_START_FAILED, Cause.RUN_TAKEN_OVER})


class ConditionType(StrEnum):
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CHECKPOINTING = "Checkpointing"
    EXACT = "Exact"
    EVALUATING = "Evaluating"


class Reason(StrEnum):
    """Why a condition holds or an event happened, besides the reasons that a pod gives."""

    BACKING_OFF = "BackingOff"
    CREATION_REFUSED = "CreationRefused"
    STARTING = "Starting"
    STOPPING = "Stopping"
    RESTORING = "Restoring"
    STARTED = "Started"
    RESUMED = "Resumed"
    RESTARTING = "Restarting"
    FINISHING = "Finishing"
    FINISHED = "Finished"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded"
    NO_STORAGE = "NoStorage"
    STORAGE_ERROR = "StorageError"
    STORAGE_WORKS = "StorageWorks"
    STORAGE_SLOW = "StorageSlow"
    CHECKPOINT_WARNING = "CheckpointWarning"
    NEW_RUN = "NewRun"
    AWAITING_SOURCE = "AwaitingSource"
    WARM_STARTED = "WarmStarted"
    EXACT = "Exact"
    INEXACT = "Inexact"
    AWAITING_EVALUATOR = "AwaitingEvaluator"
    EVALUATOR_RESTARTING = "EvaluatorRestarting"
    EVALUATOR_FAILED = "EvaluatorFailed"
    EVALUATOR_TIMED_OUT = "EvaluatorTimedOut"
