"""When a stall becomes a hang, on a clock that the test turns."""

from types import SimpleNamespace

import pytest

from keepstep.protocol import stacks
from keepstep.protocol.folder import AttemptFolder, write_record
from keepstep.protocol.records import Activity, Assignment, Phase, Progress
from keepstep.protocol.slot import Slot
from keepstep_agent.hangs.watchdog import LONGEST_GAP_SECONDS, Watchdog
from keepstep_agent.install import make_folder
from keepstep_agent.status import Status


class Watched:
    def __init__(self, path, role, index, has_launcher):
        self.path, self.folder, self.now = path, AttemptFolder(path, 1), 0
        (path / "library").mkdir()
        make_folder(self.folder)
        self.status = Status(self.folder)
        self.status.update(resumed_step=0)
        if has_launcher:
            self.folder.started.touch()
        config = SimpleNamespace(slot=Slot(role, index), has_launcher=has_launcher)
        self.watchdog = Watchdog(config, self.status, lambda: self.now)
        self.assign("Start", 30)

    def assign(self, action, deadline, **fields):
        told = Assignment(1, action, progress_deadline_seconds=deadline, **fields)
        write_record(self.path / "assignment", told)

    def show(self, phase=Phase.STEPPING, activity=Activity.TRAINING, beats=1):
        write_record(self.folder.progress, Progress(activity, 40, phase=phase, beats=beats))

    def hangs_after(self, most=700):
        for second in range(0, most, LONGEST_GAP_SECONDS):
            self.now += LONGEST_GAP_SECONDS
            self.watchdog.look()
            if self.folder.hang.exists():
                return second
        return None


@pytest.fixture
def watch(tmp_path, monkeypatch):
    monkeypatch.setenv("KEEPSTEP_ASSIGNMENT_FILE", str(tmp_path / "assignment"))
    monkeypatch.setenv("KEEPSTEP_POD_DIR", str(tmp_path))
    # Listing the folder costs nothing, so that the real clock puts off no look at it.
    stopped = SimpleNamespace(monotonic=lambda: 0, thread_time=lambda: 0)
    monkeypatch.setattr("keepstep.protocol.polling.time", stopped)
    return lambda role="worker", index=0, has_launcher=True: Watched(tmp_path, role, index, has_launcher)


@pytest.mark.parametrize(
    ("slot", "phase", "activity", "limit"),
    [
        (("worker", 0), Phase.STEPPING, Activity.TRAINING, 30),
        (("worker", 0), Phase.EVALUATING, Activity.IDLE, 30),
        (("worker", 0), Phase.SAVING, Activity.TRAINING, 600),
        (("worker", 0), Phase.STARTING, Activity.STARTING, 600),
        (("worker", 0), None, Activity.TRAINING, 600),
        (("worker", 1), Phase.STEPPING, Activity.TRAINING, 600),
        (("worker", 1), Phase.STARTING, Activity.SERVING, None),
        (("ps", 0), Phase.STARTING, Activity.SERVING, None),
        (("evaluator", 0), Phase.WAITING, Activity.IDLE, None),
        (("evaluator", 0), Phase.SCORING, Activity.IDLE, 600),
        (("evaluator", 0), Phase.EVALUATING, Activity.IDLE, 30),
    ],
)
def test_the_limit_follows_role_and_phase(watch, slot, phase, activity, limit):
    pod = watch(*slot)
    pod.show(phase, activity)
    assert pod.hangs_after() == limit


def test_the_first_member_is_held_to_the_deadline(watch):
    pod = watch(index=2)
    pod.assign("Start", 30, members={"worker": [2, 3]})
    pod.show()
    assert pod.hangs_after() == 30


def test_the_long_limit_grows_with_the_deadline_and_the_verdict_stands(watch):
    pod = watch()
    pod.assign("Start", 65)
    pod.show(Phase.SAVING)
    assert pod.hangs_after() == 650
    pod.show(beats=2)
    pod.hangs_after()
    assert pod.folder.report().hang == "made no progress for 650 s after step 40 while saving"


@pytest.mark.parametrize(
    "excuse",
    [
        lambda pod: pod.assign("Start", None),
        lambda pod: pod.assign("Stop", 30),
        lambda pod: pod.folder.leaving.touch(),
        lambda pod: pod.folder.ended.touch(),
        lambda pod: pod.folder.started.unlink(),
        lambda pod: pod.status.update(resumed_step=None),
    ],
    ids=["no deadline", "told to stop", "terminating", "uploading", "not launched", "restoring"],
)
def test_a_script_that_need_not_get_on_never_hangs(watch, excuse):
    pod = watch()
    pod.show()
    assert pod.hangs_after(20) is None
    excuse(pod)
    assert pod.hangs_after() is None


def test_batches_without_a_step_are_progress_and_a_paused_pod_is_not_to_blame(watch):
    pod = watch()
    for beats in range(5):
        pod.show(Phase.EVALUATING, beats=beats)
        pod.now += 3600
        assert pod.hangs_after(10) is None
        pod.now += 3600
        assert pod.hangs_after(10) is None


@pytest.mark.parametrize(
    ("index", "touched", "limit"),
    [
        (0, [], 600),
        (0, ["printed"], 30),
        (0, ["printed", "imported"], 600),
        (0, ["printed", "importing"], 600),
        (1, ["printed"], None),
    ],
)
def test_without_the_library_the_deadline_begins_with_the_leaders_first_sign(watch, index, touched, limit):
    pod = watch(index=index)
    for name in touched:
        getattr(pod.folder, name).touch()
    assert pod.hangs_after() == limit


def test_without_library_and_launcher_only_the_folder_counts(watch):
    pod = watch(has_launcher=False)
    assert pod.hangs_after(100) is None
    for size in range(3):
        (pod.folder.mirrored / "weights").write_bytes(bytes(size))
        assert pod.hangs_after(20) is None
    assert pod.hangs_after() == 10


def test_stacks_are_bounded_and_follow_no_link(watch, tmp_path):
    folder = watch().folder
    (tmp_path / "key").write_text("secret")
    (folder.samples / "1").symlink_to(tmp_path / "key")
    assert stacks.of_the_hang(folder, own=True) == stacks.NONE_TAKEN
    for name in (*range(2, 9), stacks.FORCED):
        (folder.samples / str(name)).write_text("x" * stacks.POD_BYTES)
    assert len(stacks.of_the_hang(folder, own=True)) == stacks.POD_BYTES
