"""The words that a job's status, events and metrics use. Users match on them, so they never change."""

from enum import Enum


class _Word(str, Enum):
    """`StrEnum`, which Python 3.10 lacks."""

    def __str__(self) -> str:
        return str(self.value)


class JobPhase(_Word):
    """A sweep's too."""

    PENDING = "Pending"
    RUNNING = "Running"
    RESTARTING = "Restarting"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


FINAL_PHASES = (JobPhase.SUCCEEDED, JobPhase.FAILED)


class Cause(_Word):
    """What ended an attempt."""

    EVICTED = "Evicted"
    PREEMPTED = "Preempted"
    DELETED = "Deleted"
    NODE_LOST = "NodeLost"
    REJECTED = "Rejected"
    KILLED = "Killed"
    RESIZED = "Resized"
    SPEC_CHANGED = "SpecChanged"
    SUSPENDED = "Suspended"
    UNSCHEDULABLE = "Unschedulable"
    ERROR = "Error"
    HUNG = "Hung"
    OOM_KILLED = "OOMKilled"
    STORAGE_EXCEEDED = "EphemeralStorageExceeded"
    TERMINATED = "Terminated"
    PEER_LOST = "PeerLost"
    NOT_STORED = "NotStored"
    TIMED_OUT = "TimedOut"
    CANNOT_RESUME = "CannotResume"
    WARM_START_FAILED = "WarmStartFailed"
    RUN_TAKEN_OVER = "RunTakenOver"
    STORAGE_UNSAFE = "StorageUnsafe"
    INVALID_SPEC = "InvalidSpec"
    NO_GPU = "GpuNotVisible"
    CODE_UNAVAILABLE = "CodeUnavailable"
    INPUT_UNAVAILABLE = "InputUnavailable"
    INPUTS_TOO_LARGE = "InputsTooLarge"
    REQUIREMENTS_FAILED = "RequirementsFailed"
    START_DEADLINE_EXCEEDED = "StartDeadlineExceeded"
    DEADLINE_EXCEEDED = "DeadlineExceeded"


PREEMPTIONS = frozenset(
    {Cause.EVICTED, Cause.PREEMPTED, Cause.DELETED, Cause.NODE_LOST, Cause.REJECTED, Cause.KILLED}
)


class ConditionType(_Word):
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    CHECKPOINTING = "Checkpointing"
    EXACT = "Exact"
    EVALUATING = "Evaluating"
    PROGRESSING = "Progressing"
    SUSPENDED = "Suspended"
    RECONCILING = "Reconciling"
    STALLED = "Stalled"
    NOTICE_TOO_SHORT = "NoticeTooShort"
    FULL_SIZE = "FullSize"


class Reason(_Word):
    """Why a condition holds or an event happened, besides the reasons that a pod gives."""

    BACKING_OFF = "BackingOff"
    CREATION_REFUSED = "CreationRefused"
    RECONCILE_ERROR = "ReconcileError"
    STARTING = "Starting"
    PREPARING = "Preparing"
    STOPPING = "Stopping"
    HANDING_OVER = "HandingOver"
    REPLACING = "Replacing"
    RESTORING = "Restoring"
    STARTED = "Started"
    RESUMED = "Resumed"
    RESTARTING = "Restarting"
    FINISHING = "Finishing"
    FINISHED = "Finished"
    BACKOFF_LIMIT_EXCEEDED = "BackoffLimitExceeded"
    BACKOFF_LIMIT_REFILLED = "BackoffLimitRefilled"
    UNSCHEDULABLE = "Unschedulable"
    SCHEDULING_GATED = "SchedulingGated"
    QUEUED = "Queued"
    LETTING_GO = "LettingGo"
    SUSPENDING = "Suspending"
    SUSPENDED = "Suspended"
    UNSUSPENDED = "Unsuspended"
    REPORTING = "Reporting"
    NO_PROGRESS = "NoProgress"
    NO_LIBRARY = "NoLibrary"
    AGENT_UNREACHABLE = "AgentUnreachable"
    AGENT_CRASHED = "AgentCrashed"
    MESH_PROXY = "MeshProxy"
    NO_STORAGE = "NoStorage"
    STORAGE_ERROR = "StorageError"
    DISK_FULL = "DiskFull"
    STORAGE_WORKS = "StorageWorks"
    STORAGE_SLOW = "StorageSlow"
    CHECKPOINT_WARNING = "CheckpointWarning"
    GRACE_PERIOD = "GracePeriod"
    SPOT_NODE = "SpotNode"
    NEW_RUN = "NewRun"
    AWAITING_SOURCE = "AwaitingSource"
    WARM_STARTED = "WarmStarted"
    EXACT = "Exact"
    INEXACT = "Inexact"
    AWAITING_EVALUATOR = "AwaitingEvaluator"
    EVALUATOR_RESTARTING = "EvaluatorRestarting"
    EVALUATOR_FAILED = "EvaluatorFailed"
    EVALUATOR_TIMED_OUT = "EvaluatorTimedOut"
    RESIZED = "Resized"
    FULL_SIZE = "FullSize"
    JOINING = "Joining"
    NEWCOMER_FAILED = "NewcomerFailed"
    TOO_FEW_SHARDS = "TooFewShards"
    SEARCHING = "Searching"
    TRIAL_STOPPED = "TrialStopped"
    TRIAL_FAILED = "TrialFailed"
    TRIAL_DELETED = "TrialDeleted"
    NO_TRIAL_SUCCEEDED = "NoTrialSucceeded"
