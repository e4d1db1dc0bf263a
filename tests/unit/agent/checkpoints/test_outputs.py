from types import SimpleNamespace

import pytest

from keepstep.protocol.folder import AttemptFolder
from keepstep_agent.checkpoints import outputs
from keepstep_agent.status import Status
from keepstep_agent.storage.location import Location
from keepstep_agent.storage.volume import VolumeStore


@pytest.mark.parametrize(("size", "pause"), [(10, 30), (8_000_000, 40)])
def test_a_long_runs_events_are_sent_more_rarely_but_always_at_the_end(size, pause, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "time", clock := SimpleNamespace())
    (folder := AttemptFolder(tmp_path / "pod", 1)).tensorboard.mkdir(parents=True)
    (status := Status(folder)).update(writer=1)
    store = VolumeStore(Location(str(tmp_path)))
    storing = outputs.Outputs(None, status, store)

    def stored_at(seconds, **options):
        clock.monotonic = lambda: seconds
        (folder.tensorboard / "events").write_bytes(bytes(size + seconds))
        storing.store_events(**options)
        return len(store.read("tensorboard/000001/events")) - size

    assert [stored_at(each) for each in (0, pause - 1, pause + 1)] == [0, 0, pause + 1]
    assert stored_at(pause + 2, now=True) == pause + 2
