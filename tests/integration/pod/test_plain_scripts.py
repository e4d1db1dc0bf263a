"""Scripts that never import keepstep, and only write to KEEPSTEP_CHECKPOINT_DIR."""

import os
import signal
import sys
from dataclasses import replace

import pytest

from keepstep.protocol.folder import read_record
from keepstep.protocol.records import Report
from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest
from tests.integration.pod.pod import variables_for
from tests.repeats import repeats
from tests.waiting import eventually
from tests.workers import SCRIPTS, result_in

ARCHIVES = """
import zipfile
here = folder.mirrored
def archive(name, text):
    with zipfile.ZipFile(here / name, "w") as file: file.writestr("weights", text)
def unpack(name): return zipfile.ZipFile(here / name).read("weights").decode()
def stored(step):
    while not (folder.report().checkpoint or "").endswith(f"{step:012d}"): time.sleep(0.01)
"""


def stored_paths(location, folder):
    return [file.path for file in read_manifest(open_store(location), folder).files]


@pytest.mark.slow
@pytest.mark.parametrize("saver", ["BackupAndRestore", "tf_keras.BackupAndRestore"])
def test_a_plain_script_that_is_stopped_goes_on_where_it_was(new_pod, saver, capfd):
    def launch():
        pod = new_pod()
        pod.env["KEEPSTEP_PARAM_SAVER"] = saver
        return pod.launch(sys.executable, SCRIPTS / "stock.py")

    first = launch()
    eventually(lambda: "hanging" in capfd.readouterr().out, seconds=120)
    first.assign("Stop", grace_seconds=0)
    assert first.ended()[1].outcome == "Stopped"
    code, report = launch().ended()
    assert (code, result_in(report.log_tail), report.warning) == (0, {"ran": [2], "steps": 3}, None)


def test_a_file_that_a_crash_left_half_written_is_never_stored(new_pod):
    code = """
archive("a.keras", "one"); stored(1)
(here / "a.keras").write_bytes((here / "a.keras").read_bytes()[:-9])
os.kill(os.getpid(), signal.SIGKILL)
"""
    assert new_pod().launch_code(ARCHIVES + code).ended()[1].outputs.keys() == {"log"}
    _, report = new_pod().launch_code(ARCHIVES + "print(unpack('a.keras'))").ended()
    assert (report.log_tail, report.checkpoint) == ("one\n", "000001-000000000001")


def test_every_pod_gets_the_leaders_files_back_with_their_times(new_pod, on_volume):
    new_pod().launch_code(ARCHIVES + 'archive("a.keras", "one"); os.utime(here / "a.keras", (5, 5))').ended()
    new_pod(attempt=2)
    reads = (
        "print(unpack('a.keras'), os.path.getmtime(here / 'a.keras')); archive('a.keras', 'not the leader')"
    )
    _, report = new_pod(attempt=2, index=1).launch_code(ARCHIVES + reads).ended()
    assert (report.log_tail, report.checkpoint) == ("one 5.0\n", "000001-000000000001")


def test_other_files_are_stored_at_the_finish_and_a_link_is_not_followed(new_pod, on_volume):
    code = """
archive("a.keras", "one")
(here / "export").mkdir(); (here / "export/saved_model.pb").write_text("graph")
while not folder.report().warning: time.sleep(0.01)
(here / "link.keras").symlink_to(here / "a.keras")
"""
    code, report = new_pod().launch_code(ARCHIVES + code).ended()
    assert (code, "export/saved_model.pb" in report.warning) == (0, True)
    assert stored_paths(on_volume, f"checkpoints/{report.checkpoint}") == ["mirror/a.keras"]
    assert stored_paths(on_volume, report.outputs["model"]) == [
        "mirror/a.keras",
        "mirror/export/saved_model.pb",
    ]


def test_without_a_launcher_the_agent_restores_first_and_stores_last(new_pod):
    new_pod().launch_code(ARCHIVES + 'archive("a.keras", "one")').ended()
    pod = new_pod(env={"KEEPSTEP_HAS_LAUNCHER": "false"})
    archive = pod.folder.mirrored / "a.keras"
    assert archive.exists()
    pod.agent.send_signal(signal.SIGSTOP)
    os.utime(archive)
    pod.agent.terminate()
    pod.agent.send_signal(signal.SIGCONT)
    assert pod.agent.wait(timeout=30) == 0
    report = read_record(pod.path / "agent-report", Report)
    assert (report.stored, report.checkpoint) == (True, "000002-000000000002")


def test_an_agent_that_is_restarted_goes_on_mirroring(new_pod):
    pod = new_pod().launch_code(ARCHIVES + 'wait_for("go"); archive("a.keras", "one")')
    eventually(lambda: pod.folder.report().resumed_step == 0)
    pod.agent.terminate()
    pod.agent.wait()
    (pod.folder.path / "go").touch()
    eventually(pod.folder.ended.exists)
    pod.start_agent()
    assert pod.ended()[1].checkpoint == "000001-000000000001"


def test_a_plain_evaluator_and_a_warm_start_find_the_files_in_their_folder(new_pod, on_volume):
    new_pod().launch_code(ARCHIVES + 'archive("a.keras", "one")').ended()
    reads = ARCHIVES + "while not os.listdir(here): time.sleep(0.01)\nprint(unpack('a.keras'))"
    assert new_pod(role="evaluator").launch_code(reads).ended()[1].log_tail == "one\n"
    other = {**variables_for(on_volume, "SOURCE_"), "KEEPSTEP_RUN_URL": on_volume.url + "-tuned"}
    _, report = new_pod(env=other).launch_code(reads).ended()
    assert (report.log_tail, report.resumed_step, report.warm_start) == ("one\n", 0, "000001-000000000001")


LIBRARY = 'announce("Training"); commit(1000); announce("Exited")'
PLAIN = ARCHIVES + 'archive("a.keras", "one")'


@pytest.mark.parametrize(
    ("first", "second", "refusal"),
    [
        (LIBRARY, PLAIN + '; wait_for("never")', "CannotResume"),
        *repeats(
            (LIBRARY, "", "WarmStartFailed"),
            (PLAIN, 'announce("Starting"); raise FileNotFoundError', "CannotResume"),
        ),
        (PLAIN, 'save(5); wait_for("never")', "WarmStartFailed"),
    ],
    ids=["plain saves", "plain finishes", "library raises", "library saves"],
)
def test_a_checkpoint_of_the_other_kind_is_refused(new_pod, on_volume, first, second, refusal):
    before = [new_pod().launch_code(first).ended()[1].checkpoint]
    run, env = on_volume, {"KEEPSTEP_KEEP_LAST": "1"}
    if refusal == "WarmStartFailed":
        run, before, env = (
            replace(on_volume, url=on_volume.url + "-tuned"),
            [],
            variables_for(on_volume, "SOURCE_"),
        )
    code, report = new_pod(run, env=env).launch_code(second).ended()
    assert (bool(code), report.outcome, report.refusal) == (True, "Failed", refusal)
    assert "library" in report.log_tail
    assert open_store(run).children("checkpoints") == before


def test_a_script_that_ends_before_it_shows_its_kind_is_not_refused(new_pod):
    new_pod().launch_code(LIBRARY).ended()
    assert new_pod().launch_code("import missing").ended()[1].refusal is None
    pod = new_pod(env={"KEEPSTEP_HAS_LAUNCHER": "false"})
    pod.agent.terminate()
    assert pod.agent.wait(timeout=30) == 0
    report = read_record(pod.path / "agent-report", Report)
    assert (report.refusal, report.refusal_if_finished) == (None, "CannotResume")
