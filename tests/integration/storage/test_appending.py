"""A long history, of which a commit sends only the end."""

import tempfile
from pathlib import Path

import pytest

from keepstep.protocol.checkpoint_id import CheckpointId
from keepstep.protocol.folder import HISTORY
from keepstep_agent.storage import transfer
from keepstep_agent.storage.appending import Appending
from keepstep_agent.storage.buckets.bucket import PART_BYTES
from keepstep_agent.storage.errors import StoreError
from tests.runs import BUCKETS, in_buckets

LONG = b"".join(b'{"step": %d}\n' % step for step in range(700_000))
NEWS = b'{"step": -1}\n' * 100
# Of the requests' own documents.
LITTLE = 10_000


class Uploader:
    def __init__(self, run, gate=None, *, keeps_several=False):
        self._run, self._gate, self._appending = run, gate, Appending(keeps_several=keeps_several)

    def commit(self, step, history):
        """Returns how many bytes were sent, once the store is seen to have the history."""
        store, checkpoint = self._run.store, CheckpointId(1, step)
        source = Path(tempfile.mkdtemp(dir=self._run.folder))
        (source / HISTORY).write_bytes(history)
        before = sum(self._gate.received) if self._gate else 0
        manifest = transfer.commit(store, checkpoint.folder, checkpoint, source, send=self._appending.upload)
        sent = sum(self._gate.received) - before if self._gate else None
        transfer.verify(store, checkpoint.folder, manifest)
        assert manifest.size == len(history)
        assert store.read(f"{checkpoint.folder}/{HISTORY}") == history
        assert store.children(checkpoint.folder) == [HISTORY, "manifest.json"]
        return sent


@in_buckets(*BUCKETS)
def test_a_commit_sends_only_the_new_entries(proxied, gate):
    uploader = Uploader(proxied, gate)
    assert uploader.commit(1, LONG) > len(LONG) > PART_BYTES
    assert uploader.commit(2, LONG + NEWS) < LITTLE
    proxied.store.remove_folder(CheckpointId(1, 1).folder)
    assert uploader.commit(3, LONG + NEWS) < LITTLE


@in_buckets("minio", repeated=("seaweedfs", "gcs", "azurite"))
def test_a_large_start_and_a_large_end_go_in_parts(proxied, gate, monkeypatch):
    monkeypatch.setattr("keepstep_agent.storage.buckets.bucket.COPIED_BYTES", 2 * len(LONG) - 1)
    uploader, start = Uploader(proxied, gate), LONG + LONG[::-1]
    uploader.commit(1, start)
    assert uploader.commit(2, start + LONG) < len(LONG) + LITTLE


@in_buckets("minio")
@pytest.mark.parametrize("history", [LONG[:-20], b" " + LONG[1:] + NEWS], ids=["shorter", "other"])
def test_a_history_that_was_taken_back_is_sent_whole(proxied, gate, history):
    uploader = Uploader(proxied, gate)
    uploader.commit(1, LONG)
    assert uploader.commit(2, history) > len(history)


@in_buckets("minio", repeated=("seaweedfs", "gcs", "azurite"))
@pytest.mark.parametrize("harm", [None, LONG[::-1], LONG[:-20]], ids=["deleted", "replaced", "cut"])
def test_harm_to_an_earlier_checkpoint_reaches_no_later_one(proxied, gate, harm):
    uploader = Uploader(proxied, gate)
    uploader.commit(1, LONG)
    proxied.tamper(1, 1, HISTORY, harm)
    assert uploader.commit(2, LONG + NEWS) > len(LONG)
    assert uploader.commit(3, LONG + 2 * NEWS) < LITTLE


@in_buckets("minio")
def test_a_checkpoint_does_not_copy_from_the_one_that_stands_in_for_it(proxied, gate):
    uploader = Uploader(proxied, gate, keeps_several=True)
    assert min(uploader.commit(step, LONG + step * NEWS) for step in (1, 2)) > len(LONG)
    proxied.tamper(1, 2, HISTORY, None)
    assert uploader.commit(3, LONG + 3 * NEWS) < LITTLE


@in_buckets("minio")
@pytest.mark.parametrize("fault", ["501", "403", "200", "swallowed", "web page"])
def test_a_store_that_cannot_copy_gets_the_history_whole(proxied, gate, fault):
    uploader = Uploader(proxied, gate)
    uploader.commit(1, LONG)
    gate.fault = lambda method, path: fault if "partNumber" in path and not gate.received[-1] else None
    assert uploader.commit(2, LONG + NEWS) > len(LONG)
    tries = len(gate.spoiled)
    uploader.commit(3, LONG + NEWS)
    assert len(gate.spoiled) == tries > 0


@in_buckets("minio")
@pytest.mark.parametrize("harm", [None, LONG[::-1]], ids=["deleted", "replaced"])
def test_nor_does_harm_in_the_middle_of_a_commit(proxied, run, gate, harm, bucket):
    def fault(method, path):
        if method == "POST" and "uploads" in path:
            gate.heal()
            run.tamper(1, 1, HISTORY, harm)

    uploader = Uploader(proxied, gate)
    uploader.commit(1, LONG)
    gate.fault = fault
    assert uploader.commit(2, LONG + NEWS) > len(LONG)
    name, admin = bucket
    key = f"run/{CheckpointId(1, 2).folder}/{HISTORY}"
    assert admin._list_multipart_uploads(name, prefix=key).uploads == []


@in_buckets("minio")
def test_an_outage_does_not_end_the_appending(proxied, gate):
    uploader = Uploader(proxied, gate)
    uploader.commit(1, LONG)
    gate.spoil("503", "POST")
    with pytest.raises(StoreError):
        uploader.commit(2, LONG + NEWS)
    gate.heal()
    assert uploader.commit(2, LONG + NEWS) < LITTLE


@in_buckets("volume")
def test_a_volume_gets_the_history_whole(run):
    uploader = Uploader(run)
    for step in (1, 2):
        uploader.commit(step, LONG + step * NEWS)
