"""The best checkpoint, exported models, and what the evaluator's pod gets and stores."""

import json
import signal

from keepstep.protocol.folder import saved_checkpoints
from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest, restore
from tests.waiting import eventually

EVALUATES = """
seen = []
while 40 not in seen:
    there = sorted(path for path in folder.inbox.iterdir() if not path.name.startswith("."))
    assert len(there) <= 2
    for path in there:
        if (step := int(path.name[7:])) not in seen:
            assert (path / "weights").read_text() == str(step)
            seen.append(step)
            write_record(folder.scores / f"{path.name}.json", Score({"loss": str(abs(step - 20))}, "loss"))
    time.sleep(0.01)
print(seen)
"""


def test_the_best_survives_a_backlog_and_a_restart(new_pod, location, proxy, proxied):
    pod = new_pod(proxied).launch_code(
        'announce("Training"); wait_for("go")\n'
        'for step, loss in [(1, 5), (2, 1), (3, "nan"), (4, 3), (5, None)]: save(step, loss)\n'
        'announce("Exited")'
    )
    pod.reach("Training")
    proxy.spoil("503")
    (pod.folder.path / "go").touch()
    pod.reach("Exited")
    eventually(lambda: [each.name for each in saved_checkpoints(pod.folder.outbox)] == ["2", "5"])
    proxy.heal()
    assert pod.ended()[1].best_checkpoint == "000001-000000000002"
    assert open_store(location).children("checkpoints") == ["000001-000000000002", "000001-000000000005"]
    _, report = new_pod(location).launch_code('save(6, 2); announce("Exited")').ended()
    assert (report.resumed_step, report.best_checkpoint, report.best_value) == (5, "000001-000000000002", "1")


def test_the_launcher_waits_for_the_exported_model(new_pod, on_volume, tmp_path):
    code, report = (
        new_pod()
        .launch_code("""
(folder.models / ".draft/saved_model/variables").mkdir(parents=True)
(folder.models / ".draft/saved_model/variables/data").write_text("tensors")
(folder.models / ".draft").rename(folder.models / "1")
""")
        .ended()
    )
    store, folder = open_store(on_volume), report.outputs["model"]
    assert (code, folder) == (0, "models/000001-000000000001")
    restore(store, folder, read_manifest(store, folder), tmp_path / "model")
    assert (tmp_path / "model/saved_model/variables/data").read_text() == "tensors"


def test_an_export_is_stored_before_a_checkpoint_that_records_it(new_pod, on_volume):
    pod = new_pod().launch_code("""
announce("Training"); wait_for("go")
(folder.models / "1").mkdir(); (folder.models / "1/weights").write_text("exported")
save(10); announce("Exited")
""")
    pod.reach("Training")
    pod.agent.send_signal(signal.SIGSTOP)
    (pod.folder.path / "go").touch()
    eventually(lambda: saved_checkpoints(pod.folder.outbox))
    pod.agent.send_signal(signal.SIGCONT)
    report, store = pod.ended()[1], open_store(on_volume)
    model, checkpoint = (
        read_manifest(store, x) for x in (report.outputs["model"], f"checkpoints/{report.checkpoint}")
    )
    assert model.time <= checkpoint.time


def test_the_evaluator_scores_each_checkpoint_and_its_successor_sees_the_newest(new_pod, on_volume):
    new_pod(env={"KEEPSTEP_HAS_EVALUATOR": "true"}).launch_code(
        "for step in (10, 20, 30, 40): commit(step)"
    ).ended()
    code, report = new_pod(role="evaluator").launch_code(EVALUATES).ended()
    assert (code, report.log_tail, report.best_checkpoint) == (0, "[10, 20, 30, 40]\n", "000001-000000000020")
    store = open_store(on_volume)
    assert json.loads(store.read("scores/000001-000000000040.json"))["metrics"] == {"loss": "20"}
    assert not [name for name in store.children("writers") if not name.startswith("000001")]

    code, report = new_pod(role="evaluator").launch_code(EVALUATES).ended()
    assert (code, report.log_tail, report.best_value) == (0, "[40]\n", "0")


def test_history_events_and_the_log_of_a_failure_land_beside_the_checkpoints(new_pod, on_volume):
    code = """
(folder.outbox / ".draft").mkdir()
(folder.outbox / ".draft/history.jsonl").write_text("{}")
(folder.outbox / ".draft").rename(folder.outbox / "5")
folder.tensorboard.mkdir()
(folder.tensorboard / "events").write_text("early")
while "tensorboard" not in folder.report().outputs: time.sleep(0.01)
with (folder.tensorboard / "events").open("a") as events: events.write(" and late")
print("x" * 20000)
raise ValueError("bad")
"""
    outputs, store = new_pod().launch_code(code).ended()[1].outputs, open_store(on_volume)
    assert store.read(outputs["history"]) == b"{}"
    assert store.read(outputs["tensorboard"] + "/events") == b"early and late"
    log = store.read(outputs["log"]).decode()
    assert (log.count("x") >= 20000, log.endswith("ValueError: bad\n")) == (True, True)


def test_the_log_of_a_script_that_was_stopped_is_stored_too(new_pod, on_volume):
    pod = new_pod().launch_code('print("so far"); announce("Training"); wait_for("ever")')
    pod.reach("Training")
    pod.assign("Stop", grace_seconds=0)
    assert pod.ended()[1].outcome == "Stopped"
    assert eventually(lambda: open_store(on_volume).read("logs/uid/worker-0-1.log")).startswith(b"so far\n")


def test_a_second_save_of_one_step_is_not_dropped_in_silence(new_pod):
    assert "saved twice" in new_pod().launch_code("commit(1); commit(1, loss=2)").ended()[1].warning
