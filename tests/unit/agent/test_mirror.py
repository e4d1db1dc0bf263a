"""The copy that the agent takes of a folder while a script goes on writing to it."""

import numpy as np
import pytest

from keepstep.protocol.folder import AttemptFolder, saved_checkpoints
from keepstep_agent import mirror as mirroring
from keepstep_agent.state import State


@pytest.fixture
def folder(tmp_path):
    folder = AttemptFolder(tmp_path, 1)
    for each in (folder.outbox, folder.mirrored):
        each.mkdir(parents=True)
    return folder


@pytest.fixture
def mirror(folder):
    return mirroring.Mirror(folder, State(folder))


def staged(folder):
    return [int(np.load(each / "mirror/w.npz")["w"]) for each in saved_checkpoints(folder.outbox)]


def test_a_file_that_is_rewritten_during_the_copy_is_copied_again(folder, mirror, monkeypatch):
    def rewriting(source, output, size):
        output.write(source.read())
        np.savez(folder.mirrored / "w.npz", w=2, more=0)

    np.savez(folder.mirrored / "w.npz", w=1)
    with monkeypatch.context() as patch:
        patch.setattr("shutil.copyfileobj", rewriting)
        mirror.stage()
    assert list(folder.outbox.iterdir()) == []
    for _ in range(2):
        mirror.stage()
    assert staged(folder) == [2]


def test_a_file_that_stays_incomplete_becomes_an_error(folder, mirror, monkeypatch):
    (folder.mirrored / "w.npz").write_bytes(b"PK")
    mirror.stage()
    monkeypatch.setattr(mirroring, "PATIENCE_SECONDS", 0)
    with pytest.raises(OSError, match=r"w\.npz stays incomplete"):
        mirror.stage()
