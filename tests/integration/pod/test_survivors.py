"""Several pods of one attempt have saved, as they do after a peer's crash."""

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep_agent.storage import open_store
from keepstep_agent.storage.transfer import read_manifest, verify
from tests.repeats import repeats
from tests.waiting import eventually

# Each pod's files differ, and take a while to upload.
SAVES = """
announce("Training")
(folder.outbox / ".draft").mkdir()
for name in range(40):
    (folder.outbox / ".draft" / str(name)).write_bytes(os.urandom(1000))
announce("Idle")
wait_for("../../../go")
(folder.outbox / ".draft").rename(folder.outbox / "7")
announce("PeerLost")
"""


def test_one_of_them_stores_the_step_whole(new_pod, location, tmp_path):
    pods = [new_pod(location, attempt=1, index=index).launch_code(SAVES) for index in range(3)]
    for pod in pods:
        pod.reach("Idle")
    (tmp_path / "go").touch()
    assert [pod.ended()[1].stored for pod in pods] == [True] * 3
    store, folder = open_store(location), CheckpointId(1, 7).folder
    verify(store, folder, read_manifest(store, folder))
    assert len(store.children(folder)) == 41


def test_the_leader_prunes_its_own_unfinished_upload_and_not_a_peers_upload(new_pod, on_volume):
    store = open_store(on_volume)
    for step, who in ((5, b"worker-0"), (6, b"worker-1")):
        store.create(f"{CheckpointId(1, step).folder}/.uploader", who)
    new_pod().launch_code('announce("Training"); commit(7); announce("Exited")').ended()
    assert store.children("checkpoints") == [str(CheckpointId(1, step)) for step in (6, 7)]


@pytest.mark.parametrize("comes_back", [*repeats(False), True])
def test_another_takes_over_from_an_uploader_that_falls_silent(
    new_pod, location, proxy, proxied, tmp_path, comes_back
):
    proxy.spoil("stall", "PUT", "-000000000007/3")
    (tmp_path / "go").touch()
    first = new_pod(proxied, attempt=1).launch_code(SAVES)
    eventually(lambda: proxy.spoiled)
    if not comes_back:
        first.close()
    report = new_pod(location, attempt=1, index=1).launch_code(SAVES).ended()[1]
    assert (report.stored, report.checkpoint) == (True, "000001-000000000007")
    proxy.heal()
    if comes_back:
        assert first.ended()[1].warning is None
    # It checks each file against the manifest, and the first uploader's bytes differ.
    later = new_pod(location, attempt=2)
    assert eventually(lambda: later.folder.report().resumed_step) == 7
    assert sorted(int(each.name) for each in later.folder.restored.iterdir()) == list(range(40))


@pytest.mark.parametrize(
    ("of_leader", "best", "resumed"),
    [([10], 20, 10), ([10, 20], 20, 25), ([], 20, 0), *repeats(([10], 25, 25))],
)
def test_a_rescued_step_never_skips_a_best_checkpoint_that_was_lost(new_pod, of_leader, best, resumed):
    new_pod().launch_code(f"for step in {of_leader}: commit(step)").ended()
    rescue = f"""
(folder.outbox / ".draft").mkdir(); (folder.outbox / ".draft/best-step").write_text("{best}")
(folder.outbox / ".draft").rename(folder.outbox / "25")
"""
    assert new_pod(attempt=1, index=1).launch_code(rescue).ended()[1].checkpoint == "000001-000000000025"
    later = new_pod(attempt=2)
    report = eventually(lambda: (report := later.folder.report()).resumed_step is not None and report)
    assert report.resumed_step == resumed
    assert ("of step 20, was lost" in (report.warning or "")) == (resumed < 25)
