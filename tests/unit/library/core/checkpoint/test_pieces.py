"""A save writes what has changed, and nothing else."""

import errno
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

from keepstep._core.checkpoint import checkpointer
from keepstep._core.checkpoint.local import publishing
from keepstep._core.checkpoint.local.checksums import CHECKSUMS
from keepstep._core.checkpoint.local.choosing import checkpoint_at
from keepstep._core.checkpoint.local.integrity import require_sound
from keepstep._core.errors import DamagedError
from keepstep.protocol.folder import saved_checkpoints
from tests.numpy_backend import CODEC, Arrays
from tests.pieces import written_keys


@pytest.fixture
def written(monkeypatch):
    return written_keys(monkeypatch, type(CODEC))


def train(session, folder, steps, change=lambda step, frozen: None):
    """Saves at each step, and checks that the checkpoint holds the very bits."""
    state = {"frozen": np.zeros(300), "head": np.zeros(300)}

    def check():
        session.checkpointer.background.finish()
        for last in saved_checkpoints(folder)[-1:]:
            require_sound(last, CODEC)
            stored = CODEC.read(last, 0)
            assert not [name for name, x in state.items() if stored[f"{name}/0"].tobytes() != x.tobytes()]

    for step, _ in session.loop.steps(steps, state):
        check()
        state["head"] += 1
        change(step, state["frozen"])
    check()


@pytest.mark.parametrize("background", [0, 1 << 30])
def test_what_stays_the_same_is_written_once(restart, tmp_path, written, monkeypatch, background):
    monkeypatch.setattr(checkpointer, "BACKGROUND_BYTES", background)
    train(restart(checkpoint_every_steps=1), tmp_path, 6)
    assert (written["frozen/0"], written["head/0"]) == (1, 6)


@pytest.mark.parametrize("place", [0, 150, 299])
@pytest.mark.parametrize("value", [-0.0, 5e-324])
def test_one_changed_bit_is_written(restart, tmp_path, written, place, value):
    train(restart(checkpoint_every_steps=1), tmp_path, 6, lambda n, x: n == 3 and x.put(place, value))
    assert written["frozen/0"] == 2


def test_what_has_stopped_changing_is_noticed(restart, tmp_path, written):
    train(restart(checkpoint_every_steps=1), tmp_path, 8, lambda step, frozen: frozen.fill(min(step, 2)))
    assert written["frozen/0"] == 4


def test_a_weight_that_was_unchanged_for_long_still_may_not_diverge(restart, tmp_path, written):
    with pytest.raises(FloatingPointError, match="frozen"):
        train(restart(checkpoint_every_steps=1), tmp_path, 6, lambda n, x: n == 3 and x.put(9, np.nan))


@pytest.mark.parametrize("harm", [os.unlink, lambda file: os.truncate(file, 999)])
def test_a_kept_file_that_is_damaged_is_written_again(restart, tmp_path, written, harm):
    def damage(step, _):
        for file in tmp_path.glob("*/*/pieces/*") if step == 2 else ():
            file.chmod(0o644)
            harm(file)

    train(restart(checkpoint_every_steps=1), tmp_path, 5, damage)
    assert written["frozen/0"] == 2


@pytest.mark.parametrize("lacking", [["link"], ["link", "chmod"]])
def test_a_file_system_without_links_or_modes_gives_the_same(
    restart, tmp_path, written, monkeypatch, lacking
):
    def refuse(*_, **__):
        raise OSError(errno.EPERM, "not on this file system")

    for each in lacking:
        monkeypatch.setattr(os, each, refuse)
    train(restart(checkpoint_every_steps=1), tmp_path, 5, lambda n, x: n == 3 and x.fill(1))


def test_a_coarse_clock_lets_no_older_file_pass_for_a_new_one(restart, tmp_path, written, monkeypatch):
    complete = publishing.complete

    def in_one_tick(*arguments, **options):
        for file in tmp_path.rglob("*"):
            os.utime(file, (1, 1))
        complete(*arguments, **options)

    monkeypatch.setattr(publishing, "complete", in_one_tick)
    train(restart(checkpoint_every_steps=1), tmp_path, 6, lambda n, x: n == 3 and x.fill(1))


def test_a_resumed_run_writes_the_files_of_a_calm_one(restart, tmp_path, written):
    def files():
        return {each.name: each.read_bytes() for each in (tmp_path / "6").iterdir()}

    train(restart(checkpoint_every_steps=1), tmp_path, 6)
    calm = files()
    (tmp_path / "6").rename(tmp_path / "calm")
    train(restart(checkpoint_every_steps=1), tmp_path, 6)
    assert files() == calm


def test_stages_do_not_write_what_they_have_in_common_again(restart, tmp_path, written):
    session, frozen = restart(), np.arange(300.0)
    for _ in range(3):
        for _ in session.loop.steps(4, {"frozen": frozen}):
            pass
    assert written["frozen/0"] == 1
    assert all(np.array_equal(CODEC.read(tmp_path / "12", each)["frozen/0"], frozen) for each in range(3))


def test_a_folder_from_a_bucket_that_lacks_its_shared_files_says_how_to_get_them(restart, tmp_path):
    session = restart()
    for _ in range(2):
        list(session.loop.steps(2, {"frozen": np.arange(300.0)}))
    folder = saved_checkpoints(tmp_path)[-1]
    for file in (folder / CHECKSUMS, *folder.glob("stage-0.*")):
        file.unlink()
    (folder / "manifest.json").touch()
    with pytest.raises(DamagedError, match="keepstep checkpoints pull"):
        checkpoint_at(folder, CODEC, best=False)


def test_a_save_in_the_background_holds_no_tensor_of_the_state(restart, written, monkeypatch):
    tensors, taken, work = Arrays.tensors, [], []

    def noted(state):
        taken[:] = map(weakref.ref, (found := tensors(state)).values())
        return found

    monkeypatch.setattr(Arrays, "tensors", noted)
    monkeypatch.setattr(checkpointer, "BACKGROUND_BYTES", 0)
    monkeypatch.setattr((session := restart()).checkpointer.background, "start", work.append)
    for step, _ in session.loop.steps(3, {"head": np.zeros(300)}):
        if step == 2:
            assert [each() for each in taken] == [None]
            work.pop()()


def test_pieces_are_still_compared_when_the_script_has_ended(tmp_path):
    code = f"""
import atexit, pathlib, numpy as np
from keepstep._core.checkpoint.codec import Snapshot
from keepstep._core.checkpoint.pieces import Pieces
from tests.numpy_backend import CODEC
folder, snapshot = pathlib.Path({str(tmp_path)!r}), Snapshot({{"frozen/0": np.zeros(1 << 19)}}, {{}})
pieces = Pieces(CODEC, folder)
pieces.write(folder, 0, pieces.plan(snapshot), snapshot.tensors)
atexit.register(lambda: print(len(pieces.plan(snapshot).unchanged)))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "1\n"
