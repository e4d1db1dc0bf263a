"""A step folder of which each pod writes a part. test_frameworks.py has the real savers."""

import signal

import pytest

from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest
from tests.waiting import eventually

# The files of torch.distributed.checkpoint and of safetensors, with a text for their tensors.
SAVERS = """
import json, pickle
here, rank = folder.mirrored, int(os.environ["RANK"])
def put(path, content):
    (here / path).parent.mkdir(parents=True, exist_ok=True)
    (here / path).write_bytes(content)
def shard(name, text): put(f"{name}/__{rank}_0.distcp", text.encode())
def index(name):
    pieces = [{"relative_path": f"__{each}_0.distcp", "offset": 0, "length": 4} for each in (0, 1)]
    put(f"{name}/.metadata", pickle.dumps(pieces))
def tensors(path, text):
    header = json.dumps({"w": {"data_offsets": [0, len(text)]}}).encode()
    put(path, len(header).to_bytes(8, "little") + header + text.encode())
def stored(step):
    while not (folder.report().checkpoint or "").endswith(f"{step:012d}"): pause()
def ready(): (folder.path / "ready").touch()
def show():
    files = sorted(each for each in here.rglob("*") if each.suffix in (".distcp", ".safetensors"))
    print(*(f"{each.relative_to(here)}={each.read_bytes()[-4:].decode()}" for each in files))
"""
FIRST_SAVE = 'shard("last", "one0"); index("last"); '


def launch(pod, code):
    return pod.launch_code(SAVERS + code)


def until_ready(pod):
    eventually((pod.folder.path / "ready").exists)


def found_by_next(new_group):
    """What each pod of the next attempt has in its folder."""
    pods = [launch(pod, "show(); sys.exit(1)") for pod in new_group()]
    return [pod.ended()[1].log_tail.split() for pod in pods]


def test_a_folder_that_is_written_again_is_never_a_mix_of_two_saves(new_group, on_volume):
    leader, other = new_group()
    until_ready(launch(other, 'shard("last", "one1"); ready(); wait_for("go"); shard("last", "two1")'))
    code = FIRST_SAVE + 'stored(1); shard("last", "two0"); ready(); wait_for("go"); 1 / 0'
    until_ready(launch(leader, code))
    for pod in (other, leader):
        (pod.folder.path / "go").touch()
        pod.ended()
    assert open_store(on_volume).children("parts") == ["000001.closed"]

    # Here each pod starts with the other's old shard, which must not pass for a new one.
    leader, other = new_group()
    assert launch(other, "show(); 1 / 0").ended()[1].log_tail.startswith("last/__0_0.distcp=one0 last/__1_0")
    _, report = launch(leader, 'shard("last", "new0"); index("last"); 1 / 0').ended()
    assert "last/__1_0.distcp, which no pod has written" in report.warning
    assert found_by_next(new_group) == [["last/__0_0.distcp=one0", "last/__1_0.distcp=one1"]] * 2


def test_a_part_that_was_taken_after_the_leader_had_gone_on_is_not_used(new_group, on_volume):
    leader, other = new_group()
    eventually(lambda: other.folder.report().resumed_step == 0)
    other.agent.terminate()
    other.agent.wait()
    store, written = open_store(on_volume), other.folder.mirrored / "last/__1_0.distcp"
    assert store.children("parts/000001/answers") == []  # its script may yet save
    launch(
        leader,
        FIRST_SAVE + 'wait_for("go"); shard("last", "two0"); ready(); wait_for("end")',
    )
    (request,) = eventually(lambda: store.children("parts/000001/requests"))
    (leader.folder.path / "go").touch()
    until_ready(leader)
    written.parent.mkdir()
    written.write_text("two1")
    other.start_agent()
    eventually(
        lambda: (
            store.children("parts/000001/files") and request not in store.children("parts/000001/requests")
        )
    )
    (leader.folder.path / "end").touch()
    leader.assign("Stop", grace_seconds=0)
    assert leader.ended()[1].checkpoint is None


@pytest.mark.slow
def test_without_a_launcher_a_restarted_agent_takes_its_last_answer_back(new_group, on_volume):
    _, other = new_group()
    eventually(lambda: other.folder.report().resumed_step == 0)
    other.agent_env["KEEPSTEP_HAS_LAUNCHER"] = "false"
    for _ in range(2):
        other.agent.terminate()
        other.agent.wait()
        answers = open_store(on_volume).children("parts/000001/answers/last")
        other.start_agent()
    assert answers == ["1"]
    eventually(lambda: not open_store(on_volume).children("parts/000001/answers/last"))


def test_a_step_that_another_pod_left_unfinished_gives_way_to_the_one_before(new_group):
    leader, other = new_group()
    launch(other, 'shard("step-1", "one1"); shard("step-2", "tw"); 1 / 0').ended()
    eventually(lambda: leader.folder.report().resumed_step == 0)
    leader.agent.send_signal(signal.SIGSTOP)  # so that it never sees step 1 as the newest
    launch(leader, 'for name in "step-1", "step-2": shard(name, "all0"); index(name)\n1 / 0')
    eventually(leader.folder.ended.exists)
    leader.agent.send_signal(signal.SIGCONT)
    _, report = leader.ended()
    assert (report.checkpoint, "step-2" in report.warning) == ("000001-000000000001", True)
    assert found_by_next(new_group) == [["step-1/__0_0.distcp=all0", "step-1/__1_0.distcp=one1"]] * 2


def test_each_pod_gets_back_its_own_version_of_a_file_also_after_an_idle_attempt(new_group, on_volume):
    code = 'tensors("step-5/own.safetensors", f"own{rank}"); tensors(f"step-5/{rank}.safetensors", "each")'
    for pod in reversed(new_group()):
        launch(pod, code).ended()
    for pod in reversed(new_group()):
        code, report = launch(pod, 'tensors("final.safetensors", "done")').ended()
    assert (code, report.checkpoint, report.warning) == (0, "000002-000000000006", None)
    model = read_manifest(open_store(on_volume), report.outputs["model"])
    assert "mirror/.keepstep-ranks/1/step-5/own.safetensors" in [each.path for each in model.files]
    both = ["final.safetensors=done", "step-5/0.safetensors=each", "step-5/1.safetensors=each"]
    assert found_by_next(new_group) == [[*both, f"step-5/own.safetensors=own{rank}"] for rank in (0, 1)]


def test_a_job_does_not_succeed_with_a_part_of_its_model(new_group):
    leader, other = new_group()
    launch(other, 'tensors("rank1.safetensors", "lost")').ended()
    code, report = launch(leader, FIRST_SAVE).ended()
    assert (bool(code), report.outcome, report.refusal) == (True, "Failed", "ScriptUnsupported")
    assert (report.checkpoint, "model" in report.outputs) == (None, False)


def test_a_file_of_another_pod_outside_any_step_folder_gets_a_warning(new_group):
    for pod in reversed(new_group()):
        _, report = launch(pod, 'tensors(f"rank{rank}.safetensors", "mine")').ended()
    assert "rank1.safetensors, which is not stored" in report.warning


@pytest.mark.slow
def test_a_pod_that_is_gone_holds_the_leader_up_only_briefly(new_group):
    leader, other = new_group()
    eventually(lambda: other.folder.report().resumed_step == 0)
    other.agent.kill()
    _, report = launch(leader, 'shard("step-1", "one0"); index("step-1"); 1 / 0').ended()
    assert (report.stored, report.checkpoint, "does not answer" in report.warning) == (True, None, True)


@pytest.mark.slow
def test_a_scripts_own_folder_needs_the_other_pods_files_that_the_last_had(new_group):
    save = 'tensors(f"step-{step}/rank{rank}.safetensors", f"{step}of{rank}"); '
    for pod in reversed(new_group()):
        launch(pod, f"step = 1; {save} 1 / 0").ended()
    leader, other = new_group()
    launch(other, "1 / 0").ended()
    assert "step-2" in (launch(leader, f"step = 2; {save} 1 / 0").ended()[1].warning or "")
    assert (
        found_by_next(new_group) == [["step-1/rank0.safetensors=1of0", "step-1/rank1.safetensors=1of1"]] * 2
    )


@pytest.mark.slow
def test_the_model_waits_for_a_pod_that_saves_later_than_the_leader(new_group, on_volume):
    leader, other = new_group()
    save = 'tensors(f"step-1/rank{rank}.safetensors", "mine")'
    until_ready(launch(other, f'ready(); wait_for("go"); time.sleep(2); {save}'))
    eventually(launch(leader, save).folder.ended.exists)
    (other.folder.path / "go").touch()
    model = read_manifest(open_store(on_volume), leader.ended()[1].outputs["model"])
    assert "mirror/step-1/rank1.safetensors" in [each.path for each in model.files]
