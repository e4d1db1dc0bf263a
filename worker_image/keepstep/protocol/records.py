"""The JSON records that the parts exchange. Times are seconds since the epoch."""

from __future__ import annotations

import json
import math
import os
import zlib
from dataclasses import dataclass, field, fields
from typing import Final, TypeVar

from keepstep.protocol import names
from keepstep.protocol.peers import peer_variables
from keepstep.protocol.slot import Slot

R = TypeVar("R", bound="Record")

# A handover stops so long before the leaving pod's grace period ends.
STOP_MARGIN_SECONDS = 5
NEEDS_LIBRARY = (
    "With minReplicas the script must use the keepstep library, or its batch would change with the number of "
    "workers. Port the script, or remove minReplicas."
)
MAX_METRICS = 64
MAX_METRIC_NAME = 63
STEP_DURATION_BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)


@dataclass(frozen=True)
class Record:
    def to_json(self) -> str:
        return json.dumps(self, default=vars, separators=(",", ":"), ensure_ascii=False)

    @classmethod
    def from_json(cls: type[R], text: str | bytes) -> R:
        known = {each.name for each in fields(cls)}
        return cls(**{name: value for name, value in json.loads(text).items() if name in known})


class Action:
    PREPARE: Final = "Prepare"
    START: Final = "Start"
    STOP: Final = "Stop"


@dataclass(frozen=True)
class Assignment(Record):
    """What the operator wants of a pod. It arrives as a file, from an annotation or through the agent."""

    attempt: int
    action: str
    cluster: dict[str, list[str]] = field(default_factory=dict)
    # The job has stored a checkpoint before, so an empty store is a fault and no fresh start.
    checkpointed: bool = False
    grace_seconds: int = 30
    # With Start: the job's progressDeadlineSeconds, which may change while the attempt runs.
    progress_deadline_seconds: int | None = None
    # With Stop: the attempt hangs, so the script's stacks are to be kept first.
    stacks: bool = False
    # With Start: so the others no longer wait for it, and each answers for its own progress.
    leader_is_done: bool = False
    # A script that ends unfinished leaves the launcher waiting a little for a `successor`.
    may_stay: bool = False
    # With Start: on SIGTERM the script gets a `Notice`, and is stopped only later.
    may_hand_over: bool = False
    # The attempt that this pod is to run next. Its script is started now, to wait in `init`.
    successor: int | None = None
    # With Start: the indexes of the attempt's pods by role, in the order of `cluster`. Empty means all.
    members: dict[str, list[int]] = field(default_factory=dict)
    # Only an elastic job has it, in every assignment. Its leader then restores alone, and tells the others.
    default_shards: int | None = None
    # With `successor`: this pod is new, and others that stay are training. Its script warms up meanwhile.
    joins: bool = False

    @property
    def keeps_pod(self) -> bool:
        return self.may_stay or self.successor is not None

    def task_of(self, slot: Slot) -> Slot:
        """Which of the addresses in `cluster` is that slot's."""
        indexes = self.members.get(slot.role)
        return Slot(slot.role, indexes.index(slot.number)) if indexes else slot

    def makes_leader(self, slot: Slot) -> bool:
        return self.task_of(slot) == Slot(names.CHIEF if names.CHIEF in self.cluster else names.WORKER, 0)

    def place_of(self, slot: Slot) -> tuple[int, int]:
        """Its rank, and the number of pods that train."""
        variables = peer_variables(self.cluster, *self.task_of(slot))
        return int(variables[names.RANK]), int(variables[names.WORLD_SIZE])

    def variables_for(self, slot: Slot, framework: str | None = None) -> dict[str, str]:
        """In a pod, the framework is the one that the environment names."""
        framework = framework or os.environ.get(names.FRAMEWORK)
        variables = peer_variables(self.cluster, *self.task_of(slot), framework)
        if self.default_shards:
            variables[names.DEFAULT_SHARDS] = str(self.default_shards)
        return variables


@dataclass(frozen=True)
class Notice(Record):
    """The launcher's word to the library that the pod is going away."""

    stop_by: float


@dataclass(frozen=True)
class Standby(Record):
    """The launcher's promise to stay for an attempt."""

    attempt: int
    # That attempt's script waits in `init`, or cannot be started any sooner than the attempt.
    ready: bool = False


class Activity:
    STARTING: Final = "Starting"  # in `init`, or after it and before the first stage
    TRAINING: Final = "Training"  # in a stage: there may be work that is not saved
    IDLE: Final = "Idle"  # between stages, or after the last
    SERVING: Final = "Serving"  # a parameter server or its worker, which runs until it is told to stop
    STOPPED: Final = "Stopped"
    PEER_LOST: Final = "PeerLost"
    RAISED: Final = "Raised"
    EXITED: Final = "Exited"  # the interpreter reached its end without an exception


class Phase:
    """What the library is doing, in words that follow "while". Only the first two come in a steady rhythm."""

    STEPPING: Final = "training"
    EVALUATING: Final = "evaluating"
    STARTING: Final = "starting"
    PREPARING: Final = "preparing a stage or taking its first step"
    TRACING_EVALUATION: Final = "preparing an evaluation"
    OPENING_DATA: Final = "opening its data"
    CALLING_BACK: Final = "running callbacks or reducers"
    SAVING: Final = "saving"
    BETWEEN_STAGES: Final = "outside fit and steps"
    SCORING: Final = "scoring a checkpoint"
    WAITING: Final = "waiting for a checkpoint"


class Pause:
    """The kinds of time between two signs of progress. Each has a pace of its own."""

    STEP: Final = "step"
    FIRST_BATCH: Final = "firstBatch"
    OTHER: Final = "other"

    @classmethod
    def of(cls, phase: str | None) -> str:
        if phase in (Phase.STEPPING, Phase.EVALUATING):
            return cls.STEP
        begins = phase in (Phase.PREPARING, Phase.TRACING_EVALUATION, Phase.OPENING_DATA)
        return cls.FIRST_BATCH if begins else cls.OTHER


class Topic:
    """What a note is about. Its key is the topic, a slash, and its subject."""

    SCRIPT_CHANGED: Final = "ScriptChanged"
    OBJECTIVE: Final = "Objective"
    UNREAD_PARAMETER: Final = "UnreadParameter"
    DATA: Final = "Data"
    MODEL: Final = "Model"
    WARM_START: Final = "WarmStart"
    GPU: Final = "Gpu"


@dataclass(frozen=True)
class Training(Record):
    """What the library has done in this attempt, as far as it goes into the pod's report."""

    activity: str | None = None
    step: int | None = None
    total_steps: int | None = None
    # As text, because JSON has no NaN.
    metrics: dict[str, str] = field(default_factory=dict)
    first_step_time: float | None = None
    last_step_time: float | None = None
    # Why the result may differ from an uninterrupted run's. Empty if it will not, None until that is known.
    inexact: str | None = None
    # For how long saves have held this attempt's training up.
    save_seconds: float = 0.0
    # How long it would take from a SIGTERM until a checkpoint is written, by the latest steps and save.
    stop_seconds: float = 0.0
    # Of the loss and the objective, by name, from the run's first step on. See `curves`.
    curves: dict[str, str] = field(default_factory=dict)
    # The objective's values that the job asks for, by their number.
    measurements: dict[str, str] = field(default_factory=dict)
    # What the user should know, by `Topic` and subject. An empty one is withdrawn.
    notes: dict[str, str] = field(default_factory=dict)
    # The script has ended on a `Refusal`, for this reason.
    script_refusal: str | None = None
    script_refusal_message: str | None = None
    # The script can be started ahead of its attempt, since it would wait in `init`.
    can_wait: bool = False
    # No more workers than this can train.
    shards: int | None = None
    # A script that had outlived an attempt has stopped, since only a new process can restore this one.
    starts_again: bool = False


@dataclass(frozen=True)
class Progress(Training):
    """What the library has done in this attempt."""

    activity: str = Activity.STARTING
    examples: int = 0
    # One count for each of STEP_DURATION_BOUNDS and one for the rest; not cumulative.
    duration_counts: list[int] = field(default_factory=list)
    duration_sum: float = 0.0
    # Of `duration_sum`, the part in all-reduces. The slowest worker has the least.
    wait_seconds: float = 0.0
    phase: str | None = None
    # Grows with each call of a graph, and each change of phase.
    beats: int = 0
    # The memory that the script takes by the time it waits in `init`. None if that includes a GPU's.
    waiting_bytes: int | None = None
    # The process can outlive its attempt. So `staying` stops it without a signal.
    can_regroup: bool = False
    # It has ended its attempt as `activity` says, and waits to be released into the next.
    is_parked: bool = False


@dataclass(frozen=True)
class Hang(Record):
    """The agent's verdict that the script makes no progress."""

    phrase: str
    time: float


class Goal:
    MINIMIZE: Final = "Minimize"
    MAXIMIZE: Final = "Maximize"


@dataclass(frozen=True)
class Score(Record):
    """What was measured on one checkpoint's weights, by the trainers or by the evaluator."""

    # As text, because JSON has no NaN.
    metrics: dict[str, str] = field(default_factory=dict)
    objective: str | None = None
    goal: str = Goal.MINIMIZE

    @property
    def cost(self) -> float | None:
        """The objective, signed so that lower is better. None if it was not measured, or is not finite."""
        value = float(self.metrics.get(self.objective or "", "nan"))
        if not math.isfinite(value):
            return None
        return -value if self.goal == Goal.MAXIMIZE else value


@dataclass(frozen=True)
class Drill(Record):
    """What `keepstep drill` asks of one process."""

    # A file that gets a line of JSON after each step: {"step": 1, "state": {name: digest}}.
    trace: str | None = None
    # The process sends itself this signal once it has finished that step.
    signal: int | None = None
    step: int = 0


class Output:
    """What is stored beside the checkpoints."""

    MODEL: Final = "model"
    HISTORY: Final = "history"
    TENSORBOARD: Final = "tensorboard"
    LOG: Final = "log"
    # A folder with a file for each pod of an attempt that hung.
    STACKS: Final = "stacks"


class Refusal:
    """Why an agent or the library will not let an attempt start, or go on."""

    CANNOT_RESUME: Final = "CannotResume"
    WARM_START_FAILED: Final = "WarmStartFailed"
    RUN_TAKEN_OVER: Final = "RunTakenOver"
    STORAGE_UNSAFE: Final = "StorageUnsafe"
    NO_GPU: Final = "GpuNotVisible"
    SCRIPT_UNSUPPORTED: Final = "ScriptUnsupported"
    CODE_UNAVAILABLE: Final = "CodeUnavailable"
    INPUT_UNAVAILABLE: Final = "InputUnavailable"
    INPUTS_TOO_LARGE: Final = "InputsTooLarge"
    REQUIREMENTS_FAILED: Final = "RequirementsFailed"


@dataclass(frozen=True)
class Holdings(Record):
    """What the agent has done in this attempt, as far as it goes into the pod's report unchanged."""

    # Set once the resume point is in the pod and the script may start.
    resumed_step: int | None = None
    checkpoint: str | None = None
    # The run's best checkpoint, and the objective by which it is.
    best_checkpoint: str | None = None
    best_metric: str = ""
    best_value: str = ""
    best_goal: str = Goal.MINIMIZE
    # Paths within the run, by `Output`.
    outputs: dict[str, str] = field(default_factory=dict)
    # A `Refusal`.
    refusal: str | None = None
    # Something that the user should know, and that holds nothing up.
    warning: str | None = None
    # The checkpoint of another run that this attempt began with.
    warm_start: str | None = None
    # Checkpoints that were superseded before the store could take them.
    skipped: int = 0
    # A `Refusal` that holds if the script ran to its end, which an agent without a launcher cannot see.
    refusal_if_finished: str | None = None
    # How long its latest checkpoint took to upload.
    commit_seconds: float = 0.0
    # The job's first writer number. What lower ones stored is an earlier job's.
    first_writer: int = 0
    # The job has named a run that did not exist, and this one has nearly that name.
    similar_run: str | None = None


@dataclass(frozen=True)
class StoreState(Holdings):
    """What the agent has done in this attempt."""

    writer: int = 0
    checkpoint_time: float | None = None
    error: str | None = None
    # Waiting will not cure `error`. It comes with a `refusal`.
    fatal: bool = False
    # The agent has yet to store what the script leaves behind when it ends.
    pending: bool = False
    # So has the pod's earlier attempt, whose uploads come first.
    backlog: bool = False
    # Grows while a copy or an upload gets further than any try before it.
    moved_bytes: int = 0
    # As the assignment said when the attempt began. One that stops the pod no longer does.
    is_leader: bool = False
    # Likewise: this pod's rank, and the number of pods whose files make up a plain script's checkpoint.
    rank: int = 0
    trainers: int = 1


class Outcome:
    FINISHED: Final = "Finished"
    STOPPED: Final = "Stopped"
    PEER_LOST: Final = "PeerLost"
    FAILED: Final = "Failed"


@dataclass(frozen=True)
class Report(Training, Holdings):
    """A pod's account of its attempt: the agent's `/status`, and both termination messages."""

    storage_error: str | None = None
    # Nothing that the script saved still waits for its commit.
    stored: bool = False
    # Once the progress deadline has passed, and from then on: what to say after the slot's name, and when.
    hang: str | None = None
    hang_time: float | None = None
    # The attempt that all this is about. A pod from before pods could stay does not say.
    attempt: int | None = None
    # By `Pause`, the longest that was followed by progress, in seconds. Short ones are left out.
    longest_pauses: dict[str, int] = field(default_factory=dict)
    # `storage_error` is that the pod's own volume is full.
    disk_full: bool = False
    # Only from `/status`.
    phase: str | None = None
    # The time since the script's last progress, once that is some seconds. Then the last part of it in which
    # its processes at most used a CPU, and the last part of that in which they did nothing at all.
    stall_seconds: int = 0
    spinning_seconds: int = 0
    idle_seconds: int = 0
    origin: str | None = None
    # The launcher's `Standby`.
    successor: int | None = None
    ready: bool = False
    # The rest comes only from a launcher whose process has ended.
    outcome: str | None = None
    ended_at: float | None = None
    log_tail: str = ""
    # It has not exited, for it hopes to stay. This is the code with which it would.
    pending_exit_code: int | None = None
    # Only from `/status`: the `checksum_of` the assignment that has reached the pod.
    assignment_checksum: int | None = None
    # Likewise: the lock in its stamp. Whoever has that key may send the agent the next assignment.
    assignment_lock: str | None = None
    # Likewise: what the pod does before it can start a script, in words that follow its slot's name.
    preparing: str | None = None
    # Likewise: the step of the script's last save, if the next attempt could begin from this pod's copy.
    offered_step: int | None = None
    # Likewise: the launcher has gone without a word.
    was_killed: bool = False

    @property
    def milestone(self) -> str:
        """Changes with all that a restart waits for, and not with each step."""
        facts = (self.attempt, self.successor, self.ready, self.resumed_step, self.activity, self.outcome)
        settled = self.stored and self.outcome is not None
        # An agent of an earlier release knows none of these, and must come to the same digest.
        newer = ["preparing"] * bool(self.preparing) + ["offers"] * bool(self.offered_step)
        newer += ["killed"] * self.was_killed
        waits = (self.first_step_time is None, *newer)
        return f"{zlib.crc32(repr((*facts, settled, *waits)).encode()):08x}"


def checksum_of(assignment: str) -> int:
    """Of its text, since an agent of an earlier release does not know all its fields."""
    return zlib.crc32(assignment.strip().encode())


def origin_of(job_uid: str, role: str, index: int) -> str:
    return f"{job_uid}/{role}-{index}"


def outcome_of(exit_code: int, activity: str | None, told_to_stop: bool) -> str:
    """Judge a process's end. Exit code 0 alone proves nothing: a shell or a signal trap can forge it."""
    if activity == Activity.RAISED:
        return Outcome.FAILED
    if told_to_stop or activity == Activity.STOPPED:
        return Outcome.STOPPED
    if activity == Activity.PEER_LOST:
        return Outcome.PEER_LOST
    if exit_code != 0 or activity not in (None, Activity.EXITED):
        return Outcome.FAILED
    return Outcome.FINISHED
