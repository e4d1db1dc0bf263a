"""The one way into a checkpoint. Periodic, best, stop, rescue and final saves all pass its checks.

- Finite: no weight, optimizer variable or moving statistic holds NaN or infinity.
- Confirmed: a snapshot is of a step boundary, and a step ends only with a sum that all workers have met in.
- Whole: the draft has the files of every stage before it takes its name.
"""

import contextlib
import time
from pathlib import Path

from keepstep._core.checkpoint.background import Background
from keepstep._core.checkpoint.codec import Snapshot, TensorCodec, Tensors, stage_prefix
from keepstep._core.checkpoint.directory import Directory
from keepstep._core.checkpoint.history_files import HistoryFiles
from keepstep._core.checkpoint.host_copy import HostCopy
from keepstep._core.checkpoint.links import link
from keepstep._core.checkpoint.pieces import Pieces, Plan
from keepstep._core.checkpoint.record import RunRecord
from keepstep._core.checkpoint.schedule import Schedule
from keepstep._core.checkpoint.shared_history import SharedHistory
from keepstep._core.cluster.collective import Collective
from keepstep._core.reporting.history import History
from keepstep._core.reporting.progress import ProgressReporter
from keepstep._core.settings import Settings
from keepstep.protocol.folder import BEST_STEP, SCORE, mark_lasting

# Less is written at once, in a few milliseconds.
BACKGROUND_BYTES = 16 << 20


class Checkpointer:
    def __init__(
        self,
        run_record: RunRecord,
        history: History,
        directory: Directory,
        codec: TensorCodec,
        collective: Collective,
        progress: ProgressReporter,
        settings: Settings,
    ) -> None:
        self._record, self._history, self._directory = run_record, history, directory
        self._codec, self._collective, self._progress = codec, collective, progress
        self._host_copy = HostCopy(codec, reserved=progress.current.waiting_bytes or 0)
        self._pieces = Pieces(codec, directory.private("pieces"))
        self._finished: set[int] = set()
        self._history_files = HistoryFiles(directory.private("history"))
        # Otherwise a save makes its checks, and writes nothing.
        self.writes = settings.options.checkpoints and not settings.membership.is_evaluator
        self._has_files = self.writes and not settings.membership.process
        self.background = Background(progress)
        self._options = settings.options
        self.begin_attempt()

    def begin_attempt(self) -> None:
        run = self._record
        self.schedule = Schedule(self._options, run.step, self.background)
        # The checkpoint of a step whose validation is yet to come lacks that step's score.
        self.saved_step = self._began_after = run.step - any(x.pending_logs is not None for x in run.stages)
        if self.saved_step < run.step and self._history.best_step() == run.step:  # a batch hook has logged it
            self._began_after = run.step
        self._history_files.forget()  # a restore may have taken entries back
        self.shared_history = SharedHistory(run.history, self._collective, has_survivors=bool(run.shards))

    def is_due(self) -> bool:
        """Ask after each step. It raises if a save in the background has failed."""
        self.background.raise_failure()
        return self.schedule.is_due(self._record.step) or self._history.wants_save

    def save(
        self,
        snapshot: Snapshot,
        *,
        can_resume: bool = True,
        rescued: bool = False,
        stops: bool = False,
        may_overlap: bool = False,
    ) -> None:
        """With `may_overlap`, it may return before the tensors are written, and then holds none of them.

        One that `stops` or is `rescued` is the attempt's last.
        """
        step, stage, plan = self._record.step, len(self._record.stages) - 1, self._checked_plan(snapshot)
        self.background.seconds = 0
        self._history.wants_save, self.saved_step = False, step
        if not self._has_files:
            return
        with contextlib.ExitStack() as stack:
            new = self._directory.new_checkpoint(step, can_resume=can_resume, rescued=rescued, stops=stops)
            folder = stack.enter_context(new)
            self._write_records(folder)
            tensors = plan.changed(snapshot).tensors
            overlaps = may_overlap and self._host_copy.bytes_for(tensors) >= BACKGROUND_BYTES
            copy = self._host_copy.take(tensors) if overlaps else None
            if copy is None:
                self._write_tensors(folder, stage, plan, tensors)
                return
            stack.callback(self._host_copy.release)
            draft = stack.pop_all()

        def write() -> None:
            with draft:
                self._write_tensors(folder, stage, plan, copy)

        self.background.start(write)

    def lasting(self, snapshot: Snapshot) -> Snapshot:
        """One that can still be saved after the script has gone on.

        Without files a save only checks it, so it keeps no more than the first tensor that fails.
        """
        if not self._has_files:
            failing = (key for key in snapshot.learned if not self._codec.is_finite(snapshot.tensors[key]))
            snapshot = snapshot.without(snapshot.tensors.keys() - {next(failing, None)})
        return snapshot._replace(tensors=self._codec.lasting(snapshot.tensors))

    def keep_for_later_checkpoints(self, stage: int, snapshot: Snapshot) -> None:
        plan, folder = self._checked_plan(snapshot), self._directory.scratch
        if self._has_files and stage not in self._finished:
            self._pieces.write(folder, stage, plan, plan.changed(snapshot).tensors)
            for file in folder.glob(f"{stage_prefix(stage)}.*"):
                mark_lasting(file)
            self._finished.add(stage)

    def _checked_plan(self, snapshot: Snapshot) -> Plan:
        self.background.finish()
        plan = self._pieces.plan(snapshot)
        plan.changed(snapshot).require_finite(self._codec, self._record.step)
        return plan

    def _write_records(self, folder: Path) -> None:
        for kept in self._directory.scratch.iterdir():
            link(kept, folder / kept.name)
        self._record.summary = self._history.summary()
        self._record.write(folder)
        self._history_files.add_to(folder, self._record.history)
        if score := self._history.score_at(self._record.step):
            (folder / SCORE).write_text(score.to_json(), encoding="utf-8")
        # Only the leader saves an improvement, and its pod may be gone before it has stored that.
        if self._collective.rank != 0 and (best := self._history.best_step() or 0) > self._began_after:
            (folder / BEST_STEP).write_text(str(best))

    def _write_tensors(self, folder: Path, stage: int, plan: Plan, tensors: Tensors) -> None:
        began = time.monotonic()
        self._codec.mark_latest(folder, stage)
        if stage not in self._finished:
            self._pieces.write(folder, stage, plan, tensors)
        for each in range(stage + 1):
            self._codec.require_files(folder, each)
        self._progress.write_seconds = time.monotonic() - began
