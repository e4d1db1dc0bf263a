"""Whatever writers, crashes and damage do, the newest committed sound checkpoint is what resumes.

The store is a real volume. A crash cuts a writer off after so many of its calls to the store.
"""

import math
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import NOT_RESUMABLE
from keepstep_agent.storage.catalog import Catalog
from keepstep_agent.storage.claims import check_claim
from keepstep_agent.storage.errors import FatalError, StoreError
from keepstep_agent.storage.location import Location
from tests.repeats import repeats
from tests.runs import Run

KEEP_LAST = 2
CRASHES = st.just(math.inf) | st.integers(0, 14)
LOSSES = st.none() | st.integers(0, 5)


@pytest.fixture(autouse=True)
def _no_fsync(monkeypatch):
    """No crash here loses the page cache, and syncing would take most of the time."""
    monkeypatch.setattr("os.fsync", lambda _: None)


class Interrupted:
    """A store that dies after `calls`, and lets something else happen just before a claim is made."""

    def __init__(self, store, calls, before_claim=lambda: None):
        self._store, self._calls, self._before_claim = store, calls, before_claim
        self.url = store.url

    def __getattr__(self, name):
        def call(path, *rest):
            self._calls -= 1
            if self._calls < 0:
                raise StoreError("crashed")
            if name == "create" and path.startswith("writers/") and path.endswith(".json"):
                self._before_claim()
            return getattr(self._store, name)(path, *rest)

        return call


class Runs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.run = self.process()
        self.attempt, self.steps = 1, {1: 0}  # by writer
        assert self.run.resume(1) == ""
        # Every commit there has been: whether it is resumable, and its loss.
        self.commits, self.damaged = {}, set()

    def teardown(self):
        shutil.rmtree(self.root)

    def process(self, calls=math.inf, **hooks):
        run = Run(Location("volume://v/run", mount=str(self.root)), Path(tempfile.mkdtemp(dir=self.root)))
        run.store = Interrupted(run.store, calls, **hooks)
        return run

    def present(self):
        return set(Catalog(self.run.store).read().checkpoints)

    def sound(self):
        return sorted(
            each for each, (resumable, _) in self.commits.items() if resumable and each not in self.damaged
        )

    def save(self, writer, loss=None, finite=True, crash=math.inf, paused=False):
        """As the leader's agent does. One that was paused has checked its claim long ago."""
        self.steps[writer] += 7
        checkpoint, process = CheckpointId(writer, self.steps[writer]), self.process(crash)
        with suppress(StoreError, FatalError):
            confirm = (lambda: None) if paused else (lambda: check_claim(process.store, checkpoint, "uid"))
            process.commit(*checkpoint, loss, confirm, **({} if finite else {NOT_RESUMABLE: b""}))
            if finite:
                process.prune(checkpoint, last=KEEP_LAST)
        if checkpoint in self.present():
            self.commits[checkpoint] = (finite, loss)

    @rule(loss=LOSSES, finite=st.sampled_from([True, True, True, False]), crash=CRASHES)
    def commit(self, loss, finite, crash):
        self.save(max(self.steps), loss, finite, crash)

    @precondition(lambda self: len(self.steps) > 1)
    @rule(data=st.data(), loss=LOSSES, paused=st.booleans())
    def late_writer(self, data, loss, paused):
        before = self.present()
        self.save(data.draw(st.sampled_from(sorted(self.steps)[:-1])), loss, paused=paused)
        assert before <= self.present() if paused else before == self.present()

    @precondition(lambda self: set(self.sound()) & self.present())
    @rule(content=st.sampled_from([None, b"", b"other"]))
    def damage_the_newest(self, content):
        newest = max(set(self.sound()) & self.present())
        self.run.tamper(*newest, "weights", content)
        self.damaged.add(newest)

    @rule(crash=CRASHES, saves_meanwhile=st.integers(0, KEEP_LAST + 1))
    def restart(self, crash, saves_meanwhile):
        self.attempt += 1
        old_writer, sound = max(self.steps), [each for each in self.sound() if each in self.present()]
        leader = self.process(
            crash, before_claim=lambda: [self.save(old_writer) for _ in range(saves_meanwhile)]
        )
        if not sound and self.damaged:
            with pytest.raises((FatalError, StoreError)):
                leader.resume(self.attempt)
            return
        expected = f"{sound[-1].writer}:{sound[-1].step}" if sound else ""
        with suppress(StoreError):
            assert leader.resume(self.attempt) == expected
            assert self.process().resume(self.attempt, leader=False) == expected
            self.steps[leader.point.claim.writer] = sound[-1].step if sound else 0

    @invariant()
    def the_newest_resumable_and_the_best_are_there(self):
        resumable = sorted(each for each, (finite, _) in self.commits.items() if finite)
        scored = sorted((loss, each) for each, (_, loss) in self.commits.items() if loss is not None)
        assert {*resumable[-KEEP_LAST:], *(each for _, each in scored[:1])} <= self.present()

    @invariant()
    def what_is_committed_is_whole(self):
        for each in self.present() - self.damaged:
            assert self.run.store.read(f"{each.folder}/weights") == b"%d:%d" % each


@pytest.mark.parametrize("examples", [8, *repeats(30)])
def test_the_newest_sound_checkpoint_resumes_whatever_happens(examples):
    limits = {"max_examples": examples, "stateful_step_count": 25}
    run_state_machine_as_test(
        Runs, settings=settings(**limits, derandomize=True, deadline=None, database=None)
    )
