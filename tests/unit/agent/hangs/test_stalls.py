"""What an agent says of a stall, on a clock that the test turns."""

import os
from dataclasses import replace

import pytest

from keepstep.protocol import stacks
from keepstep.protocol.folder import write_record
from keepstep.protocol.records import Phase, Progress
from keepstep.protocol.stall import Load
from keepstep_agent.hangs.watchdog import Watchdog
from tests.unit.agent.hangs.test_watchdog import Watched


class Stalling(Watched):
    load, steps = Load(), 0

    def beat(self, phase, *, stepped=False):
        self.steps += stepped
        self.beats = getattr(self, "beats", 0) + 1
        progress = Progress("Training", phase=phase, beats=self.beats, last_step_time=self.steps)
        write_record(self.folder.progress, progress)
        self.watchdog.look()

    def wait(self, seconds, does=lambda pod: None, measured=True):
        for _ in range(seconds // 2):
            self.now += 2
            self.load = replace(self.load, looks=self.load.looks + measured)
            does(self)
            write_record(self.folder.load, self.load)
            self.watchdog.look()
        report = self.folder.report()
        return report.stall_seconds, report.spinning_seconds, report.idle_seconds

    def count(self, field):
        self.load = replace(self.load, **{field: getattr(self.load, field) + 1})

    def stand_at(self, main, other=0):
        threads = (
            f'Thread 0x1 (most recent call first):\n  File "a", line {each}\n' for each in (other, main)
        )
        (self.folder.samples / "1").write_text("\n".join(threads))


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPSTEP_ASSIGNMENT_FILE", str(tmp_path / "assignment"))
    monkeypatch.setenv("KEEPSTEP_POD_DIR", str(tmp_path))
    pod = Stalling(tmp_path, "worker", 0, has_launcher=True)
    pod.assign("Start", None)
    pod.beat(Phase.STEPPING)
    return pod


@pytest.mark.parametrize(
    ("does", "times"),
    [
        (lambda pod: pod.stand_at(1), (200, 200, 200)),
        (lambda pod: pod.stand_at(1, other=pod.now), (200, 200, 200)),
        (lambda pod: pod.count("busy"), (200, 200, 0)),
        (lambda pod: pod.stand_at(pod.now % 4), (200, 200, 0)),
        (lambda pod: (pod.folder.printed.touch(), os.utime(pod.folder.printed, (0, pod.now))), (200, 200, 0)),
        (lambda pod: pod.count("working"), (200, 0, 0)),
        (lambda pod: pod.stand_at(pod.now), (200, 0, 0)),
    ],
    ids=["blocked", "a logger's thread runs", "spins", "loops", "prints", "moves data", "reaches new code"],
)
def test_a_stall_is_told_with_the_time_since_each_sign_of_life(pod, does, times):
    assert pod.wait(204, does) == times
    assert not pod.folder.hang.exists()


def test_processes_that_nobody_measures_are_not_taken_for_idle(pod):
    assert pod.wait(200, measured=False) == (200, 200, 0)


def test_a_paused_pod_counts_no_time_and_progress_voids_a_stall_at_once(pod):
    pod.now += 3600
    assert pod.wait(50) == (0, 0, 0)
    assert pod.wait(20) == (70, 70, 70)
    write_record(pod.folder.progress, Progress("Training", beats=99))
    assert pod.folder.report().stall_seconds == 0


def test_stacks_are_put_aside_before_the_operator_can_end_any_peer(pod):
    pod.wait(178, lambda pod: pod.stand_at(7))
    (pod.folder.samples / "1").unlink()
    assert "line 7" in stacks.of_the_hang(pod.folder, own=False)


def test_a_pause_counts_for_the_pace_once_a_step_has_followed_it_and_outlives_the_agent(pod):
    for phase, seconds in ((Phase.PREPARING, 100), (Phase.CALLING_BACK, 40), (Phase.STEPPING, 20)):
        pod.beat(phase)
        pod.wait(seconds)
    pod.beat(Phase.STEPPING, stepped=True)
    pod.wait(300)
    pod.beat(Phase.SAVING)  # as a rescue does, when a hang is ended
    pod.watchdog = Watchdog(pod.watchdog._config, pod.status, lambda: pod.now)
    pod.wait(100)
    assert pod.folder.report().longest_pauses == {"firstBatch": 100, "other": 40}
