"""One process's life in a run: joining, the ledger of stages, saving, and ending."""

from __future__ import annotations

import atexit
import contextlib
import numbers
import sys
import time
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn

import keras
import tensorflow as tf

from keepstep._training import checkpoint
from keepstep._training.checkpoint import Ledger
from keepstep._training.reporter import Reporter
from keepstep._training.settings import Settings
from keepstep._training.shelf import Shelf
from keepstep._training.stopping import Stopper, saver_among
from keepstep._training.team import Team
from keepstep.protocol.records import MAX_METRIC_NAME, Activity

if TYPE_CHECKING:
    from keepstep._training.stage import Stage


def require_whole(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


class Session:
    _begun = False

    @classmethod
    def begin(cls, seed: int, deterministic: bool) -> Session:
        if require_whole("seed", seed, 0) >= 2**32:
            raise ValueError(f"seed must be below 2**32, not {seed}.")
        if cls._begun:
            raise RuntimeError("keepstep.init() was already called in this process: use the run it returned.")
        if keras.backend.backend() != "tensorflow":
            raise RuntimeError(f"Keras must use the tensorflow backend, not {keras.backend.backend()}.")
        cls._begun = True
        settings = Settings.from_environment()
        repeated = settings.pod is not None and settings.pod.progress.exists()
        reporter = Reporter(settings.pod.progress if settings.pod else None)
        if repeated:
            # It would take the first script's checkpoint for its own. Staying at Starting fails the attempt.
            raise RuntimeError("keepstep.init() was called before in this pod: a job runs one script.")
        if deterministic:
            tf.config.experimental.enable_op_determinism()
        session = cls(settings, Team.join(settings.rank, settings.world_size), reporter, int(seed))
        session._take_over_process()
        return session

    def __init__(self, settings: Settings, team: Team, reporter: Reporter, seed: int) -> None:
        self.settings, self.team, self.reporter = settings, team, reporter
        self.stopper = Stopper(settings.pod, reporter)
        self.shelf = Shelf(settings)
        self.source = self.shelf.resume_point()
        self.ledger = Ledger.read(self.source) if self.source else Ledger(seed)
        self.seed = seed
        self.stage: Stage | None = None
        self._restored_entries = len(self.ledger.history)
        self._saved_at = time.monotonic()
        keras.utils.set_random_seed(seed)
        self._resume()

    def say(self, message: str) -> None:
        if self.team.rank == 0:
            print(f"keepstep: {message}", file=sys.stderr, flush=True)

    def mismatch(self, difference: str) -> ValueError:
        cure = "create a new job" if self.settings.pod else f"delete {self.settings.local_folder}"
        return ValueError(f"Cannot resume: {difference}. Undo the change, or {cure} to start over.")

    def log(self, metrics: Mapping[str, Any]) -> None:
        if not isinstance(metrics, Mapping):
            raise TypeError(f'log takes a mapping such as {{"loss": loss}}, not a {type(metrics).__name__}.')
        values = {name: _as_number(name, value) for name, value in metrics.items()}
        begun = self.stage.number + 1 if self.stage else 0
        # The history already holds what the script logged on its way to the stage that it resumes.
        if begun >= len(self.ledger.stages):
            in_step = self.stage is not None and self.stage.is_open
            self.ledger.add_history(values, stage=max(begun - 1, 0), step=self.ledger.step + in_step)
            self.reporter.record_metrics(values)

    def save_is_due(self) -> bool:
        steps, seconds = self.settings.every_steps, self.settings.every_seconds
        by_steps = steps is not None and self.ledger.step % steps == 0
        return by_steps or (seconds is not None and time.monotonic() - self._saved_at >= seconds)

    def save(self, tensors: Mapping[str, Any], *, can_resume: bool = True) -> None:
        with self.shelf.new_checkpoint(self.ledger.step, can_resume=can_resume) as folder:
            checkpoint.link_files(list(self.shelf.scratch.glob("*")), folder)
            checkpoint.write_tensors(folder, len(self.ledger.stages) - 1, tensors)
            self.ledger.write(folder)
        self._saved_at = time.monotonic()

    def save_and_exit(self, wishes: Sequence[float], tensors: Mapping[str, Any]) -> NoReturn:
        saver = saver_among(wishes)
        if saver != 0:
            # Workers may log different numbers, and the history is the leader's.
            known = self._restored_entries
            news = self.team.from_leader("\n".join(self.ledger.history[known:]).encode())
            self.ledger.history[known:] = news.decode().splitlines()
        if self.team.rank == saver:
            self.save(tensors)
        with contextlib.suppress(tf.errors.OpError):
            self.team.gather(0)  # a worker that left early could cut off a peer's last all-reduce
        self.stopper.exit(Activity.STOPPED, f"Stopped at step {self.ledger.step}; worker {saver} saved it.")

    def exit_if_peer_lost(self, error: BaseException) -> None:
        if self.team.is_peer_loss(error):
            message = f"Lost a peer after step {self.ledger.step} ({type(error).__name__})."
            self.stopper.exit(Activity.PEER_LOST, message)

    def _resume(self) -> None:
        step = self.ledger.step
        if self.ledger.seed != self.seed:
            raise self.mismatch(f"seed is {self.seed}, but the checkpoint was made with {self.ledger.seed}")
        if self.team.size > 1 and len(set(found := self.team.gather(step))) > 1:
            raise RuntimeError(f"The workers found checkpoints of steps {found}: they must share one folder.")
        for line in self.ledger.history[-1000:]:
            self.reporter.record_metrics(checkpoint.history_entry(line)["metrics"])
        self.reporter.announce(Activity.STARTING, step=step)
        if self.source:
            hint = "" if self.settings.pod else f" Delete {self.settings.local_folder} to start over."
            self.say(f"Resuming at step {step}.{hint}")

    def _take_over_process(self) -> None:
        self.stopper.listen()
        atexit.register(self._at_exit)
        previous_hook = sys.excepthook

        def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            self.exit_if_peer_lost(error)
            self.reporter.announce(Activity.RAISED)
            previous_hook(kind, error, trace)

        sys.excepthook = hook

    def _at_exit(self) -> None:
        """Python swallows what is raised here, so a save that fails shows only in the missing last word."""
        if self.reporter.activity != Activity.RAISED:
            if self.stage:
                self.stage.leave()
            if self.stage and self.stage.left_early and self.team.rank == 0:
                self.save(self.stage.result, can_resume=False)
            self.reporter.announce(Activity.EXITED, step=self.ledger.step)
        self.shelf.clear_scratch()


def _as_number(name: object, value: Any) -> float:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_METRIC_NAME or not name.isprintable():
        raise ValueError(f"A metric's name must be text of 1 to {MAX_METRIC_NAME} characters, not {name!r}.")
    try:
        return float(value)
    except (TypeError, ValueError) as error:
        raise TypeError(f"The metric {name!r} must be a single number, not {value!r}.") from error
