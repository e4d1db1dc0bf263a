"""The mirror, on files that PyTorch, safetensors, Transformers and Orbax have written."""

import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
import torch
import torch.distributed.checkpoint as dcp

from keepstep.protocol.folder import AttemptFolder, saved_checkpoints
from keepstep_agent.plain_scripts import copying, formats, mirror, selection
from keepstep_agent.status import Status
from keepstep_agent.storage.files import list_files
from tests.repeats import repeats
from tests.waiting import eventually


class Script:
    """A script's folder, and the leader's mirror of it."""

    def __init__(self, path):
        self.folder = AttemptFolder(path, 1)
        self.here = self.folder.mirrored
        for each in (self.folder.outbox, self.folder.models, self.here):
            each.mkdir(parents=True)
        self.mirror = mirror.Mirror(Status(self.folder))

    def staged(self):
        """The names in the newest checkpoint, if the script runs on."""
        self.mirror.stage()
        return self.newest()

    def left(self, outcome="Failed"):
        self.mirror.stage_last(outcome)
        return self.newest()

    def newest(self):
        return sorted(os.listdir(self.checkpoint / "mirror")) if self.checkpoint else []

    @property
    def checkpoint(self):
        return next(reversed(saved_checkpoints(self.folder.outbox)), None)


@pytest.fixture
def script(tmp_path):
    return Script(tmp_path / "pod")


def state(value=1):
    shared = torch.full([300], value)
    return {"a": shared, "view": shared[5:], "b": torch.full([70], value + 0.5), "step": value, "name": "0"}


def save_dcp(folder, value=1, **options):
    with warnings.catch_warnings(action="ignore"):
        dcp.save(state(value), storage_writer=dcp.FileSystemWriter(folder, **options), no_dist=True)


def cuts(content, count):
    return sorted({*range(0, len(content), max(1, len(content) // count)), *range(9), len(content) - 1})


@pytest.mark.parametrize(
    "name", ["w.pt", "w.pth", "last.ckpt", "pytorch_model.bin", "w.pth.tar", "w.safetensors"]
)
def test_a_file_is_whole_at_its_full_length_alone(script, name):
    file = script.here / name
    if name.endswith(".safetensors"):
        safetensors.numpy.save_file(
            {"a": np.ones(9), "b": np.ones(70)}, file, {"x": '"data_offsets":[0,9999]'}
        )
    else:
        torch.save({**state(), "a zip": torch.frombuffer(bytearray(archive_of(1)), dtype=torch.uint8)}, file)
    content = file.read_bytes()
    assert (script.staged(), script.checkpoint.name) == ([name], "1")
    for cut in cuts(content, 150):
        file.write_bytes(content[:cut])
        assert formats.is_whole(script.here, name, is_held=True) is False, cut
    assert (script.left(), script.checkpoint.name) == ([name], "1")
    assert (script.checkpoint / "mirror" / name).read_bytes() == content


def archive_of(value, **options):
    torch.save(value, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


@pytest.mark.parametrize("protocol", [2, 4])
def test_an_archive_that_an_exception_has_closed_is_not_whole(tmp_path, monkeypatch, protocol):
    class Failing(torch._C.PyTorchFileWriter):
        left = 0

        def write_record(self, *arguments):
            if not Failing.left:
                raise SystemExit
            Failing.left -= 1
            super().write_record(*arguments)

    monkeypatch.setattr(torch._C, "PyTorchFileWriter", Failing)
    verdicts = []
    while not verdicts or not verdicts[-1][0]:
        Failing.left = len(verdicts)
        try:
            torch.save(state(), tmp_path / "w.pt", pickle_protocol=protocol)
            saved = True
        except SystemExit:
            saved = False
        verdicts.append((saved, formats.is_whole(tmp_path, "w.pt")))
    assert len(verdicts) > 3
    assert all(saved == whole for saved, whole in verdicts)


def test_other_files_under_these_names_hold_nothing_back(script):
    (script.here / "old.pt").write_bytes(archive_of(state(), _use_new_zipfile_serialization=False))
    (script.here / "tokens.bin").touch()
    (script.here / "scaler.pkl").write_bytes(pickle.dumps(1))
    torch.save(state(), script.here / "w.pt")
    with (script.here / "arrays.pt").open("wb") as file:
        np.savez(file, w=1)
    assert script.left() == ["arrays.pt", "w.pt"]
    assert "old.pt" in script.folder.report().warning


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled(script, tmp_path):
    trap, step = Trap(tmp_path / "sprung"), script.here / "checkpoint-1"
    save_dcp(step)
    (step / ".metadata").write_bytes(pickle.dumps(trap))
    for name in ("training_args.bin", "rng_state_0.pth", "../w.pt"):
        torch.save(trap, step / name)
    (step / "trainer_state.json").write_text("{}")
    assert script.left() == ["checkpoint-1", "w.pt"]
    assert not trap.path.exists()


def test_a_sharded_model_waits_for_all_its_files(script):
    for name in ("model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"):
        safetensors.numpy.save_file({"a": np.ones(9)}, script.here / name)
        assert script.staged() == []
    (script.here / "model.safetensors.index.json").write_text("{}")
    assert len(script.staged()) == 3


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The two step folders of a saver."""
    made = {}

    def of(saver):
        if saver not in made:
            folder = made[saver] = tmp_path_factory.mktemp(saver)
            if saver == "dcp":
                for step in (1, 2):
                    save_dcp(folder / f"step-{step}", step, single_file_per_rank=False)
            else:
                subprocess.run(
                    [sys.executable, Path(__file__).with_name("savers.py"), saver, folder], check=True
                )
        return sorted(each for each in made[saver].iterdir() if each.name[-1].isdigit())

    return of


def replay(source, target, last):
    """Writes the files again in their order, and yields wherever a kill would leave the save unfinished."""
    files = list_files(source)
    paths = sorted(files, key=lambda path: (path == last, files[path].st_mtime_ns))
    for path in paths:
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        content = (source / path).read_bytes()
        for cut in (0, len(content) // 2, len(content) - 2, *[len(content)] * (path != paths[-1])):
            (target / path).write_bytes(content[:cut])
            yield
        (target / path).write_bytes(content)


@pytest.mark.parametrize("has_earlier", [False, True])
@pytest.mark.parametrize(
    ("saver", "last"), [("dcp", ".metadata"), *repeats(("trainer", "trainer_state.json"))]
)
def test_a_step_folder_counts_only_once_it_is_whole(saved, script, saver, last, has_earlier):
    first, second = saved(saver)
    if has_earlier:
        list(replay(first, script.here / first.name, last))
    for _ in replay(second, script.here / second.name, last):
        assert script.left() == [first.name] * has_earlier
    assert (script.left(), script.checkpoint.name) == ([second.name], "2")
    assert list_files(script.checkpoint / "mirror" / second.name).keys() == list_files(second).keys()


@pytest.mark.parametrize(
    ("saver", "last"), [("dcp", ".metadata"), *repeats(("trainer", "trainer_state.json"))]
)
def test_a_folder_that_is_written_again_stays_as_it_was_until_that_is_done(saved, script, saver, last):
    first, second = saved(saver)
    list(replay(first, target := script.here / first.name, last))
    for file in target.iterdir():
        os.utime(file, (5, 5))
    assert script.left() == [first.name]
    torch.save(0, script.here / "other.pt")
    for _ in replay(second, target, last):
        assert (script.left(), script.checkpoint.name) == ([first.name], "1")
    assert script.left() == sorted([first.name, "other.pt"])


def test_a_shard_that_is_shorter_than_its_index_says_is_not_whole(script):
    save_dcp(script.here)
    (script.here / "events.log").write_text("which keeps changing")
    shard = script.here / "__0_0.distcp"
    content, about = shard.read_bytes(), shard.stat()
    for kept, expected in ((content[:-1], []), (content, [".metadata", shard.name])):
        shard.write_bytes(kept)
        os.utime(shard, ns=(about.st_mtime_ns,) * 2)
        assert script.staged() == expected


@pytest.mark.slow
def test_the_trainers_best_folder_is_kept_beside_its_newest(saved, script):
    first, second = saved("trainer")
    for name in ("checkpoint-8", "checkpoint-9"):
        shutil.copytree(first, script.here / name)
    shutil.copytree(second, script.here / "checkpoint-10")
    file = script.here / "checkpoint-10/trainer_state.json"
    best = {"best_model_checkpoint": "/keepstep/checkpoints/checkpoint-8", "log_history": ["x" * (3 << 20)]}
    file.write_text(json.dumps(json.loads(file.read_text()) | best, indent=2, sort_keys=True) + "\n")
    assert (script.staged(), script.checkpoint.name) == (["checkpoint-10", "checkpoint-8"], "10")
    script.left("Finished")
    assert len(os.listdir(script.folder.models / "1/mirror")) == 3


def test_an_orbax_step_counts_once_it_has_its_name(saved, script):
    first, second = saved("orbax")
    shutil.copytree(
        first.parent, script.here, dirs_exist_ok=True, ignore=shutil.ignore_patterns("2", "scored")
    )
    draft = script.here / "2.orbax-checkpoint-tmp"
    for _ in replay(second, draft, "_CHECKPOINT_METADATA"):
        assert script.staged() == ["1", "metadata"]
    draft.rename(script.here / "2")
    assert (script.left("Stopped"), script.checkpoint.name) == (["2", "metadata"], "2")
    assert script.folder.report().warning is None
    shutil.copytree(first.parent / "scored", script.here / "scored")
    script.staged()
    assert sorted(os.listdir(script.checkpoint / "mirror/scored")) == ["1", "2"]


def test_a_scripts_own_step_folder_waits_for_the_files_that_the_last_had(script, monkeypatch):
    def save(path):
        (script.here / path).parent.mkdir(exist_ok=True)
        torch.save(state(), script.here / path)

    save("epoch_9/model.pt")
    assert script.staged() == []
    save("epoch_9/optimizer.pt")
    monkeypatch.setattr(selection, "SETTLE_SECONDS", 0)
    assert script.staged() == ["epoch_9"]
    save("epoch_10/model.pt")
    assert script.staged() == script.left() == ["epoch_9"]
    save("epoch_10/optimizer.pt")
    (script.here / "epoch_11").mkdir()
    (script.here / "epoch_11/scores.txt").touch()
    monkeypatch.setattr(selection, "DOUBT_SECONDS", 0)
    assert script.staged() == ["epoch_10"]


def test_folders_of_folds_and_of_runs_are_no_steps(script):
    for folder in ("0", "1", "to_epoch9"):
        (script.here / folder).mkdir()
        torch.save(state(), script.here / folder / "model.pt")
    for step in (1, 2):
        save_dcp(script.here / f"to_epoch9/step-{step}")
    (script.here / "to_epoch9/step-2/.metadata").unlink()
    assert script.left() == ["0", "1", "to_epoch9"]
    assert sorted(os.listdir(script.checkpoint / "mirror/to_epoch9")) == ["model.pt", "step-1"]


def test_a_folder_that_is_deleted_for_the_next_save_does_not_drop_out(script, monkeypatch):
    save_dcp(script.here / "latest")
    assert script.staged() == ["latest"]
    shutil.rmtree(script.here / "latest")
    torch.save(state(), script.here / "best.pt")
    assert script.staged() == script.left() == ["latest"]
    monkeypatch.setattr(selection, "DOUBT_SECONDS", 0)
    assert script.staged() == ["best.pt"]


def test_a_step_folder_that_stays_unfinished_becomes_an_error(script, monkeypatch):
    save_dcp(script.here / "step-1")
    (script.here / "step-1/.metadata").unlink()
    script.staged()
    monkeypatch.setattr(mirror, "INCOMPLETE_SECONDS", -1)
    with pytest.raises(OSError, match=r"step-1/\.metadata stays incomplete"):
        script.staged()


def test_a_warm_starts_higher_step_does_not_hide_the_jobs_own(script, tmp_path):
    save_dcp(tmp_path / "source/mirror/step-500")
    script.mirror.put_back(tmp_path / "source")
    assert script.staged() == []
    save_dcp(script.here / "step-10")
    assert script.staged() == ["step-10"]


ENDLESS = """
import itertools, sys, time, torch, safetensors.torch, torch.distributed.checkpoint as dcp
for step in itertools.count(1):
    state = {str(at): torch.full([1 << 18], step) for at in range(8)}
    {SAVE}
    time.sleep(0.02)  # its steps
"""
SAVES = {
    "torch.save(state, f'{sys.argv[1]}/w.pt')": torch.load,
    "safetensors.torch.save_file(state, f'{sys.argv[1]}/w.safetensors')": safetensors.numpy.load_file,
    "dcp.save(state, checkpoint_id=f'{sys.argv[1]}/latest', no_dist=True)": lambda path: (
        dcp.load(into := {str(at): torch.full([1 << 18], 0) for at in range(8)}, checkpoint_id=path) or into
    ),
}


@pytest.mark.parametrize("save", repeats(*SAVES), ids=["pt", "safetensors", "dcp"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saver_that_is_frozen_at_any_moment_leaves_only_whole_checkpoints(script, save):
    """To the agent, that is what a killed one looks like."""
    code = ENDLESS.replace("{SAVE}", save)
    process, steps = subprocess.Popen([sys.executable, "-W", "ignore", "-c", code, script.here]), set()

    def look():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        for name in script.left():
            loaded = SAVES[save](script.checkpoint / "mirror" / name)
            (step,) = {int(value) for each in loaded.values() for value in (each[0], each[-1])}
            assert len(loaded) == 8
            steps.add(step)
        for old in saved_checkpoints(script.folder.outbox)[:-1]:
            shutil.rmtree(old)
        process.send_signal(signal.SIGCONT)
        return len(steps) >= 15

    try:
        eventually(look, seconds=240, every=0.007)
    finally:
        process.kill()
        process.wait()


def save_in(script, *paths):
    for path in paths:
        (script.here / path).parent.mkdir(exist_ok=True)
        torch.save(state(), script.here / path)


@pytest.mark.parametrize(
    "names",
    [("rank0.pt", "rank1.pt"), ("pytorch_model.bin", "random_states_0.pkl", "custom_checkpoint_0.pkl")],
    ids=["a file for each process", "accelerate"],
)
def test_a_step_folder_waits_for_its_last_file_of_tensors(script, names):
    save_in(script, *(f"checkpoint-1/{name}" for name in names))
    assert script.left() == ["checkpoint-1"]
    for name in names:
        assert script.staged() == script.left() == ["checkpoint-1"]
        save_in(script, f"checkpoint-2/{name}")
    assert script.staged() == ["checkpoint-2"]


def test_a_step_folder_waits_a_moment_for_its_other_files(script):
    for step in (1, 2):
        save_in(script, f"step-{step}/model.pt")
        assert script.staged() == ["step-1"] * (step - 1)
        (script.here / f"step-{step}/meta.json").write_text("{}")
        assert script.left() == [f"step-{step}"]
    save_in(script, "step-3/model.pt")
    assert script.left() == ["step-3"]


def test_a_step_folder_that_gains_a_file_while_it_is_copied_is_copied_again(script, monkeypatch):
    def copy(*arguments, copy=copying.copy):
        copy(*arguments)
        save_in(script, "step-1/optimizer.pt")
        monkeypatch.setattr(copying, "copy", copy)

    monkeypatch.setattr(selection, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(copying, "copy", copy)
    save_in(script, "step-1/model.pt")
    assert script.staged() == []
    assert script.staged() == ["step-1"]


def test_a_log_in_a_step_folder_neither_delays_a_checkpoint_nor_makes_one(script):
    save_in(script, "resnet_epoch90/last.pt")
    os.utime(script.here / "resnet_epoch90/last.pt", (5, 5))
    for lines in (1, 2):
        (script.here / "resnet_epoch90/train.log").write_text("loss\n" * lines)
        assert (script.staged(), script.checkpoint.name) == (["resnet_epoch90"], "90")


def test_a_callback_may_save_the_adapter_again_after_the_trainers_state(script):
    save_in(script, "checkpoint-1/training_args.bin", "checkpoint-1/adapter_model.bin")
    (file := script.here / "checkpoint-1/trainer_state.json").write_text("{}")
    os.utime(file, (5, 5))
    os.utime(script.here / "checkpoint-1/training_args.bin", (4, 4))
    assert script.staged() == ["checkpoint-1"]


def test_tensorflows_weights_in_a_folder_that_is_named_like_the_trainers_are_stored(script):
    (folder := script.here / "checkpoint-5").mkdir()
    (folder / "config.json").write_text("{}")
    h5py.File(folder / "tf_model.h5", "w").close()
    assert script.staged() == ["checkpoint-5"]
    assert sorted(os.listdir(script.checkpoint / "mirror/checkpoint-5")) == ["config.json", "tf_model.h5"]


def test_weights_of_an_unknown_format_in_such_a_folder_get_a_warning(script):
    (folder := script.here / "checkpoint-5").mkdir()
    (folder / "config.json").write_text("{}")
    (folder / "flax_model.msgpack").write_text("weights")
    assert script.left() == []
    assert "flax_model.msgpack" in script.folder.report().warning


@pytest.mark.parametrize("name", ["last.ckpt", "latest"])
def test_a_warning_about_a_log_does_not_hide_one_about_what_a_script_resumes_from(script, monkeypatch, name):
    monkeypatch.setattr(mirror, "UNNAMED_SECONDS", -1)
    for each in ("hparams.yaml", "events.out.tfevents.1.host"):
        (script.here / each).touch()
    script.staged()
    save_in(script, "epoch=0-step=9.ckpt")
    file = script.here / name
    file.symlink_to("epoch=0-step=9.ckpt") if file.suffix else file.write_text("epoch=0-step=9.ckpt")
    script.staged()
    assert name in script.folder.report().warning
