"""The run's record and history in a checkpoint."""

import json
import shutil

import numpy as np
import pytest

from keepstep._core.checkpoint.history_files import HistoryFiles
from keepstep._core.checkpoint.record import RunRecord
from keepstep.protocol.folder import saved_checkpoints


@pytest.fixture
def stored(restart, tmp_path):
    session = restart()
    for _ in range(2):
        for step, _ in session.loop.steps(2, {"v": np.zeros(1)}):
            session.stages.log({"loss": step})
    return saved_checkpoints(tmp_path)[-1]


def test_fields_that_a_later_release_adds_are_ignored(stored):
    before, about = RunRecord.read(stored), json.loads((stored / "run.json").read_text())
    for part in (about, about["stages"][0], about["stages"][0]["position"]):
        part["novel"] = 1
    (stored / "run.json").write_text(json.dumps(about))
    assert RunRecord.read(stored) == before


def test_each_checkpoint_has_its_own_history_though_few_entries_are_written_twice(tmp_path):
    class Counted(list):
        taken = 0

        def __getitem__(self, part):
            self.taken += len(found := super().__getitem__(part))
            return found

    (tmp_path / "files").mkdir()
    files, history = HistoryFiles(tmp_path / "files"), Counted()
    for step in range(100):
        history.append(str(step))
        (tmp_path / str(step)).mkdir()
        files.add_to(tmp_path / str(step), history)
        if step > 1 and step - 2 != 50:
            shutil.rmtree(tmp_path / str(step - 2))
    for step in (50, 98, 99):
        assert (tmp_path / f"{step}/history.jsonl").read_text().split() == list(map(str, range(step + 1)))
    assert history.taken < 5 * len(history)


def test_a_history_that_a_restore_has_shortened_is_stored_as_it_is(restart, tmp_path):
    session = restart()
    list(session.loop.steps(1, {"v": np.zeros(1)}))
    record, entry = session.stages.record, '{{"stage": 0, "step": 1, "metrics": {{"loss": {}}}}}'.format
    for losses in ([1, 2], [1], [1, 3]) * 3:
        record.history[:], record.stages[0].step = map(entry, losses), record.step + 1
        session.checkpointer.begin_attempt()
        session.checkpointer.save(session.stages.current.result)
        *older, latest = saved_checkpoints(tmp_path)
        assert RunRecord.read(latest).history == record.history
        for each in older:
            shutil.rmtree(each)
