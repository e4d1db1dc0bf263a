"""A pod that runs one attempt after another, with the test as its operator."""

import signal
import sys
import time

import pytest

from keepstep.launcher import memory
from keepstep.protocol.folder import write_text
from keepstep.protocol.records import Assignment, Report, checksum_of
from keepstep.protocol.stamps import Stamp, add_stamp, lock_of
from keepstep_agent.storage import open_store
from tests.waiting import eventually

# Waits and trains as the library would. Each attempt saves ten times its number when it is stopped.
SCRIPT = """
early = os.environ.get("KEEPSTEP_STANDBY")
if early:
    %s
    folder.waiting.touch()
    wait_for("released")
while folder.report().resumed_step is None: pause()
def stop(*_):
    save(10 * folder.attempt); tell("Stopped"); os._exit(75)
def tell(activity):
    write_record(folder.progress, Progress(activity=activity, step=1, metrics={"early": str(bool(early))},
                                           first_step_time=1.0, last_step_time=1.0,
                                           can_wait=True, waiting_bytes=%s))
signal.signal(signal.SIGTERM, stop)
tell("Training")
wait_for("crash"); print("the cause"); os._exit(3)
"""
FAST = {"may_stay": True, "may_hand_over": True}
MIB = 1 << 20


@pytest.fixture
def training(new_pod):
    def start(before_init="pass", waiting_bytes=MIB, limit=0, **fields):
        pod = new_pod()
        pod.env["KEEPSTEP_MEMORY_LIMIT"] = str(limit + memory.in_files() if limit else 0)
        pod.assign("Start", **(FAST | fields))
        pod.launch_code(SCRIPT % (before_init, waiting_bytes)).reach("Training")
        return pod

    return start


def until(pod, holds):
    return eventually(lambda: holds(report := Report.from_json(pod.get("/status"))) and report)


def switch(pod):
    """Returns the second attempt's report."""
    pod.assign("Stop", successor=2, may_hand_over=True)
    until(pod, lambda report: report.outcome and report.stored and report.successor == 2)
    pod.attempt = 2
    pod.assign("Start", checkpointed=True)
    return until(pod, lambda report: report.attempt == 2 and report.activity == "Training")


def test_a_restart_needs_no_annotation_but_only_the_key_that_the_last_one_names(training):
    pod = training()

    def stamped(key, serial, attempt, action, **fields):
        told = Assignment(attempt, action, pod.cluster, **FAST, **fields)
        return add_stamp(told.to_json(), Stamp(lock_of(key), serial))

    def is_taken(text, key="key"):
        return pod.send(text, key).assignment_checksum == checksum_of(text)

    stop, start = stamped("key", 2, 1, "Stop", successor=2), stamped("key", 3, 2, "Start", checkpointed=True)
    assert pod.send(stop, "key") == 403
    write_text(pod.path / "assignment", stamped("key", 1, 1, "Start"))
    assert until(pod, lambda report: report.assignment_lock).assignment_lock == lock_of("key")
    assert [pod.send(stop, key) for key in ("", "other", lock_of("key"))] == [403] * 3
    assert pod.send(add_stamp('{"attempt": 1}', Stamp(lock_of("key"), 9)), "key") == 400

    assert is_taken(stop)
    until(pod, lambda report: report.outcome and report.stored and report.successor == 2)
    pod.attempt = 2
    assert (is_taken(start), is_taken(start), is_taken(stop)) == (True, True, False)
    assert until(pod, lambda report: report.attempt == 2 and report.activity == "Training").resumed_step == 10

    write_text(pod.path / "assignment", stamped("next operator's", 1, 2, "Stop", successor=3))
    assert pod.send(stamped("key", 4, 3, "Start"), "key") == 403
    assert until(pod, lambda report: report.outcome and report.successor == 3).attempt == 2


def test_the_next_script_waits_beside_the_running_one_and_takes_over(training, on_volume):
    pod = training()
    pod.assign("Start", successor=2, **FAST)
    ready = until(pod, lambda report: report.ready)
    assert (ready.attempt, ready.outcome, (pod.path / "attempts/2/waiting").exists()) == (1, None, True)

    pod.assign("Stop", successor=2, may_hand_over=True)
    last = until(pod, lambda report: report.outcome and report.stored)
    # It is still in the pod, so the store is not asked for it.
    open_store(on_volume).remove(f"checkpoints/{last.checkpoint}/weights")
    second = switch(pod)
    assert (second.resumed_step, second.metrics, second.outcome) == (10, {"early": "True"}, None)
    assert (pod.path / "attempts/2/restored/weights").read_text() == "10"
    eventually(lambda: not pod.folder.path.exists())

    pod.agent.kill()
    pod.agent.wait()
    pod.start_agent()
    pod.assign("Stop")
    code, report = pod.ended()
    assert (code, report.attempt, report.checkpoint) == (75, 2, "000002-000000000020")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"waiting_bytes": 200 * MIB, "limit": 200 * MIB}, "the pod lacks the 200 MiB"),
        ({"waiting_bytes": None}, "it uses a GPU"),
        (
            {"before_init": "big = b'x' * (200 << 20); time.sleep(1)", "limit": 200 * MIB},
            "the pod's memory ran low",
        ),
    ],
)
def test_it_takes_no_memory_that_the_running_one_may_need(training, capfd, options, why):
    pod = training(**options)
    pod.assign("Start", successor=2, **FAST)
    assert until(pod, lambda report: report.ready).outcome is None
    assert (why in capfd.readouterr().err, (pod.path / "attempts/2/waiting").exists()) == (True, False)
    assert switch(pod).resumed_step == 10


@pytest.mark.parametrize("fault", ["sys.exit('the port is taken')", "wait_for('released'); sys.exit(0)"])
def test_a_script_that_ends_when_started_early_is_run_again(training, fault):
    pod = training(before_init=fault)
    pod.assign("Start", successor=2, **FAST)
    assert until(pod, lambda report: report.successor).outcome is None
    assert switch(pod).metrics == {"early": "False"}


# Parks on the script's behalf, just before the launcher reads its progress for the nth time in the stop.
PARKS_AT_A_READ = """
import itertools
from keepstep.protocol.folder import AttemptFolder, write_record
from keepstep.protocol.records import Progress
folder, reads = AttemptFolder.from_environment(), itertools.count(1)
def hook(event, arguments):
    is_read = event == "open" and str(arguments[0]) == str(folder.progress)
    if is_read and folder.staying.exists() and next(reads) == %d:
        write_record(folder.progress, Progress("Stopped", can_wait=True, can_regroup=True, is_parked=True))
sys.addaudithook(hook)
"""
BEFORE_ITS_FIRST_STAGE = """
write_record(folder.progress, Progress("Starting", can_wait=True, can_regroup=True))
folder = AttemptFolder(folder.pod_dir, 2)
wait_for("released"); folder.waiting.touch(); announce("Training"); wait_for("the end")
"""


@pytest.mark.parametrize("read", range(1, 7))
def test_a_script_that_parks_while_the_launcher_looks_at_it_lives_on(new_pod, read):
    pod = new_pod()
    pod.assign("Start", **FAST)
    pod.launch_code(BEFORE_ITS_FIRST_STAGE, first=PARKS_AT_A_READ % read).reach("Starting")
    pod.assign("Stop", successor=2, **FAST)
    assert until(pod, lambda report: report.outcome and report.successor == 2).outcome == "Stopped"
    pod.attempt = 2
    pod.assign("Start", **FAST)
    assert until(pod, lambda report: report.attempt == 2 and report.activity).activity == "Training"


def test_a_kept_pod_leads_once_it_is_the_first_member_and_an_agent_that_crashed_remembers(new_pod, on_volume):
    leader, pod = new_pod(attempt=1), new_pod(attempt=1, index=1, workers=["127.0.0.1:1", "127.0.0.1:2"])
    pod.agent_env["KEEPSTEP_KEEP_LAST"] = "1"
    pod.assign("Start", **FAST)
    prints_rank = 'print("rank", os.environ.get("KEEPSTEP_RANK"))'
    pod.launch_code(prints_rank + SCRIPT % ("sys.exit()", MIB)).reach("Training")
    leader.close()
    pod.assign("Stop", successor=2, may_hand_over=True)
    until(pod, lambda report: report.outcome and report.stored and report.successor == 2)
    pod.attempt, pod.cluster = 2, {"worker": ["127.0.0.1:2"]}
    pod.assign("Start", members={"worker": [1]})
    # Only a leader chooses the resume point, and only a leader prunes.
    assert until(pod, lambda report: report.attempt == 2 and report.activity == "Training").resumed_step == 10
    pod.agent.kill()
    pod.agent.wait()
    pod.assign("Stop")
    pod.start_agent()
    assert pod.ended()[1].log_tail == "rank 0\n"
    eventually(lambda: open_store(on_volume).children("checkpoints") == ["000002-000000000020"])


def test_a_crash_is_told_at_once_and_the_launcher_exits_when_it_is_not_wanted(training):
    pod = training()
    before = Report.from_json(pod.get("/status"))
    began = time.monotonic()
    assert Report.from_json(pod.get(f"/status?after={before.milestone}&hold=300")) == before
    assert time.monotonic() - began >= 0.3
    (pod.folder.path / "crash").touch()
    told = Report.from_json(pod.get(f"/status?after={before.milestone}&hold=5000"))
    assert (told.outcome, told.pending_exit_code, told.log_tail) == ("Failed", 3, "the cause\n")
    assert (told.origin, pod.launcher.poll()) == ("uid/worker-0", None)
    pod.assign("Stop")
    code, report = pod.ended()
    assert (code, report.outcome, report.log_tail) == (3, "Failed", "the cause\n")


def let_the_agent_look(pod, action):
    """It looks at the launcher between two looks at the assignment."""
    for successor in (2, 3):
        pod.assign(action, **FAST, successor=successor)
        eventually((pod.path / f"attempts/{successor}").exists)


def test_the_agent_tells_at_once_that_the_launcher_was_killed(training):
    let_the_agent_look(pod := training(), "Start")
    before = until(pod, lambda report: report.successor == 3 and report.ready)
    pod.launcher.kill()
    told = Report.from_json(pod.get(f"/status?after={before.milestone}&hold=5000"))
    assert (before.was_killed, told.was_killed, told.milestone != before.milestone) == (False, True, True)


@pytest.mark.parametrize("had_room", [True, False])
def test_a_launcher_that_exits_was_not_killed(training, had_room):
    (pod := training()).assign("Stop")
    pod.ended()
    if not had_room:
        pod.folder.ended.write_bytes(b"")  # all that it can leave on a full disk
    let_the_agent_look(pod, "Stop")
    assert not Report.from_json(pod.get("/status")).was_killed


@pytest.mark.slow
def test_without_an_operator_it_exits_after_ten_seconds(training):
    pod = training()
    (pod.folder.path / "crash").touch()
    code, report = pod.ended()
    assert (code, 10 <= time.time() - report.ended_at < 20) == (3, True)


def test_sigterm_gives_notice_and_stops_the_script_before_the_grace_period_ends(training):
    pod = training(grace_seconds=6)
    began = time.time()
    pod.launcher.send_signal(signal.SIGTERM)
    code, report = pod.ended()
    assert (code, report.checkpoint, pod.folder.notice.exists()) == (75, "000001-000000000010", True)
    assert report.ended_at - began >= 1


WAITS = """
import json, os, sys, threading, time, keepstep
from keepstep.protocol.folder import AttemptFolder
def watch(folder=AttemptFolder.from_environment()):
    while not folder.waiting.exists(): time.sleep(0.01)
    from tensorflow.python.eager import context
    (folder.path / "runtime").write_text(str(context.context()._initialized))
threading.Thread(target=watch, daemon=True).start()
run = keepstep.init()
print(os.environ["KEEPSTEP_LEADER_ADDRESS"], "KEEPSTEP_STANDBY" in os.environ)
"""


@pytest.mark.slow
def test_the_library_waits_before_tensorflows_runtime_starts_and_learns_its_peers(new_pod):
    pod = new_pod(workers=["127.0.0.9:1"])
    pod.assign("Prepare", successor=1)
    pod.launch(sys.executable, "-c", WAITS)
    runtime = pod.folder.path / "runtime"
    assert eventually(lambda: runtime.exists() and runtime.read_text(), seconds=90) == "False"
    assert not pod.folder.progress.exists()
    pod.assign("Start")
    code, report = pod.ended()
    assert (code, report.can_wait, "127.0.0.9:1 False\n" in report.log_tail) == (0, True, True)
