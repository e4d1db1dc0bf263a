"""The volume that a pod's containers share. Every file in it has a single writer."""

from __future__ import annotations

import contextlib
import os
import stat
import sys
import threading
from dataclasses import fields, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from keepstep.protocol import disk, names
from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.clipping import MESSAGE_BYTES, MOST_NOTES, clip, clip_notes, termination_message
from keepstep.protocol.project import ProjectFolder
from keepstep.protocol.records import (
    MAX_METRIC_NAME,
    Assignment,
    Hang,
    Holdings,
    Progress,
    R,
    Record,
    Report,
    Standby,
    StoreState,
    Training,
)
from keepstep.protocol.stall import Stall
from keepstep.protocol.stamps import outranks

LIBRARY = "library"
LAUNCHER = "keepstep_launch.py"
MIRRORED = "checkpoints"
# The last assignment that the operator sent straight to the agent.
SENT_ASSIGNMENT = "assignment.json"
# A checkpoint's name while it is being written.
DRAFT = ".draft"
# A file in a checkpoint whose state is not that of a step boundary: it is stored, never resumed from.
NOT_RESUMABLE = "not-resumable"
# A file in a checkpoint, with the `Score` that the trainers measured at its step.
SCORE = "score.json"
# A file in a checkpoint that another than the leader saved, with the step of a best score of this attempt.
BEST_STEP = "best-step"
# A file in a checkpoint, with a line of JSON for each log since the run's first step.
HISTORY = "history.jsonl"
# A file in a checkpoint of the library, with all that is no tensor.
RECORD = "run.json"
# A file in a checkpoint's folder in the store, which lists the others.
MANIFEST = "manifest.json"

# The kubelet keeps 4 KiB of a termination message, and shares 12 KiB among a pod's containers.
POD_REPORT_BYTES = 12 * 1024
REPORT_BYTES = 3000
REPORTED_METRICS = 12
# Of the log, in an answer from `/status`. JSON may spell one character in six bytes.
LIVE_LOG_TAIL = 2000
REREADS = 3


class AttemptFolder:
    def __init__(self, pod_dir: Path, attempt: int) -> None:
        self.pod_dir, self.attempt = pod_dir, attempt
        self.path = pod_dir / "attempts" / str(attempt)
        # Written by the agent.
        self.store_state = self.path / "store.json"
        self.restored = self.path / "restored"
        self.hang = self.path / "hang.json"
        self.stall = self.path / "stall.json"
        # An agent without a launcher has exited once to tell of the hang.
        self.heard = self.path / "heard"
        # The stacks as they were in a stall that may yet turn out to be a hang.
        self.stalled = self.path / "stalled"
        # Another run's checkpoint. It is there only if the job has a warm start and nothing to resume from.
        self.warm_start = self.path / "warm-start"
        # Written by the library. The agent empties the outbox.
        self.progress = self.path / "progress.json"
        self.outbox = self.path / "outbox"
        # With shards, the save that ends the attempt is also linked in here, under the same name.
        self.offer = self.path / "offer"
        # Like the outbox, for exported models: numbered folders, of which the highest counts.
        self.models = self.path / "models"
        # Another worker's copy of the leader's last, by the same number. It is stored if that one is not.
        self.backup_models = self.path / "backup-models"
        # Event files, which the library only appends to. They hold the whole run, from its first step.
        self.tensorboard = self.path / "tensorboard"
        # In an evaluator's pod. The agent brings checkpoints into the inbox, named by their ids, and removes
        # each once the library has put its `Score` into scores/<id>.json.
        self.inbox = self.path / "inbox"
        self.scores = self.path / "scores"
        # Written by the sampler in each of the script's processes: its stacks, that it is importing
        # modules, and that the library is among them.
        self.samples = self.path / "samples"
        self.importing = self.path / "importing"
        self.imported = self.path / "imported"
        # The script's `Load`. Written by the launcher, or without one by the sampler.
        self.load = self.path / "load.json"
        # Touched by the launcher when it starts the script, and whenever that has printed more.
        self.started = self.path / "started"
        self.printed = self.path / "printed"
        # For a script that was started ahead of its attempt. The library touches the one when it waits in
        # `init`, and goes on when the launcher has written the `Assignment` into the other.
        self.waiting = self.path / "waiting"
        self.released = self.path / "released"
        # The launcher's `Standby`, for whichever attempt comes next.
        self.standby = pod_dir / "standby.json"
        # The launcher's `Notice`.
        self.notice = self.path / "notice.json"
        # The stacks of a hang, for the agent to store. Written by the launcher, or without one by the agent.
        self.stacks = self.path / "stacks"
        # Written by the launcher before it sends SIGTERM: the pod is going away, or only the process.
        self.leaving = self.path / "leaving"
        self.staying = self.path / "staying"
        # Written by the library before a save that is needed only if another pod fails to store its own.
        self.backup = self.path / "backup"
        # Written by the launcher when the script is gone: the end of its output, and then a `Report`.
        self.log = self.path / "log"
        self.ended = self.path / "ended"
        # For a script without the library. TensorFlow records paths, so it is the same in every attempt.
        self.mirrored = pod_dir / MIRRORED

    @classmethod
    def from_environment(cls) -> AttemptFolder:
        return cls(Path(os.environ[names.POD_DIR]), int(os.environ[names.ATTEMPT]))

    def new_scores(self) -> list[CheckpointId]:
        """The checkpoints whose scores wait to be stored: they have one, and are still in the inbox."""
        arrived = filter(None, (CheckpointId.parse(path.name) for path in self.inbox.glob("*")))
        return sorted(each for each in arrived if (self.scores / f"{each}.json").exists())

    def report(self) -> Report:
        # The agent records a commit before it empties the outbox, so read in the opposite order. What it
        # puts there itself is covered by `pending`.
        stored = not (saved_checkpoints(self.outbox) or saved_checkpoints(self.models) or self.new_scores())
        store = read_record(self.store_state, StoreState) or StoreState()
        error = store.error or (disk.FULL if disk.is_full(self.pod_dir) else None)
        report = replace(
            Report(**_part_of(store, Holdings)),
            attempt=self.attempt,
            storage_error=error,
            disk_full=error == disk.FULL,
            stored=stored and not (store.pending or store.backlog),
            best_metric=store.best_metric[:MAX_METRIC_NAME],
            warning=store.warning and clip(store.warning, MESSAGE_BYTES),
        )
        if hang := read_record(self.hang, Hang):
            report = replace(report, hang=hang.phrase, hang_time=hang.time)
        progress = read_record(self.progress, Progress)
        if progress is None:
            return report
        stall = read_record(self.stall, Stall) or Stall()
        if stall.beats == progress.beats:
            report = replace(
                report,
                phase=progress.phase,
                stall_seconds=stall.stall_seconds,
                spinning_seconds=stall.spinning_seconds,
                idle_seconds=stall.idle_seconds,
            )
        refusal = progress.script_refusal_message
        losses_first = sorted(progress.metrics.items(), key=lambda item: item[0] not in ("loss", "val_loss"))
        return replace(
            replace(report, **_part_of(progress, Training)),
            metrics=dict(losses_first[:REPORTED_METRICS]),
            inexact=progress.inexact and clip(progress.inexact, MESSAGE_BYTES),
            save_seconds=round(progress.save_seconds, 3),
            stop_seconds=round(progress.stop_seconds, 1),
            longest_pauses=stall.longest_pauses,
            notes=clip_notes(progress.notes, MOST_NOTES, MESSAGE_BYTES),
            script_refusal_message=refusal and clip(refusal, MESSAGE_BYTES),
        )

    def live_report(self) -> Report:
        """With what a launcher that has not exited has to say."""
        # Before the rest, which is then no older than the script's end.
        standby, ended = read_record(self.standby, Standby), read_record(self.ended, Report)
        report = replace(self.report(), preparing=ProjectFolder(self.pod_dir).preparing())
        if standby:
            report = replace(report, successor=standby.attempt, ready=standby.ready)
        if ended:
            report = replace(
                report,
                outcome=ended.outcome,
                ended_at=ended.ended_at,
                log_tail=ended.log_tail,
                pending_exit_code=ended.pending_exit_code,
                offered_step=self.offered_step(),
            )
        return report

    def offered_step(self) -> int | None:
        """None behind a backlog, so that the store never lags by more than one attempt."""
        offered, store = saved_checkpoints(self.offer), read_record(self.store_state, StoreState)
        return int(offered[-1].name) if offered and store and not store.backlog else None

    def earlier(self) -> list[AttemptFolder]:
        """Those of the attempts that this pod has left behind, oldest first."""
        attempts = (int(each.name) for each in saved_checkpoints(self.path.parent))
        return [AttemptFolder(self.pod_dir, each) for each in attempts if each < self.attempt]


def _part_of(record: Record, base: type[Record]) -> dict[str, Any]:
    return {each.name: getattr(record, each.name) for each in fields(base)}


def saved_checkpoints(folder: Path) -> list[Path]:
    """The complete checkpoints in a local folder, oldest first. One is complete once named by its step."""
    if not folder.is_dir():
        return []
    return sorted((path for path in folder.iterdir() if path.name.isdecimal()), key=lambda p: int(p.name))


def resumable(checkpoint: Path) -> bool:
    return not (checkpoint / NOT_RESUMABLE).exists()


def mark_lasting(file: Path) -> None:
    """Tells the agent that this file never changes, and that later checkpoints are likely to have it too."""
    _set_mode(file, 0o444)


def is_lasting(about: os.stat_result) -> bool:
    return not about.st_mode & stat.S_IWUSR


def read_record(path: Path, kind: type[R]) -> R | None:
    # On a full disk a record is overwritten in place, so a reader may catch half of it.
    for _ in range(REREADS):
        with contextlib.suppress(ValueError):
            return _read_record(path, kind)
    return _read_record(path, kind)


def _read_record(path: Path, kind: type[R]) -> R | None:
    try:
        text = path.read_bytes().strip()
    except FileNotFoundError:
        return None
    return kind.from_json(text) if text else None


def write_record(path: Path, record: Record) -> None:
    try:
        write_text(path, record.to_json())
    except OSError as error:
        if not disk.means_full(error):
            raise
        disk.overwrite(path, record.to_json().encode(errors="replace"))


def write_text(path: Path, text: str) -> None:
    """Replace the file in one move, readable by the other container's user whatever the umask."""
    draft = path.with_name(f".{path.name}.{threading.get_ident()}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")  # it may quote a path that is no UTF-8
        _set_mode(draft, 0o644)
        draft.replace(path)
    except OSError:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise


def _set_mode(path: Path, mode: int) -> None:
    """Only a pod needs modes. A local run may be on a file system that has none, such as exFAT or SMB."""
    with contextlib.suppress(OSError):
        path.chmod(mode)


def touch(path: Path) -> bool:
    """Returns False if the disk is too full even for that."""
    try:
        path.touch()
    except OSError as error:
        if not disk.means_full(error):
            raise
        return False
    return True


def read_assignment() -> Assignment | None:
    return _parse_assignment(text) if (text := assignment_text()) else None


# It is read many times a second, and has the address of every member.
@lru_cache(maxsize=1)
def _parse_assignment(text: str) -> Assignment:
    return Assignment.from_json(text)


def assignment_text() -> str:
    """Of the one that counts. Empty if the pod has none."""
    annotated = _text_of(Path(os.environ[names.ASSIGNMENT_FILE]))
    sent = _text_of(Path(os.environ[names.POD_DIR], SENT_ASSIGNMENT))
    return sent if outranks(sent, annotated) else annotated


def _text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except FileNotFoundError:
        return ""


def write_termination_message(report: Report) -> None:
    """Leave the report for the operator, which without one never takes the pod for finished."""
    room = int(os.environ.get(names.REPORT_BYTES, REPORT_BYTES))
    file, message = Path(os.environ[names.REPORT_FILE]), termination_message(report, room).encode()
    try:
        file.write_bytes(message)
    except OSError:
        # The kubelet keeps that file on the disk that an emptyDir is on.
        disk.release_reserves(Path(os.environ[names.POD_DIR]))
        try:
            file.write_bytes(message)
        except OSError as error:
            with contextlib.suppress(OSError):
                print(f"keepstep: Cannot leave a report in {file}: {error.strerror}.", file=sys.stderr)
